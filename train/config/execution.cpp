#include "train/config/execution.h"

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/device/gpu.h"

namespace halftone::train {

void Execution::activate() const {
  if (device == Device::CUDA && !cuda_available())
    detail::fail("--device cuda", "{}", detail::gpu::unavailable_reason());
  // Only BF16 needs asking, which opens the card.
  if (device == Device::CUDA && level != Level::O0 && half == DType::BFloat16)
    require_types_of(detail::gpu::properties().name, detail::gpu::properties().capability);
  set_default_device(device);
  set_tf32(tf32);
  set_conv_kernels(conv_kernels);
  set_memory_mode(memory_mode);
  set_deterministic(deterministic);
}

void Execution::require_types_of(const std::string& card, int capability) const {
  if (level == Level::O0 || half != DType::BFloat16 || capability >= 80) return;
  throw UnsupportedType(fmt::format("bf16 needs compute capability 8.0, and the {} has {}.{}. Use fp16", card,
                                    capability / 10, capability % 10));
}

std::string Execution::dtype_name() const {
  if (level != Level::O0) return dtype_flag();
  return tf32 && device == Device::CUDA ? "tf32" : "fp32";
}

std::string name_of(ConvKernels kernels) {
  switch (kernels) {
    case ConvKernels::Auto: return "auto";
    case ConvKernels::Own: return "own";
    case ConvKernels::Cudnn: return "cudnn";
  }
  __builtin_unreachable();
}

std::string name_of(MemoryMode mode) {
  switch (mode) {
    case MemoryMode::Fast: return "fast";
    case MemoryMode::Lean: return "lean";
  }
  __builtin_unreachable();
}

Record result_heading(const std::string& model, const Execution& execution) {
  return {{"model", model},
          {"amp", name_of(execution.level)},
          {"dtype", execution.dtype_name()},
          {"gpu", hardware_name(execution.device)},
          {"ranks", detail::joined_size()}};
}

std::int64_t parameter_count(const Module& model) {
  std::int64_t count = 0;
  for (const Tensor& parameter : model.parameters()) count += parameter.numel();
  return count;
}

std::string name_of(Level level) {
  switch (level) {
    case Level::O0: return "O0";
    case Level::O1: return "O1";
    case Level::O2: return "O2";
    case Level::O3: return "O3";
  }
  __builtin_unreachable();
}

std::string hardware_name(Device device) { return device == Device::CUDA ? detail::gpu::properties().name : "cpu"; }

}  // namespace halftone::train
