// What FP8 training keeps on the device for a layer, beside the Fp8Scale of each of its tensors.
#pragma once

#include "core/kernels/fp8.h"

namespace halftone::detail {

/// A layer's tensors that may be stored as FP8.
enum class Fp8Role : std::uint8_t {
  Input,
  Output,      ///< It has a frame, which the norm after it provides.
  OutputGrad,  ///< E5M2, since beside the gradient itself it carries a norm's far smaller corrections.
  InnerGrad,   ///< The gradient in front of the last activation of the chain that starts at the output.
  InputGrad,
};
constexpr int kFp8Roles = 5;

HT_PORTABLE bool is_gradient(Fp8Role role) { return role >= Fp8Role::OutputGrad; }
HT_PORTABLE Fp8Format format_of(Fp8Role role) {
  return role == Fp8Role::OutputGrad ? Fp8Format::E5M2 : Fp8Format::E4M3;
}

/// Leaves room for the next step's values to be larger than `amax`. E5M2 has range to spare.
HT_PORTABLE float delayed_scale(float amax, Fp8Format format) {
  return scale_for(amax * (format == Fp8Format::E4M3 ? 4 : 32), format);
}

/// A tensor in FP16 beside the same tensor from FP8 operands. All are sums over its elements.
struct Fp8Difference {
  float error = 0;   ///< Of the squared differences. For an output, this and the signal are as its norm scales them.
  float signal = 0;  ///< Of the squares.
  /// For an output: the sum over the samples of (their difference times their gradient)^2, times their number. That is
  /// the mean square of the change in a sample's loss, to first order and with the loss scale.
  float effect = 0;
  float nonzero = 0;
  float saturated = 0;
  float underflowing = 0;

  HT_PORTABLE Fp8Difference operator+(const Fp8Difference& other) const {
    return {error + other.error,     signal + other.signal,       effect + other.effect,
            nonzero + other.nonzero, saturated + other.saturated, underflowing + other.underflowing};
  }
};

/// What the calibration, or an inspection, has found for one layer. Of the two operands only the counts are filled in.
struct Fp8Comparison {
  Fp8Difference input;
  Fp8Difference output;
  Fp8Difference output_grad;
  Fp8Difference input_grad;
  Fp8Difference weight_grad;
  float calls = 0;
  float loss_squares = 0;  ///< Of the backward passes meanwhile, with the loss scale.
};

}  // namespace halftone::detail
