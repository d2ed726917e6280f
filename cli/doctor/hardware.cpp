#include "cli/doctor/hardware.h"

#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>

#include <map>
#include <mutex>

#include "core/autotune/tuning_cache.h"
#include "core/base/check.h"
#include "core/base/parallel.h"
#include "core/build_config.h"
#include "core/device/gpu.h"
#include "core/device/settings.h"
#include "core/ops/random.h"
#include "train/base/stopwatch.h"

namespace halftone::train {
namespace {

namespace gpu = detail::gpu;

/// FLOP/s of a large GEMM on the GPU, measured once for each type. The lock also keeps two measurements apart.
double matrix_rate(DType dtype, bool tf32) {
  static std::map<std::pair<DType, bool>, double> rates;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  double& rate = rates[{dtype, tf32}];
  if (rate > 0) return rate;
  constexpr std::int64_t kSize = 4096;
  constexpr int kRepeats = 10;
  const detail::ScopedValue rounding(detail::settings().tf32, tf32);
  const Tensor matrix = detail::fixed_noise(kSize * kSize, dtype, Device::CUDA).reshape({kSize, kSize});
  matmul(matrix, matrix.transpose(0, 1));
  synchronize();
  const Stopwatch stopwatch;
  for (int i = 0; i < kRepeats; ++i) matmul(matrix, matrix.transpose(0, 1));
  synchronize();
  return rate = 2.0 * kSize * kSize * kSize * kRepeats / stopwatch.seconds();
}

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
  const auto teraflops = [](DType dtype, bool tf32) { return rounded(matrix_rate(dtype, tf32) / 1e12, 1); };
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

double floor_seconds(std::int64_t bytes, double flops, const Execution& execution) {
  const bool is_mixed = execution.level != Level::O0;
  const double rate = matrix_rate(is_mixed ? execution.half : DType::Float32, !is_mixed && execution.tf32);
  return std::max(static_cast<double>(bytes) / gpu::properties().bytes_per_second, flops / rate);
}

}  // namespace halftone::train
