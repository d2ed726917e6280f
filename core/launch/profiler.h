#pragma once

#include "core/device/gpu.h"
#include "core/launch/launch_record.h"

namespace halftone::detail {

class Pending;

struct TimedLaunch {
  std::string name;
  std::string layer;
  std::string route;
  double flops = 0;
  int64_t bytes = 0;
  StreamId stream = StreamId::Main;
  std::shared_ptr<const Collective> collective;
  Device device = Device::CPU;
  DType arithmetic = DType::Float32;
  double milliseconds = 0;
};

/// Times every launch of its thread while it is alive. Plans then replay launch by launch on one stream, so the times
/// add up to more than a step takes as a graph.
class Profiler {
 public:
  Profiler() { active() = this; }
  ~Profiler() { active() = nullptr; }
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  static Profiler*& active();
  void time(const LaunchRecord& record, const std::function<void()>& run);
  /// Waits for the device.
  std::vector<TimedLaunch> results() const;

  std::vector<std::weak_ptr<Pending>> deferred;  ///< Outside any recording, in order.

 private:
  struct Entry {
    TimedLaunch launch;
    std::vector<gpu::Event> events;  ///< Start and end, on the GPU.
  };
  std::vector<Entry> entries_;
};

}  // namespace halftone::detail
