#include "layers/conv/fp8/weights.h"

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"

namespace halftone::detail {

namespace {

/// In a recording, the first layer's launch takes on the layers after it, since a launch for each would cost more than
/// the work. That is safe for a parameter that nothing has written since.
template <class Kernel>
void quantize_with_others(std::string_view name, const Kernel& kernel, const Tensor& weight, const Fp8Weights& made) {
  struct Shared {
    std::uint64_t recording = 0;
    std::size_t launch = 0;
    std::uint64_t time = 0;
    std::weak_ptr<QuantizeLayers<Kernel>> list{};
    std::set<const Storage*> weights{};
    int64_t bytes = 0;
  };
  // All of a launch's codes are held from then on, and backward starts when the step holds most.
  constexpr int64_t kMostBytes = 12 << 20;
  thread_local Shared shared;
  Recorder* recorder = LaunchCollector::active() == nullptr ? Recorder::active() : nullptr;
  const Storage& storage = *TensorImpl::of(weight).storage;
  const std::pair<Tensor, Access> operands[] = {
      {weight, Access::Read}, {made.codes, Access::Write}, {made.scales, Access::Write}};
  // A weight that comes again starts another pass, whose codes would otherwise be held all through this one.
  if (const auto list = shared.list.lock();
      list && !list->is_full() && shared.bytes + made.codes.numel() <= kMostBytes && recorder != nullptr &&
      recorder->id() == shared.recording && storage.data() != nullptr && !storage.pending() &&
      !storage.written_since(shared.time, region_of(weight)) && shared.weights.insert(&storage).second) {
    list->append(kernel.count) = kernel;
    shared.bytes += made.codes.numel();
    for (const auto& [tensor, access] : operands) recorder->add_to_launch(shared.launch, tensor, access);
    return;
  }
  const auto list = std::make_shared<QuantizeLayers<Kernel>>();
  list->append(kernel.count) = kernel;
  LaunchBuilder builder(name);
  for (const auto& [tensor, access] : operands) builder.declare(tensor, access);
  builder.submit([list](const Binding& binding) {
    QuantizeLayers<Kernel> bound = *list;
    for (int i = 0; i < bound.size; ++i) {
      bound.entries[i].weight = static_cast<const Float16*>(binding.pointers[3 * i]);
      bound.entries[i].codes = static_cast<std::uint8_t*>(binding.pointers[3 * i + 1]);
      bound.entries[i].scales = static_cast<float*>(binding.pointers[3 * i + 2]);
    }
    binding.device == Device::CUDA ? run_on_gpu(bound, binding.stream) : run_on_cpu(bound);
  });
  if (recorder != nullptr)
    shared = {recorder->id(), recorder->launches().size() - 1, Storage::now(), list, {&storage}, made.codes.numel()};
}

}  // namespace

Fp8Weights quantize_weights(const ConvProblem& p, ConvPass pass, const Tensor& weight) {
  const bool is_forward = pass == ConvPass::Forward;
  // The launch may serve other segments too, so none may repeat it.
  const ScopedValue segment(current_segment(), 0);
  Fp8Weights made{new_contiguous({p.weight_count()}, DType::UInt8, weight.device()),
                  new_contiguous({is_forward ? p.out_channels : p.in_channels}, DType::Float32, weight.device())};
  for (const Tensor& each : {made.codes, made.scales}) mark_use(each, Use::HalfCopies);
  const int taps = p.height.kernel * p.width.kernel;
  is_forward
      ? quantize_with_others("quantize_weights", QuantizeFilters{p.out_channels, p.filter_size() / kPack}, weight, made)
      : quantize_with_others("quantize_transposed_weights",
                             QuantizeTransposedFilters{p.in_channels / kPack, int64_t{p.out_channels} * taps, taps},
                             weight, made);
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
