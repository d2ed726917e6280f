#include "cli/doctor/hardware.h"

#include <halftone/core/runtime.h>

#include "core/autotune/tuning_cache.h"
#include "core/base/check.h"
#include "core/base/parallel.h"
#include "core/build_config.h"
#include "core/device/gpu.h"
#include "core/device/settings.h"
#include "core/plan/gemm_rate.h"
#include "data/codecs/device_jpeg.h"

namespace halftone::train {
namespace {

namespace gpu = detail::gpu;

void describe_gpu(Record& report) {
  const gpu::Properties& card = gpu::properties();
  const bool has_bf16 = card.capability >= 80;
  report.update({{"gpu", card.name},
                 {"visible_gpus", gpu::device_count()},
                 {"compute_capability", fmt::format("{}.{}", card.capability / 10, card.capability % 10)},
                 {"multiprocessors", card.multiprocessors},
                 {"memory_mib", std::llround(detail::in_mib(card.memory_bytes))},
                 {"free_mib", std::llround(detail::in_mib(gpu::free_memory()))},
                 {"memory_gb_per_second", std::llround(card.bytes_per_second / 1e9)},
                 {"tuning_cache", detail::TuningCache::of_gpu().path()}});
  const auto teraflops = [](DType dtype, bool tf32) {
    const detail::ScopedValue rounding(detail::settings().tf32, tf32);
    return rounded(detail::gemm_rate(dtype) / 1e12, 1);
  };
  const double fp32 = teraflops(DType::Float32, false);
  const double fp16 = teraflops(DType::Float16, false);
  report["tflops_fp32"] = fp32;
  report["tflops_fp16"] = fp16;
  if (has_bf16) {
    report["tflops_tf32"] = teraflops(DType::Float32, true);
    report["tflops_bf16"] = teraflops(DType::BFloat16, false);
  }
  report["advice"] = advice_for_card(card.capability, fp16 / fp32);
}

}  // namespace

std::vector<std::string> advice_for_card(int capability, double fp16_speed_up) {
  const std::string speed =
      capability < 70
          ? "This card has no tensor cores. Half values are stored as half but computed in FP32, so expect less memory "
            "and no more speed from O1, O2 and O3."
          : fmt::format(
                "Large matrix products run {:.1f} times as fast in FP16 as in FP32 here. Layers that only move memory "
                "(norms, activations, pools) gain at most 2 times.",
                fp16_speed_up);
  return {speed,
          "O1, O2 and O3 halve the memory of activations. Weights and optimizer state do not shrink at O1 or O2, so a "
          "small batch saves little, and one too small to fill the card gains little speed.",
          capability >= 80
              ? "BF16 (--dtype bf16) runs on tensor cores too. It needs no loss scale, and has 3 bits less precision."
              : "This card has no BF16 arithmetic: use FP16."};
}

Record describe_hardware() {
  const gpu::Versions versions = gpu::versions();
  const auto or_null = [](const std::string& text) { return text.empty() ? Record() : Record(text); };
  Record report{{"version", detail::kVersion},
                {"cpu_threads", detail::thread_count()},
                {"cuda_architectures", or_null(detail::kCudaBuilt ? detail::kCudaArchitectures : "")},
                {"cuda_runtime", or_null(versions.runtime)},
                {"cuda_driver", or_null(versions.driver)},
                {"cudnn", or_null(versions.cudnn)},
                {"cublas", or_null(versions.cublas)},
                {"nccl", detail::kNcclBuilt},
                {"mpi", detail::kMpiBuilt},
                {"jpeg_decoder", detail::describe_jpeg_decoder()},
                {"gpu", nullptr}};
  if (!cuda_available()) {
    report["advice"] = {"No GPU can be used: " + gpu::unavailable_reason() + ". Training runs on the CPU.",
                        "On a CPU, half precision rounds as on a GPU and halves the memory of activations, but is "
                        "slower than FP32. Use O0, unless you are testing a level."};
    return report;
  }
  try {
    describe_gpu(report);
  } catch (const Error& error) {
    report["advice"] = {std::string("The GPU could not run a kernel: ") + error.what() + ".",
                        "If this build's architectures do not include the card's, configure again on this machine. "
                        "A card before Turing (compute capability 7.5) needs CUDA 12 and cuDNN 9.10 or earlier."};
  }
  return report;
}

}  // namespace halftone::train
