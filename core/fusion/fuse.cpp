#include "core/fusion/fuse.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "core/base/dependent_launch.h"
#include "core/base/files.h"
#include "core/base/parallel.h"
#include "core/device/gpu.h"
#include "core/device/settings.h"
#include "core/fusion/interpreter.h"
#include "core/fusion/kernel_cache.h"
#include "core/fusion/steps.h"

namespace halftone::detail {
namespace fusion {
namespace {

/// A step that nothing has joined gets a generated kernel only above this size, where it is faster.
constexpr int64_t kMostPrecompiledPoints = 1 << 16;

struct FusedKernel {
  std::vector<Scheduled> programs;
  Device device = Device::CPU;
  KernelSource source;            ///< Its text is dropped once it is compiled.
  gpu::Kernel* loaded = nullptr;  ///< Null on the CPU.

  void run(const Binding& binding) const {
    if (binding.device == Device::CUDA) {
      std::vector<int64_t> arguments = source.arguments;
      for (std::size_t index = 0; index < binding.pointers.size(); ++index) {
        arguments[source.pointer_arguments[index]] = reinterpret_cast<std::intptr_t>(binding.pointers[index]);
      }
      const ScopedValue dependent(wants_dependent_launch(), wants_dependent_launch() && source.may_start_early);
      return gpu::start(loaded, source.blocks, kThreads, arguments.data(), binding.stream);
    }
    std::span<void* const> rest = binding.pointers;
    for (const auto& [program, schedule] : programs) {
      const std::size_t count = program.operands().size();
      interpret(program, schedule, rest.first(count));
      rest = rest.subspan(count);
    }
  }
};

std::string name_of_launch(const std::vector<const Step*>& steps) {
  constexpr std::size_t kMostNames = 6;
  Step all;
  for (const Step* step : steps) all.add_names(*step);
  const std::span names = std::span(all.names).first(std::min(all.names.size(), kMostNames));
  return fmt::format("{}{}", fmt::join(names, "+"), names.size() < all.names.size() ? "+..." : "");
}

RecordedLaunch launch_of(const std::vector<const Step*>& steps, const std::shared_ptr<FusedKernel>& kernel) {
  const LaunchRecord& like = *steps.front()->like;
  RecordedLaunch launch;
  LaunchRecord& record = launch.record;
  record.name = name_of_launch(steps);
  record.layer = like.layer;
  record.route = "generated";
  record.stream = like.stream;
  record.repeat = like.in_backward || steps.size() > 1 ? Repeat::OnlyInSegment : Repeat::Activation;
  record.in_backward = like.in_backward;
  record.device = kernel->device = like.device;
  for (const Step* step : steps) {
    const Program& program = *step->program;
    kernel->programs.push_back({program, step->fixed_schedule ? *step->fixed_schedule : required_schedule(program)});
    for (const BufferUse& use : step->uses()) launch.uses.push_back(use);
    for (const View* view : program.operands()) record.bytes += program.bytes(*view);
  }
  record.function = [kernel](const Binding& binding) { kernel->run(binding); };
  return launch;
}

/// Compiles the kernels that this process has not loaded yet, on all cores.
void load(const std::vector<std::shared_ptr<FusedKernel>>& kernels) {
  // Kernels are never unloaded, since a plan's graph may outlive any of its owners here.
  static std::mutex mutex;
  static std::map<std::string, gpu::Kernel*> loaded;

  std::map<std::string, std::vector<FusedKernel*>> missing;
  for (const std::shared_ptr<FusedKernel>& kernel : kernels) {
    if (!runs_on_gpu(kernel->device) && settings().compile_for == 0) continue;
    kernel->source = cuda_source(kernel->programs);
    const std::scoped_lock lock(mutex);
    const auto known = settings().compile_for == 0 ? loaded.find(kernel->source.text) : loaded.end();
    if (known == loaded.end()) {
      missing[std::move(kernel->source.text)].push_back(kernel.get());
    } else {
      kernel->loaded = known->second;
    }
    kernel->source.text = {};
  }
  if (missing.empty()) return;

  // The longest first, and each to whichever thread is free.
  std::vector<std::pair<const std::string*, std::string>> cubins;
  for (const auto& [text, users] : missing) cubins.emplace_back(&text, "");
  std::ranges::stable_sort(cubins, std::greater{}, [](const auto& each) { return each.first->size(); });
  const int capability = settings().compile_for != 0 ? settings().compile_for : gpu::properties().capability;
  const std::filesystem::path folder = cache_folder() / "kernels";
  std::atomic<std::size_t> next = 0;
  parallel_for(std::ssize(cubins), 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (std::size_t index = next++; index < cubins.size(); index = next++) {
      cubins[index].second = cached_cubin(folder, *cubins[index].first, capability);
    }
  });

  const std::scoped_lock lock(mutex);
  for (const auto& [text, cubin] : cubins) {
    for (FusedKernel* kernel : missing[*text]) {
      if (!runs_on_gpu(kernel->device)) continue;
      gpu::Kernel*& entry = loaded[*text];
      kernel->loaded = entry = entry != nullptr ? entry : gpu::load_kernel(cubin, kKernelName);
    }
  }
}

std::vector<RecordedLaunch> fused_launches(Recording& recording, const std::vector<bool>& pinned) {
  Steps steps(recording, pinned);
  // A second round merges what inlining, dead stores and unrolling have freed, and later ones take in the finishers.
  const auto round = [&] {
    merge_neighbours(steps);
    inline_cheap_values(steps);
    remove_dead_stores(steps);
  };
  round();
  unroll_over_parts(steps);
  do {
    round();
  } while (add_finishers(steps));

  std::vector<RecordedLaunch> launches;
  std::vector<std::shared_ptr<FusedKernel>> kernels;
  for (const std::vector<const Step*>& bundle : bundle_small_steps(steps)) {
    const Step& lead = *bundle.front();
    if (bundle.size() == 1 && !lead.recorded.empty() &&
        (!lead.program || lead.is_tuned() || lead.program->points() <= kMostPrecompiledPoints)) {
      launches.insert(launches.end(), lead.recorded.begin(), lead.recorded.end());
    } else {
      launches.push_back(launch_of(bundle, kernels.emplace_back(std::make_shared<FusedKernel>())));
    }
  }
  load(kernels);
  return launches;
}

}  // namespace
}  // namespace fusion

void fuse(Recording& recording, const std::vector<bool>& pinned) {
  try {
    recording.launches = fusion::fused_launches(recording, pinned);
  } catch (const Error& error) {
    warn("capture", fmt::format("this step runs unfused, and slower, because its kernels could not be generated. {}",
                                error.what()));
  }
  std::vector<bool> is_used = pinned;
  is_used.resize(recording.buffers.size());
  for (RecordedLaunch& launch : recording.launches) {
    launch.record.description = nullptr;
    for (const BufferUse& use : launch.uses) is_used[use.buffer] = true;
  }
  for (std::size_t buffer = 0; buffer < is_used.size(); ++buffer) {
    if (!is_used[buffer] && !recording.buffers[buffer].outside) recording.buffers[buffer].bytes = 0;
  }
}

}  // namespace halftone::detail
