#include "layers/conv/fp8/weights.h"

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"

namespace halftone::detail {

Fp8Weights quantize_weights(const ConvProblem& p, ConvPass pass, const Tensor& weight) {
  const bool is_forward = pass == ConvPass::Forward;
  Fp8Weights made{new_contiguous({p.weight_count()}, DType::UInt8, weight.device()),
                  new_contiguous({is_forward ? p.out_channels : p.in_channels}, DType::Float32, weight.device())};
  mark_use(made.codes, Use::HalfCopies);
  // These are small, and wait for nothing in the step.
  const ScopedValue early(launching_early(), true);
  const ScopedValue beside(current_stream(), StreamId::Side);
  const auto run = [&]<class Kernel>(std::string_view name, const Kernel& kernel) {
    Launch<Kernel> launch(name, kernel);
    launch.read(launch->weight, weight);
    launch.write(launch->codes, made.codes);
    launch.write(launch->scales, made.scales);
    launch.run();
  };
  const int taps = p.height.kernel * p.width.kernel;
  is_forward ? run("quantize_weights", QuantizeFilters{p.out_channels, p.filter_size() / kPack})
             : run("quantize_transposed_weights",
                   QuantizeTransposedFilters{p.in_channels / kPack, int64_t{p.out_channels} * taps, taps});
  return made;
}

Tensor dequantize_weights(const ConvProblem& p, ConvPass pass, const Fp8Weights& weights) {
  const Shape shape = p.is_linear ? Shape{p.out_channels, p.in_channels}
                                  : Shape{p.out_channels, p.in_channels, p.height.kernel, p.width.kernel};
  Tensor weight = new_channels_last(shape, DType::Float16, weights.codes.device());
  mark_use(weight, Use::HalfCopies);
  Launch<DequantizeFilters> launch("dequantize_weights", filters_of(p, pass));
  launch.read(launch->codes, weights.codes);
  launch.read(launch->scales, weights.scales);
  launch.write(launch->weight, weight);
  launch.run();
  return weight;
}

}  // namespace halftone::detail
