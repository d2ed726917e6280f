// A recording whose buffers have their places, ready to replay.
#pragma once

#include <halftone/core/capture.h>

#include <array>
#include <optional>

#include "core/device/gpu.h"
#include "core/launch/recorder.h"
#include "core/plan/arena.h"
#include "core/plan/packing.h"

namespace halftone::detail {

/// A dense tensor that is copied into the step before it or out of it afterwards.
struct Port {
  BufferUse use;
  Shape shape;
  Shape strides;
  DType dtype = DType::Float32;
};

class Plan {
 public:
  /// An empty entry stands for a tensor that is not copied: undefined, or an input that is used where it lies.
  using Ports = std::vector<std::optional<Port>>;

  Plan(Recording recording, Ports inputs, Ports outputs);

  /// The worst verdict of the guards.
  Guard check() const;
  /// Must come right before each replay. Nothing has changed if it runs out.
  void claim_memory();
  std::vector<Tensor> replay(const std::vector<Tensor>& inputs);
  PlanSummary summary() const;

  const std::vector<RecordedLaunch>& launches() const { return recording_.launches; }
  // These two need the memory to have been claimed.
  /// In addresses.
  Region placed(const BufferUse& use) const;
  /// See find_waits().
  std::vector<std::vector<std::size_t>> waits() const;

 private:
  std::vector<Lifetime> find_lifetimes() const;
  void poison_after_death(const std::vector<Lifetime>& lifetimes);
  void place(const std::vector<Lifetime>& lifetimes);

  char* address_of(const BufferUse& use) const;
  void run_launch(const RecordedLaunch& launch, StreamId stream) const;
  void queue_on_streams() const;
  void run();

  void copy_in(const Tensor& tensor, const Port& port) const;
  Tensor copy_out(const Port& port) const;

  struct Placement {
    std::shared_ptr<Arena> arena;  ///< Null if the step keeps nothing on this device.
    int64_t bytes = 0;
    char* start = nullptr;
  };

  Recording recording_;
  Ports inputs_;
  Ports outputs_;
  std::vector<int64_t> offsets_;         ///< For each buffer.
  std::array<Placement, 2> placements_;  ///< For each device.
  MemoryReport memory_;
  bool gpu_only_ = false;
  std::optional<gpu::Graph> graph_;
};

}  // namespace halftone::detail
