#include "cli/bench/bench.h"

#include <algorithm>

#include "cli/bench/detection_workloads.h"
#include "cli/bench/workload.h"
#include "cli/doctor/hardware.h"
#include "core/comm/collective.h"
#include "core/device/gpu.h"
#include "core/device/memory.h"
#include "core/launch/profiler.h"
#include "train/base/stopwatch.h"

namespace halftone::train {
namespace {

using std::int64_t;

double median(std::vector<double> values) {
  std::nth_element(values.begin(), values.begin() + std::ssize(values) / 2, values.end());
  return values[values.size() / 2];
}

/// The median of seven rounds of five steps, after ten steps to warm up. A CPU gets three single steps after one.
double median_milliseconds(const std::function<void()>& step, Device device) {
  const bool on_gpu = device == Device::CUDA;
  for (int i = 0; i < (on_gpu ? 10 : 1); ++i) step();
  std::vector<double> rounds(on_gpu ? 7 : 3);
  const int steps = on_gpu ? 5 : 1;
  for (double& milliseconds : rounds) {
    synchronize();
    const Stopwatch stopwatch;
    for (int i = 0; i < steps; ++i) step();
    synchronize();
    milliseconds = 1000 * stopwatch.seconds() / steps;
  }
  return median(rounds);
}

Record profile_launches(const std::function<void()>& step, const Execution& execution) {
  const bool on_gpu = execution.device == Device::CUDA;
  std::vector<std::vector<detail::TimedLaunch>> rounds(on_gpu ? 3 : 1);
  for (auto& round : rounds) {
    // With steps already queued the GPU never waits for the host, so launch overhead stays out of the kernel times.
    for (int i = 0; on_gpu && i < 4; ++i) step();
    const detail::Profiler profiler;
    step();
    round = profiler.results();
  }
  Record launches = Record::array();
  for (std::size_t index = 0; index < rounds[0].size(); ++index) {
    const detail::TimedLaunch& launch = rounds[0][index];
    std::vector<double> times;
    times.reserve(rounds.size());
    for (const auto& round : rounds) times.push_back(round[index].milliseconds);
    Record entry{{"name", launch.name}, {"layer", launch.layer}, {"ms", rounded(median(times), 4)}};
    if (!launch.route.empty()) entry["route"] = launch.route;
    if (const auto& call = launch.collective) {
      entry.update({{"collective", call->text},
                    {"bytes", call->count * size_of(call->dtype)},
                    {"beside", launch.stream != detail::StreamId::Main}});
    }
    if (on_gpu) entry["floor_ms"] = rounded(1000 * floor_seconds(launch.bytes, launch.flops, execution), 4);
    launches.push_back(std::move(entry));
  }
  return launches;
}

/// Memory in use, up to a constant. On a GPU this is the driver's figure, which includes cached blocks and rounding.
int64_t memory_level(Device device) {
  return device == Device::CUDA ? -detail::available_bytes(device) : detail::allocated_bytes(device);
}

struct Usage {
  int64_t level = 0;
  int64_t allocated = 0;
};

/// Adds the timings to `result`, and returns the memory in use while the workload still holds all of its own.
Usage time_steps(const std::function<void()>& step, int64_t parameters, int64_t batch_size, const BenchOptions& options,
                 Record& result) {
  const Device device = options.execution.device;
  const double milliseconds = median_milliseconds(step, device);
  const Usage usage{memory_level(device), detail::allocated_bytes(device)};
  result.update({{"batch_size", batch_size},
                 {"parameters", parameters},
                 {"ms", rounded(milliseconds, 3)},
                 {"peak_mib", nullptr}});
  if (options.profile) result["launches"] = profile_launches(step, options.execution);
  return usage;
}

int64_t arena_mib(const PlanSummary& plan) { return std::llround(detail::in_mib(plan.arena_bytes)); }

Record training_keys(const PlanSummary& plan, const Tensor& loss, Amp& amp) {
  return {
      {"arena_mib", arena_mib(plan)}, {"loss", rounded(loss.item(), 4)}, {"skipped_steps", amp.status().skipped_steps}};
}

int64_t own_share(int64_t whole_batch) {
  const auto [first, end] = detail::share_of(whole_batch);
  return end - first;
}

/// `measure` makes a workload, times it, and destroys it.
Record run_measured(const std::string& name, const BenchOptions& options,
                    const std::function<Usage(Record&)>& measure) {
  const Execution& execution = options.execution;
  execution.activate();
  manual_seed(0);
  Record result{{"workload", name},
                {"amp", name_of(execution.level)},
                {"dtype", execution.dtype_name()},
                {"conv", name_of(execution.conv_kernels)},
                {"memory", name_of(execution.memory_mode)},
                {"gpu", hardware_name(execution.device)},
                {"ranks", detail::joined_size()}};
  // Peak memory is taken as what destroying the workload frees. That leaves out the CUDA context and library code,
  // which load lazily and so cannot be measured beforehand.
  const Usage busy = measure(result);
  detail::release_cached_memory(execution.device);
  // The pool cannot free a block that still holds something, such as the random state, so such blocks are added.
  const int64_t kept = execution.device == Device::CUDA ? detail::gpu::pooled_bytes() : 0;
  // The driver counts for the whole card, so another process that takes memory meanwhile could even make this negative.
  const int64_t measured = busy.level - memory_level(execution.device) + kept;
  result["peak_mib"] = std::llround(detail::in_mib(std::max(measured, busy.allocated)));
  return result;
}

Record run_detector(const std::string& name, int64_t whole_batch, const BenchOptions& options) {
  return run_measured(name, options, [&](Record& result) {
    DetectorWorkload work(name, options.execution, own_share(whole_batch));
    Tensor loss;
    const Usage usage =
        time_steps([&] { loss = work.step(); }, parameter_count(*work.model), whole_batch, options, result);
    result.update(training_keys(work.plans.last_plan(), loss, work.amp));
    return usage;
  });
}

Record run_roi_align(const BenchOptions& options) {
  const int64_t whole_batch = options.batch_size.value_or(RoiAlignWorkload::kImages);
  return run_measured("roi_align", options, [&](Record& result) {
    RoiAlignWorkload work(options.execution, own_share(whole_batch));
    const Usage usage = time_steps([&] { work.step(); }, 0, whole_batch, options, result);
    result["arena_mib"] = arena_mib(work.step.last_plan());
    return usage;
  });
}

}  // namespace

std::vector<std::string> workload_names() {
  std::vector<std::string> names{"small_cnn", "resnet18_cifar", "resnet50", "deeplabv3", "densenet121_seg"};
  for (const auto& [name, sizes] : LstmWorkload::named()) names.push_back(name);
  for (const auto& [name, batch_size] : DetectorWorkload::named()) names.push_back(name);
  names.insert(names.end(), {"roi_align", "speedrun"});
  return names;
}

Record run_workload(const std::string& name, const BenchOptions& options) {
  for (const auto& [known, sizes] : LstmWorkload::named()) {
    if (known == name) return run_lstm_workload(name, sizes, options);
  }
  for (const auto& [known, batch_size] : DetectorWorkload::named()) {
    if (known == name) return run_detector(name, options.batch_size.value_or(batch_size), options);
  }
  if (name == "roi_align") return run_roi_align(options);
  return run_measured(name, options, [&](Record& result) {
    Workload work(name, options.execution, options.batch_size);
    work.fill_inputs();
    Tensor loss;
    const auto step = [&] { loss = work.step(work.images, work.labels); };
    const Usage usage = time_steps(step, parameter_count(*work.model), work.whole_batch, options, result);
    result.update(training_keys(work.step.last_plan(), loss, work.amp));
    return usage;
  });
}

Record run_lstm_workload(const std::string& name, LstmWorkload::Sizes sizes, const BenchOptions& options) {
  const int64_t whole_batch = options.batch_size.value_or(sizes.batch);
  sizes.batch = own_share(whole_batch);
  return run_measured(name, options, [&](Record& result) {
    LstmWorkload work(sizes, options.execution);
    const Usage usage = time_steps([&] { work.step(); }, parameter_count(work.model), whole_batch, options, result);
    result["arena_mib"] = arena_mib(work.step.last_plan());
    return usage;
  });
}

}  // namespace halftone::train
