#include "layers/conv/moments/algebra.h"

#include "core/ops/copy.h"
#include "core/ops/matmul.h"
#include "layers/chain/calls.h"
#include "layers/conv/moments/kernels.h"
#include "layers/conv/own/kernels.h"
#include "layers/conv/passes.h"

namespace halftone::detail {
namespace {

Tensor new_floats(const Shape& shape, const Tensor& beside) {
  return new_contiguous(shape, DType::Float32, beside.device());
}

/// The steps that compute `input`, if it is pending and a prologue can take them, and otherwise a chain of none.
Chain steps_behind(const Tensor& input) {
  const std::optional<Chain> chain = loadable_chain(input);
  return chain && chain->is_packed(input) ? *chain : Chain::starting_at(input);
}

Tensor find_recentring(const Chain& chain) {
  const Tensor& source = chain.source;
  Tensor recentre = new_contiguous({source.size(1)}, source.dtype(), source.device());
  Launch<FindRecentring> launch("find_recentring");
  launch->count = source.size(1) / kPack;
  chain.bind(launch, launch->chain, source);
  launch.write(launch->recentre, recentre);
  launch.run();
  return recentre;
}

/// `kept` has its problem, its input, its recentring and its weight. `stored` is a.
MeasuredOutput measure_stored(InputMoments kept, const Stored& stored, const Tensor& bias) {
  const ConvProblem& problem = kept.problem;
  const Tensor& weight = kept.weight;
  const int64_t inputs = problem.in_channels;
  const int64_t outputs = problem.out_channels;
  mark_saved(kept.input);

  ConvProblem square = problem;
  square.out_channels = problem.in_channels;
  const Tensor input_by_input = new_floats({inputs, inputs}, weight);
  kept.input_sums = new_floats({inputs}, weight);
  sum_over_pixels(square, stored, stored, input_by_input, kept.input_sums);
  kept.transposed_weight = with_strides(view_of(weight, {inputs, outputs}, {1, inputs}), {outputs, 1}, DType::Float32);
  kept.output_by_input = float_gemm("output_by_input", kept.transposed_weight.transpose(0, 1), input_by_input, false);

  kept.table = new_floats({kOutputRows, outputs}, weight);
  const Tensor moments = new_floats({outputs, 1, sizeof(Moments) / sizeof(float)}, weight);
  Launch<MomentsOfOutput> launch("moments_of_output");
  launch->count = outputs;
  launch->length = inputs;
  launch->rows = static_cast<float>(problem.input_pixels());
  launch.read(launch->weight, weight);
  launch.read(launch->bias, bias);
  launch.read(launch->recentre, kept.recentre);
  launch.read(launch->input_sums, kept.input_sums);
  launch.read(launch->output_by_input, kept.output_by_input);
  launch.write(launch->table, kept.table);
  launch.write(launch->moments, moments);
  launch.run();
  return {kept, {}, moments, kept.table.select(0, kLacking)};
}

}  // namespace

MeasuredOutput measure_by_moments(const ConvProblem& problem, const Tensor& input, const Tensor& weight,
                                  const Tensor& bias) {
  Chain chain = steps_behind(input);
  chain.recentre = find_recentring(chain);
  // It is both operands of a'a, and only one could have a prologue. Backward makes it again, so this one is soon freed.
  const Tensor stored = chain.defer();
  force(stored);
  MeasuredOutput measured = measure_stored({problem, chain.defer(), chain.recentre, weight}, {stored}, bias);
  measured.output = conv_forward(problem, stored, weight);
  return measured;
}

MeasuredOutput measure_by_moments(const ConvOperands& conv, const Tensor& output, const Tensor& bias) {
  const Stored input{conv.activations, conv.activations_site};
  InputMoments kept{conv.problem, dequantized(input)};
  kept.weight = dequantize_weights(conv.problem, conv.pass, {conv.other, conv.weight_scales});
  kept.fp8 = conv.fp8_call;
  MeasuredOutput measured = measure_stored(std::move(kept), input, bias);
  measured.output = output.detach();
  return measured;
}

OutputGradient::OutputGradient(InputMoments kept, const Chain& chain, Tensor grad,
                               const LinearSource::FinishSums& finish)
    : kept_(std::move(kept)),
      norm_(chain.norm),
      is_synchronised_(chain.norm_ranks != nullptr),
      grad_(std::move(grad)),
      stored_grad_(kept_.fp8 ? quantize_gradient(grad_, *kept_.fp8, Fp8Role::InnerGrad) : Stored{grad_}),
      stored_input_(kept_.fp8 ? quantize(kept_.input, kept_.fp8->layer.site(Fp8Role::Input)) : Stored{kept_.input}),
      grad_sums_(new_floats({kept_.problem.out_channels}, grad_)),
      grad_by_input_(new_floats(kept_.output_by_input.shape(), grad_)) {
  sum_over_pixels(kept_.problem, stored_input_, stored_grad_, grad_by_input_, grad_sums_);
  const Tensor sums = new_floats({grad_sums_.numel(), 1, sizeof(GradientSums) / sizeof(float)}, grad_);
  Launch<SumsOfOutputGradient> launch("sums_by_moments");
  launch->count = kept_.problem.out_channels;
  launch->length = kept_.problem.in_channels;
  launch.read(launch->weight, kept_.weight);
  launch.read(launch->norm, norm_);
  launch.read(launch->grad_sums, grad_sums_);
  launch.read(launch->grad_by_input, grad_by_input_);
  launch.write(launch->sums, sums);
  launch.run();
  correction_ = finish(sums);
}

std::vector<Tensor> OutputGradient::tensors() const {
  std::vector<Tensor> all = kept_.tensors();
  all.insert(all.end(), {norm_, grad_, grad_sums_, grad_by_input_, correction_, stored_grad_.site.scale});
  return all;
}

template <class Kernel>
void OutputGradient::bind_output(Launch<Kernel>& launch) const {
  OutputGradientView& output = launch->output;
  output = {kept_.problem.out_channels, static_cast<float>(kept_.problem.input_pixels()), is_synchronised_};
  launch.read(output.norm, norm_);
  launch.read(output.correction, correction_);
  launch.read(output.table, kept_.table);
  launch.read(output.grad_sums, grad_sums_);
  launch.read(launch->input_sums, kept_.input_sums);
}

ConvGradients OutputGradient::pass_back(bool to_input, bool to_weight) const {
  const Tensor& weight = kept_.weight;
  const Tensor weight_grad = to_weight ? new_channels_last(weight.shape(), weight.dtype(), weight.device()) : Tensor();
  const Tensor sloped_weight = to_input ? new_floats(grad_by_input_.shape(), grad_) : Tensor();
  Launch<WeightGradientByMoments> launch("weight_gradient_by_moments");
  launch->count = weight.numel();
  launch->inputs = kept_.problem.in_channels;
  bind_output(launch);
  launch.read(launch->weight, weight);
  launch.read(launch->recentre, kept_.recentre);
  launch.read(launch->output_by_input, kept_.output_by_input);
  launch.read(launch->grad_by_input, grad_by_input_);
  launch.write(launch->weight_grad, weight_grad);
  launch.write(launch->sloped_weight, sloped_weight);
  launch.run();
  return {to_input ? input_gradient(sloped_weight) : Tensor(), weight_grad};
}

Tensor OutputGradient::input_gradient(const Tensor& sloped_weight) const {
  // It is about to be rounded to a half type, which has no more digits than TF32.
  const Tensor feedback = float_gemm("feedback", kept_.transposed_weight, sloped_weight, true);
  ConvProblem problem = kept_.problem;
  const JoinedOperands operands{{}, problem.out_channels};
  problem.out_channels = (kept_.fp8 ? operands.fp8_seam() : operands.seam()) + problem.in_channels;
  const Tensor joined =
      new_contiguous({problem.in_channels, problem.out_channels}, stored_grad_.data.dtype(), grad_.device());
  const Tensor affine = new_floats({2, problem.in_channels}, grad_);
  Launch<JoinWeights> launch("join_weights");
  launch->count = problem.in_channels;
  launch->length = problem.out_channels;
  bind_output(launch);
  launch.read(launch->transposed_weight, kept_.transposed_weight);
  launch.read(launch->feedback, feedback);
  launch.read(launch->grad_scale, stored_grad_.site.scale);
  launch.read(launch->input_scale, stored_input_.site.scale);
  launch.write(launch->joined, joined);
  launch.write(launch->affine, affine);
  launch.run();
  return joined_data_gradient(problem, stored_grad_, stored_input_, joined, affine, kept_.fp8);
}

void OutputGradient::write(const Tensor& result) const {
  Chain chain;
  chain.source = conv_forward(kept_.problem, kept_.input, kept_.weight);
  chain.norm = norm_;
  SourceGradientCall call{{"norm_backward", chain, grad_, true, false, {}}, correction_, result};
  run_alone(call);
}

}  // namespace halftone::detail
