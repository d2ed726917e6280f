// Where a recording's repeated launches go, and the peak memory that results, for a given set of dropped buffers.
#pragma once

#include <array>
#include <set>

#include "core/launch/recorder.h"

namespace halftone::detail {

/// A dropped buffer is freed after its last use outside backward. Its producer is repeated, into a copy, just before
/// the first backward launch that needs it, and after the repeats of the dropped buffers that the producer reads. No
/// launch is repeated twice. If an input has been overwritten by then, the buffer is kept after all.
///
/// Dropping one more buffer takes time in proportion to the repeats that move, not to the length of the recording.
class RecomputeSchedule {
 public:
  static constexpr std::size_t kNone = SIZE_MAX;

  /// `producers` has, for each buffer, the repeatable launch that alone writes it, or kNone. A dropped buffer has one.
  RecomputeSchedule(const Recording& recording, const std::vector<std::size_t>& producers, std::vector<bool> dropped);

  /// Drops a buffer that backward reads. Returns false, with nothing changed, if that would put more than
  /// `most_repeats` in a row.
  bool drop(std::size_t buffer, std::size_t most_repeats);
  /// Takes back the latest drop(), which must have been of `buffer`.
  void undo_drop(std::size_t buffer);

  const std::vector<bool>& dropped() const { return dropped_; }
  /// The sum of cost_of() over the repeats.
  double added_cost() const { return added_cost_; }
  /// The most bytes that are live in the arena at once.
  int64_t peak_bytes();

  /// Inserts the repeats into the recording that this was made from, or a copy of it, and appends their copies to its
  /// buffers.
  void apply(Recording& recording) const;

 private:
  /// A step is a recorded launch or a repeat. Places sort in the order that the steps run.
  struct Place {
    std::size_t slot = kNone;  ///< The recorded launch that it is, or that it runs just before.
    std::size_t rank = kNone;  ///< Orders the repeats of one slot. The recorded launch comes last, with kNone.
    std::size_t step = kNone;  ///< A launch's index, plus the number of launches for its repeat.
    bool operator==(const Place&) const = default;
    bool operator<(const Place& other) const { return std::pair{slot, rank} < std::pair{other.slot, other.rank}; }
  };
  /// The steps that first and last use some memory.
  using LiveRange = std::array<std::size_t, 2>;
  struct Tracked {
    std::size_t first_use = kNone;
    std::size_t last_forward_use = 0;
    std::size_t first_backward_use = kNone;
    std::size_t last_backward_use = 0;
    std::set<Place> repeated_readers;
    LiveRange original{kNone, kNone};
    LiveRange copy{kNone, kNone};
  };
  /// How a run of steps changes the live bytes: by its end, and at its highest.
  struct Growth {
    int64_t net = 0;
    int64_t peak = 0;
    Growth then(const Growth& next) const { return {net + next.net, std::max(peak, net + next.peak)}; }
  };

  bool is_repeated(std::size_t launch) const { return places_[launches_.size() + launch].slot != kNone; }
  bool reads_copy(std::size_t buffer) const { return dropped_[buffer] && is_repeated(producers_[buffer]); }
  bool fill_slot(std::size_t slot, std::size_t most_repeats);
  void move_repeat(Place to);
  void update_live_ranges(std::size_t buffer);

  const std::vector<RecordedLaunch>& launches_;
  const std::vector<Buffer>& buffers_;
  const std::vector<std::size_t>& producers_;
  std::vector<bool> dropped_;
  std::vector<std::size_t> overwritten_at_;  ///< For each launch, the next one that writes any of its buffers.
  std::vector<Tracked> tracked_;             ///< For each buffer.
  std::vector<Place> places_;                ///< For each step.
  std::vector<Growth> growths_;              ///< For each step.
  std::set<Place> repeats_;
  std::vector<std::size_t> copied_;  ///< The buffers that repeats write, as fill_slot() meets them.
  std::vector<Place> moved_from_;    ///< The undo log of the latest drop().
  std::size_t next_rank_ = 0;
  double added_cost_ = 0;
  std::vector<Growth> tree_;              ///< A segment tree over the slots. Its root, node 1, has the peak.
  std::vector<std::size_t> stale_slots_;  ///< Those that changed since the tree was last updated.
};

/// A launch's time, as the bytes of memory traffic that take as long.
double cost_of(const LaunchRecord& record);
/// Roughly a GPU's ratio of arithmetic to bandwidth. Fixed, so that a model has the same plan on every machine.
constexpr double kFlopsPerByte = 200;

}  // namespace halftone::detail
