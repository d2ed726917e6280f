// A recording as the fusion passes see it, and those passes in the order that they run.
#pragma once

#include "core/fusion/cuda_source.h"
#include "core/launch/recorder.h"

namespace halftone::detail::fusion {

/// One launch of the fused recording, or a run of launches that is still as it was recorded.
struct Step {
  /// The recorded launches that do the same. Empty once only a generated kernel can.
  std::span<const RecordedLaunch> recorded;
  /// Gives the layer, the stream and the like.
  const LaunchRecord* like = nullptr;
  std::vector<std::string_view> names;
  /// Null for an opaque launch, which stays as it is, and for a step that has been removed.
  std::unique_ptr<Program> program;
  /// Set once the program stores partial results, whose layout depends on it. The program must not change afterwards.
  std::optional<Schedule> fixed_schedule;
  std::uint64_t segment = 0;  ///< Of what it writes. See Storage::segment().

  bool is_open() const { return program && !fixed_schedule; }
  bool is_tuned() const { return program && !recorded.empty() && like->description->precompiled == Precompiled::Tuned; }
  bool is_removed() const { return !program && recorded.empty(); }
  std::vector<BufferUse> uses() const;
  /// Whether they could be parts of one launch, as far as their streams and the recomputation of segments go.
  bool runs_like(const Step& other) const;
  void add_names(const Step& other);
};

struct Steps {
  std::vector<Step> all;
  std::vector<Buffer>& buffers;
  /// For each buffer, whether it is read after the step: it is outside the arena, or an input or an output.
  std::vector<bool> is_kept;

  /// `pinned` marks the recording's inputs and outputs.
  Steps(Recording& recording, const std::vector<bool>& pinned);
  std::size_t add_temporary(Device device, int64_t bytes, std::uint64_t segment);
};

/// Keeps a kernel's registers and compile time, and the time of the passes, in bounds.
constexpr std::size_t kLongestProgram = 256;

/// Merges steps that pass values to each other or read the same operands, wherever they can be moved together.
void merge_neighbours(Steps& steps);

/// Reshapes a step that takes a value whole where its neighbours take it in equal parts, so that they can merge.
void unroll_over_parts(Steps& steps);

/// Has the steps that load a cheap value compute it instead, if that moves fewer bytes and keeps no more memory. That
/// is also how backward comes to recompute what forward would have saved for it.
void inline_cheap_values(Steps& steps);

/// Removes the stores that nothing reads, and the steps that are left without any.
void remove_dead_stores(Steps& steps);

/// Fixes the schedule of each step that needs a second launch to finish a reduction, and adds those launches. False if
/// there was none.
bool add_finishers(Steps& steps);

/// The steps of each launch, in order. Small independent steps share one, as an optimizer's over many parameters do.
std::vector<std::vector<const Step*>> bundle_small_steps(const Steps& steps);

}  // namespace halftone::detail::fusion
