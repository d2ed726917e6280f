#include "core/plan/recompute.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/plan/recompute_schedule.h"

namespace halftone::detail {
namespace {

constexpr std::size_t kNone = RecomputeSchedule::kNone;

/// A buffer is kept if recomputing it would take more repeats in a row than this. That bounds the time of a trial, and
/// costs a very deep network one kept activation for each such run. Checkpointed modules have no limit.
constexpr std::size_t kMostRepeatsInARow = 128;

/// What a memory mode may repeat. Its budget, in the units of cost_of(), is the largest of three allowances.
struct Policy {
  bool repeats_all;  ///< Otherwise only what is cheap for its size.
  /// In passes over the peak memory, of which a step makes about ten. Unlike a share of the step's own cost, this has
  /// every precision level recompute the same tensors.
  double passes;
  double share_of_arithmetic;  ///< Of the time that the step's FLOPs take.
  double least_bytes;          ///< A GiB of traffic takes an H100 about 0.4 ms.
  int64_t smallest_step;       ///< A step that holds less, with its weights and state, fits any card and is left alone.

  /// A last resort is tried after the others, and only within the allowance of `passes`.
  enum class Standing : std::uint8_t { Allowed, LastResort, Refused };

  /// `launch` makes the buffer of `bytes`.
  Standing standing_of(const LaunchRecord& launch, double bytes) const {
    // Any launch takes as long as this much traffic, which makes a small buffer dear.
    constexpr double kCostOfLaunch = 8e6;
    const double yield = bytes / (cost_of(launch) + kCostOfLaunch);
    // A convolution that writes much more than it reads, as a stem does, is cheaper than any activation. One that ends
    // a bottleneck block costs about as much as one if it has little arithmetic, and a strided max pool is dearer than
    // all of them.
    constexpr double kYieldOfCheapConvolution = 0.7;
    constexpr double kYieldOfFairConvolution = 0.36;
    constexpr double kYieldOfDearActivation = 0.2;
    switch (launch.repeat) {
      case Repeat::Activation:
        return repeats_all || yield > kYieldOfDearActivation ? Standing::Allowed : Standing::Refused;
      case Repeat::Convolution:
        if (repeats_all || yield > kYieldOfCheapConvolution) return Standing::Allowed;
        return yield > kYieldOfFairConvolution && launch.flops / kFlopsPerByte < bytes ? Standing::LastResort
                                                                                       : Standing::Refused;
      case Repeat::OnlyInSegment: return Standing::Refused;
    }
    fail("capture", "unknown kind of launch");
  }
};

Policy policy_of(MemoryMode mode, const Recording& recording) {
  if (mode == MemoryMode::Fast && std::ranges::any_of(recording.buffers, &Buffer::holds_fp8)) {
    // FP8 has no prologues, so it stores activations that FP16 does not, and even a small step repeats some.
    constexpr double kShareOfCost = 0.045;
    double cost = 0;
    for (const RecordedLaunch& launch : recording.launches) cost += cost_of(launch.record);
    return {false, 0.3, 0, kShareOfCost * cost, int64_t{640} << 20};
  }
  switch (mode) {
    case MemoryMode::Fast: return {false, 0.3, 0.05, 1.25 * 0x1p30, int64_t{1280} << 20};
    case MemoryMode::Lean: return {true, 2, 0, 0, 0};
  }
  fail("capture", "unknown memory mode");
}

/// Chooses the buffers to drop. A segment is one forward pass of a checkpointed module.
class DropChooser {
 public:
  DropChooser(const Recording& recording, const std::vector<bool>& pinned)
      : recording_(recording), facts_(recording.buffers.size()), producers_(facts_.size(), kNone) {
    for (const RecordedLaunch& launch : recording.launches) note_uses(launch);
    for (std::size_t index = 0; index < recording.launches.size(); ++index) {
      const RecordedLaunch& launch = recording.launches[index];
      // A launch can be repeated if all that it writes is a temporary that it creates, and that nothing else writes.
      const auto is_pure = [&](const BufferUse& use) {
        const Facts& facts = facts_[use.buffer];
        return use.access == Access::Read || (!recording.buffers[use.buffer].outside && !pinned[use.buffer] &&
                                              !facts.has_later_writer && facts.first_user == &launch);
      };
      if (launch.record.in_backward || launch.record.collective || !std::ranges::all_of(launch.uses, is_pure)) continue;
      for (const BufferUse& use : launch.uses) {
        if (use.access == Access::Write) producers_[use.buffer] = index;
      }
    }
  }

