#include "layers/conv/fp8/comparison.h"

#include <halftone/core/ops.h>

#include "core/launch/observer.h"
#include "layers/chain/quantized.h"
#include "layers/conv/fp8/comparison_kernels.h"
#include "layers/conv/passes.h"

namespace halftone::detail {
namespace {

struct Compared {
  std::size_t offset;  ///< In an Fp8Comparison.
  Tensor exact;
  Tensor from_fp8{};
  Fp8Site site{};
  Tensor gradient{};  ///< Only for the output, which is also rounded.
  Tensor own_frame{};
};

void add_difference(const Fp8Layer& layer, int64_t samples, const Compared& compared) {
  constexpr int64_t kFloats = sizeof(Fp8Difference) / sizeof(float);
  const Tensor& exact = compared.exact;
  Launch<CompareChunks> launch("compare_fp8");
  launch->sample_size = exact.numel() / samples;
  launch->chunks = ceil_div(launch->sample_size, CompareChunks::length);
  launch->count = samples * launch->chunks;
  launch->channels = static_cast<int>(exact.size(1));
  launch->rounds = compared.gradient.defined();
  const Tensor parts = new_contiguous({launch->count, kFloats}, DType::Float32, exact.device());
  launch.read(launch->exact, exact);
  launch.read(launch->from_fp8, compared.from_fp8);
  launch.read(launch->gradient, compared.gradient);
  launch.read(launch->own_frame, compared.own_frame);
  Stored{{}, compared.site}.bind_site(launch, launch->coding);
  launch.write(launch->parts, parts);
  launch.run();

  Launch<AddChunks> sum("add_fp8_comparison", {.length = samples, .chunks = launch->chunks});
  sum.read(sum->parts, parts);
  sum.update(sum->total,
             view_of(layer.comparison, {kFloats}, {1}, static_cast<int64_t>(compared.offset / sizeof(float))));
  sum.run();
}

}  // namespace

void compare_with_fp8(const Fp8Call& call, const ConvProblem& p, int64_t samples, const HalfPasses& half) {
  const ScopedValue<Observer*> unobserved(Observer::active(), nullptr);
  const Fp8Layer& layer = call.layer;
  view_of(layer.comparison, {1}, {1}, offsetof(Fp8Comparison, calls) / sizeof(float)).add_(1);
  const auto add = [&](int64_t parts, const Compared& compared) { add_difference(layer, parts, compared); };
  const auto quantize_operand = [&](const Tensor& x, Fp8Role role, std::size_t offset) {
    Stored codes = measure_and_quantize(x, layer.site(role), call.is_calibrating());
    add(samples, {offset, x, {}, codes.site});
    return codes;
  };
  const Stored input = quantize_operand(half.input, Fp8Role::Input, offsetof(Fp8Comparison, input));
  const Stored grad = quantize_operand(half.output_grad, Fp8Role::OutputGrad, offsetof(Fp8Comparison, output_grad));

  Fp8Site output_site = layer.site(Fp8Role::Output);
  output_site.scale = layer.storing_site(Fp8Role::Output).scale;
  add(samples, {offsetof(Fp8Comparison, output), conv_forward(p, half.input, half.weight),
                fp8_forward(p, input, quantize_weights(p, ConvPass::Forward, half.weight), nullptr), output_site,
                half.output_grad, call.own_frame});
  if (half.input_grad.defined()) {
    if (call.is_calibrating()) measure_and_quantize(half.input_grad, layer.site(Fp8Role::InputGrad), false);
    add(samples, {offsetof(Fp8Comparison, input_grad), half.input_grad,
                  fp8_data_gradient(p, quantize_weights(p, ConvPass::DataGradient, half.weight), grad, nullptr),
                  layer.storing_site(Fp8Role::InputGrad)});
  }
  if (half.weight_grad.defined()) {
    const Tensor weight_grad = new_like(half.weight_grad, half.weight_grad.dtype());
    fp8_weight_gradient(p, input, grad, weight_grad);
    add(p.out_channels, {offsetof(Fp8Comparison, weight_grad), half.weight_grad, weight_grad});
  }
}

}  // namespace halftone::detail
