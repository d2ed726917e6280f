// A recording whose buffers have their places, ready to replay.
#pragma once

#include <halftone/core/capture.h>

#include <array>
#include <map>
#include <mutex>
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
  std::uint8_t origins = 0;
};

/// Several threads may replay one at the same time, unless it writes something that outlives it.
class Plan {
 public:
  /// An empty entry stands for a tensor that is not copied: undefined, or an input that is used where it lies.
  using Ports = std::vector<std::optional<Port>>;

  /// What one replay has borrowed, for each device. Null where the step keeps nothing there.
  using Arenas = std::array<std::shared_ptr<const Arena>, 2>;

  Plan(Recording recording, Ports inputs, Ports outputs);

  /// Expired if any guard has, and otherwise Differs if any does.
  Guard check() const;
  /// The same for the Tensor variables that the step shares with the code around it. For a plan that has been run.
  Guard check_variables() const;
  /// Whether a variable has dropped a tensor that the step read, which makes check() fail too.
  bool reads_a_dropped_tensor() const { return recording_.handles.has_dropped_a_tensor(); }
  bool is_calibration() const { return recording_.is_calibration; }
  void run_preludes() const;
  /// Nothing has changed if it runs out of memory.
  Arenas reserve_memory() const;
  std::vector<Tensor> replay(const std::vector<Tensor>& inputs, const Arenas& arenas);
  PlanSummary summary() const;

  const std::vector<RecordedLaunch>& launches() const { return recording_.launches; }
  /// In addresses.
  Region placed(const BufferUse& use, const Arenas& arenas) const;
  /// See find_waits().
  std::vector<std::vector<std::size_t>> waits(const Arenas& arenas) const;

 private:
  std::vector<Lifetime> find_lifetimes() const;
  void poison_after_death(const std::vector<Lifetime>& lifetimes);
  void place(const std::vector<Lifetime>& lifetimes);

  char* address_of(const BufferUse& use, const Arenas& arenas) const;
  void run_launch(const RecordedLaunch& launch, StreamId stream, const Arenas& arenas) const;
  void queue_on_streams(const Arenas& arenas) const;
  gpu::Graph graph_for(const Arenas& arenas);
  void run(const Arenas& arenas);

  void copy_in(const Tensor& tensor, const Port& port, const Arenas& arenas) const;
  Tensor copy_out(const Port& port, const Arenas& arenas) const;

  struct Placement {
    std::shared_ptr<ArenaPool> pool;  ///< Null if the step keeps nothing on this device.
    int64_t bytes = 0;
  };
  struct PlacedGraph {
    const char* arena_start = nullptr;
    std::optional<gpu::Graph> graph;
  };

  Recording recording_;
  Ports inputs_;
  Ports outputs_;
  std::vector<int64_t> offsets_;         ///< For each buffer.
  std::array<Placement, 2> placements_;  ///< For each device.
  MemoryReport memory_;
  bool gpu_only_ = false;
  /// The step keeps tensors that a second replay could not give again: in a list, say, or with a tape that is still to
  /// be walked.
  bool is_single_use_ = false;
  std::vector<Claim::Item> claimed_;  ///< What outlives the step, sorted.

  /// A graph holds addresses: those in its arena, and that of its thread's fault slot.
  std::map<std::pair<const Context*, const Arena*>, PlacedGraph> graphs_;
  std::mutex graphs_mutex_;
};

}  // namespace halftone::detail
