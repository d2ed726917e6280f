#include "core/launch/profiler.h"

#include <chrono>

namespace halftone::detail {

Profiler*& Profiler::active() {
  thread_local Profiler* profiler = nullptr;
  return profiler;
}

void Profiler::time(const LaunchRecord& record, const std::function<void()>& run) {
  Entry entry{{record.name, record.layer, record.route, record.flops, record.bytes, record.stream, record.collective,
               record.device, record.arithmetic},
              {}};
  if (record.device == Device::CUDA) {
    entry.events.emplace_back(gpu::stream(), true);
    run();
    entry.events.emplace_back(gpu::stream(), true);
  } else {
    const auto start = std::chrono::steady_clock::now();
    run();
    entry.launch.milliseconds =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  entries_.push_back(std::move(entry));
}

std::vector<TimedLaunch> Profiler::results() const {
  std::vector<TimedLaunch> launches;
  for (const Entry& entry : entries_) {
    launches.push_back(entry.launch);
    if (!entry.events.empty()) launches.back().milliseconds = entry.events[1].milliseconds_since(entry.events[0]);
  }
  return launches;
}

}  // namespace halftone::detail