  /// Drops what stays inside a segment. Then, greedily, drops each candidate that lowers the peak by more than half its
  /// size and keeps the repeats within the budget.
  RecomputeSchedule choose(const Policy& policy) const {
    const std::vector<Buffer>& buffers = recording_.buffers;
    std::vector<bool> dropped(buffers.size());
    for (std::size_t buffer = 0; buffer < buffers.size(); ++buffer) {
      dropped[buffer] = producers_[buffer] != kNone && buffers[buffer].segment != 0 && !facts_[buffer].leaves_segment;
    }
    RecomputeSchedule required(recording_, producers_, dropped);
    int64_t peak = required.peak_bytes();
    int64_t held = peak;
    for (const Buffer& buffer : buffers) held += buffer.outside ? buffer.bytes : 0;
    if (held < policy.smallest_step) return required;

    double arithmetic = 0;
    for (const RecordedLaunch& launch : recording_.launches) arithmetic += launch.record.flops / kFlopsPerByte;
    const double passes = policy.passes * static_cast<double>(peak);
    const double allowance = std::max({passes, policy.share_of_arithmetic * arithmetic, policy.least_bytes});
    const auto standing = [&](std::size_t buffer) {
      return policy.standing_of(producer(buffer), static_cast<double>(buffers[buffer].bytes));
    };
    const auto is_allowed = [&](std::size_t buffer) { return standing(buffer) == Policy::Standing::Allowed; };
    std::vector<std::size_t> candidates;
    for (std::size_t buffer = 0; buffer < buffers.size(); ++buffer) {
      if (producers_[buffer] == kNone || buffers[buffer].segment != 0) continue;
      if (standing(buffer) == Policy::Standing::Refused) continue;
      if (facts_[buffer].is_saved) candidates.push_back(buffer);
      // Dropping what backward never reads costs nothing, unless a repeat needs it.
      dropped[buffer] = !facts_[buffer].is_saved && is_allowed(buffer);
    }
    std::stable_sort(candidates.begin(), candidates.end(),
                     [&](std::size_t a, std::size_t b) { return merit(a) > merit(b); });
    std::ranges::stable_partition(candidates, is_allowed);

    RecomputeSchedule trial(recording_, producers_, std::move(dropped));
    for (const std::size_t buffer : candidates) {
      if (!trial.drop(buffer, kMostRepeatsInARow)) continue;
      const double budget = required.added_cost() + (is_allowed(buffer) ? allowance : passes);
      if (trial.added_cost() <= budget && peak - trial.peak_bytes() > buffers[buffer].bytes / 2) {
        peak = trial.peak_bytes();
      } else {
        trial.undo_drop(buffer);
      }
    }
    if (peak == required.peak_bytes()) return required;
    // Made afresh, so that the numbers of the copies, which break ties in packing, do not depend on the trials.
    return {recording_, producers_, trial.dropped()};
  }

 private:
  struct Facts {
    const RecordedLaunch* first_user = nullptr;
    bool has_later_writer = false;  ///< Than its first user.
    bool is_saved = false;          ///< Backward reads it.
    bool leaves_segment = false;    ///< A forward launch outside the segment that made it reads it.
  };

  void note_uses(const RecordedLaunch& launch) {
    for (const BufferUse& use : launch.uses) {
      Facts& facts = facts_[use.buffer];
      const std::uint64_t segment = recording_.buffers[use.buffer].segment;
      if (facts.first_user == nullptr) facts.first_user = &launch;
      if (use.access == Access::Write) {
        facts.has_later_writer |= facts.first_user != &launch;
      } else if (launch.record.in_backward) {
        facts.is_saved = true;
      } else if (segment != 0) {
        facts.leaves_segment |= std::ranges::none_of(launch.uses, [&](const BufferUse& other) {
          return other.access == Access::Write && recording_.buffers[other.buffer].segment == segment;
        });
      }
    }
  }

  const LaunchRecord& producer(std::size_t buffer) const { return recording_.launches[producers_[buffer]].record; }

  /// Bytes freed for the cost, rounded so that among similar launches the largest buffers go first.
  std::pair<double, double> merit(std::size_t buffer) const {
    const auto bytes = static_cast<double>(recording_.buffers[buffer].bytes);
    return {std::round(16 * bytes / (1 + cost_of(producer(buffer)))), bytes};
  }

  const Recording& recording_;
  std::vector<Facts> facts_;
  std::vector<std::size_t> producers_;
};

}  // namespace

void add_recomputation(Recording& recording, const std::vector<bool>& pinned, MemoryMode mode) {
  DropChooser(recording, pinned).choose(policy_of(mode, recording)).apply(recording);
}

}  // namespace halftone::detail
