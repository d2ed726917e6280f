// A batch norm after a widening 1x1 convolution, computed from the moments of the convolution's narrow input.
//
// With pixels as rows, a is the input less a value near each channel's mean, which keeps a small variance beside a
// large mean. The convolution gives y = a W', which lacks a constant of the true output in each channel. So y's
// statistics follow from the column sums of a and from y'a = W (a'a), before y exists, and the norm fits in the
// convolution's epilogue.
//
// Let g be the gradient of the norm's output. That of y is scale * g + slope * y + offset in each channel, and is never
// formed either. The norm's sums follow from g'a, and then
//
//     W's gradient = scale * g'a + slope * y'a + offset * sum(a)
//     a's gradient = g (scale * W) + a (W' (slope * W)) + a constant
//
// The second is one GEMM over g and a side by side (JoinedOperands). Its small matrix W' (slope * W) is the feedback.
//
// In FP8, a and g are codes and W is the rounded weight. Nothing is taken off a: its rounding has already lost what
// that would keep.
#pragma once

#include "layers/chain/chain.h"
#include "layers/conv/operands.h"

namespace halftone::detail {

/// What forward leaves for backward.
struct InputMoments {
  ConvProblem problem;
  Tensor input{};  ///< a. It is pending, and is made from tensors that the tape keeps anyway.
  Tensor recentre{};
  Tensor weight{};
  Tensor transposed_weight{};  ///< In FP32.
  Tensor input_sums{};
  Tensor output_by_input{};  ///< y'a.
  Tensor table{};            ///< See OutputRow.
  std::shared_ptr<Fp8Call> fp8{};

  std::vector<Tensor> tensors() const {
    return {input, recentre, weight, transposed_weight, input_sums, output_by_input, table};
  }
  static InputMoments from(const ConvProblem& problem, const std::vector<Tensor>& all,
                           const std::shared_ptr<Fp8Call>& fp8) {
    return {problem, all[0], all[1], all[2], all[3], all[4], all[5], all[6], fp8};
  }
};

struct MeasuredOutput {
  InputMoments kept;
  Tensor output;   ///< y, which is pending.
  Tensor moments;  ///< The Moments [C, 1] of the true output, with `bias` added.
  Tensor lacking;  ///< [C]: the true output less y.
};

/// `bias` may be undefined.
MeasuredOutput measure_by_moments(const ConvProblem& problem, const Tensor& input, const Tensor& weight,
                                  const Tensor& bias);

/// The same for the pending `output` of an FP8 convolution.
MeasuredOutput measure_by_moments(const ConvOperands& conv, const Tensor& output, const Tensor& bias);

struct ConvGradients {
  Tensor input;  ///< Pending.
  Tensor weight;
};

/// The gradient of y, in the parts that stand in for it.
class OutputGradient {
 public:
  /// `chain` gives the norm, and `finish` turns the norm's sums into its correction.
  OutputGradient(InputMoments kept, const Chain& chain, Tensor grad, const LinearSource::FinishSums& finish);

  /// All that the two calls below read.
  std::vector<Tensor> tensors() const;
  ConvGradients pass_back(bool to_input, bool to_weight) const;
  /// Computes y again, and from it the gradient itself.
  void write(const Tensor& result) const;

 private:
  template <class Kernel>
  void bind_output(Launch<Kernel>& launch) const;
  Tensor input_gradient(const Tensor& sloped_weight) const;

  InputMoments kept_;
  Tensor norm_;
  bool is_synchronised_;
  Tensor grad_;
  Stored stored_grad_;
  Stored stored_input_;
  Tensor grad_sums_;
  Tensor grad_by_input_;
  Tensor correction_;
};

}  // namespace halftone::detail
