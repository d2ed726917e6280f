#include "core/plan/recompute.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace halftone::detail {
namespace {

constexpr std::size_t kNone = SIZE_MAX;

struct Policy {
  Repeat dearest;  ///< The dearest kind of launch that may be repeated.
  /// What the repeats may cost, in passes over the plan's memory. A step makes about ten. Measured so, and not against
  /// the step's own cost, every precision level recomputes the same tensors.
  double passes;
  double share_of_arithmetic;  ///< Or, if that is more, so much of the time that the step's products take.
  double least_bytes;          ///< Or, if that is more, so much traffic. A GiB takes an H100 about 0.4 ms.
  int64_t smallest_step;       ///< A step that holds less, with its weights and state, fits any card as it is.
};
constexpr Policy kFast{Repeat::Activation, 0.3, 0.05, 1.25 * 0x1p30, int64_t{1280} << 20};
constexpr Policy kLean{Repeat::Convolution, 2, 0, 0, 0};

/// Fixed, so that a model has the same plan on every machine.
constexpr double kFlopsPerByte = 200;

/// In bytes moved.
double cost_of(const LaunchRecord& record) {
  return std::max(static_cast<double>(record.bytes), record.flops / kFlopsPerByte);
}

/// A recording's launches with the repeats among them. Buffers that repeats write are numbered after the others.
struct Schedule {
  struct Step {
    std::size_t launch;
    std::vector<std::size_t> buffers;  ///< For each of the launch's uses.
    bool is_repeat;
  };
  std::vector<Step> steps;
  std::vector<std::size_t> originals;  ///< For each buffer, the one that it copies, or itself.
  std::vector<std::size_t> copies;     ///< For each original, its copy, if it has one.
  double added_cost = 0;
  int64_t peak_bytes = 0;
};

class Planner {
 public:
  Planner(const Recording& recording, const std::vector<bool>& pinned)
      : launches_(recording.launches), buffers_(recording.buffers), facts_(buffers_.size()), dropped_(buffers_.size()) {
    for (std::size_t index = 0; index < launches_.size(); ++index) note_uses(index);
    for (std::size_t index = 0; index < launches_.size(); ++index) {
      const auto is_pure = [&](const BufferUse& use) {
        return use.access == Access::Read ||
               (!buffers_[use.buffer].outside && !pinned[use.buffer] && facts_[use.buffer].writers.size() == 1);
      };
      const RecordedLaunch& launch = launches_[index];
      if (launch.record.in_backward || launch.record.collective) continue;
      if (!std::all_of(launch.uses.begin(), launch.uses.end(), is_pure)) continue;
      for (const BufferUse& use : launch.uses) {
        if (use.access == Access::Write) facts_[use.buffer].producer = index;
      }
    }
  }

  Schedule plan(const Policy& policy) {
    for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      const Facts& facts = facts_[buffer];
      dropped_[buffer] = facts.producer != kNone && buffers_[buffer].segment != 0 && !facts.leaves_segment;
    }
    Schedule best = simulate();
    int64_t held = best.peak_bytes;
    for (const Buffer& buffer : buffers_) held += buffer.outside ? buffer.bytes : 0;
    if (held < policy.smallest_step) return best;

    double arithmetic = 0;
    for (const RecordedLaunch& launch : launches_) arithmetic += launch.record.flops / kFlopsPerByte;
    const double budget = best.added_cost + std::max({policy.passes * static_cast<double>(best.peak_bytes),
                                                      policy.share_of_arithmetic * arithmetic, policy.least_bytes});
    for (const std::size_t buffer : candidates(policy)) {
      dropped_[buffer] = true;
      Schedule trial = simulate();
      dropped_[buffer] = trial.added_cost <= budget && best.peak_bytes - trial.peak_bytes > buffers_[buffer].bytes / 2;
      if (dropped_[buffer]) best = std::move(trial);
    }
    return best;
  }

 private:
  struct Facts {
    std::vector<std::size_t> writers;
    std::size_t producer = kNone;  ///< Its one writer, if running that again would disturb nothing.
    bool is_saved = false;
    bool leaves_segment = false;
  };

  void note_uses(std::size_t index) {
    const RecordedLaunch& launch = launches_[index];
    for (const BufferUse& use : launch.uses) {
      Facts& facts = facts_[use.buffer];
      if (use.access == Access::Write) {
        facts.writers.push_back(index);
      } else if (launch.record.in_backward) {
        facts.is_saved = true;
      } else {
        facts.leaves_segment |= std::none_of(launch.uses.begin(), launch.uses.end(), [&](const BufferUse& other) {
          return other.access == Access::Write && buffers_[other.buffer].segment == buffers_[use.buffer].segment;
        });
      }
    }
  }

  /// The saved buffers that may be dropped, those that free most for their cost first. What backward never reads is
  /// dropped at once: that is free unless a repeat needs it.
  std::vector<std::size_t> candidates(const Policy& policy) {
    std::vector<std::size_t> found;
    for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) {
      const Facts& facts = facts_[buffer];
      if (facts.producer == kNone || dropped_[buffer] || buffers_[buffer].segment != 0) continue;
      if (launches_[facts.producer].record.repeat > policy.dearest) continue;
      if (facts.is_saved) found.push_back(buffer);
      dropped_[buffer] = !facts.is_saved;
    }
    // Coarsely, so that among launches that are much alike the largest buffers go first.
    const auto merit = [&](std::size_t buffer) {
      const auto bytes = static_cast<double>(buffers_[buffer].bytes);
      return std::pair{std::round(16 * bytes / (1 + cost_of(launches_[facts_[buffer].producer].record))), bytes};
    };
    std::stable_sort(found.begin(), found.end(), [&](std::size_t a, std::size_t b) { return merit(a) > merit(b); });
    return found;
  }

  Schedule simulate() const {
    Schedule schedule;
    schedule.originals.resize(buffers_.size());
    std::iota(schedule.originals.begin(), schedule.originals.end(), 0);
    schedule.copies.assign(buffers_.size(), kNone);
    for (std::size_t index = 0; index < launches_.size(); ++index) {
      Schedule::Step step{index, {}, false};
      for (const BufferUse& use : launches_[index].uses) {
        step.buffers.push_back(launches_[index].record.in_backward ? obtain(schedule, use.buffer, index) : use.buffer);
      }
      schedule.steps.push_back(std::move(step));
    }
    schedule.peak_bytes = peak_of(schedule);
    return schedule;
  }

  /// The buffer that holds `buffer`'s value just before launch `now`, after any repeats that this takes.
  std::size_t obtain(Schedule& schedule, std::size_t buffer, std::size_t now) const {
    if (!dropped_[buffer]) return buffer;
    if (schedule.copies[buffer] != kNone) return schedule.copies[buffer];
    const std::size_t producer = facts_[buffer].producer;
    const RecordedLaunch& launch = launches_[producer];
    for (const BufferUse& use : launch.uses) {
      const auto& writers = facts_[use.buffer].writers;
      const auto next_writer = std::upper_bound(writers.begin(), writers.end(), producer);
      if (next_writer != writers.end() && *next_writer < now) return buffer;
    }
    Schedule::Step step{producer, {}, true};
    for (const BufferUse& use : launch.uses) {
      if (use.access == Access::Read) {
        // A launch may declare a buffer of its own for reading too.
        const bool is_own = facts_[use.buffer].producer == producer;
        step.buffers.push_back(is_own ? copy_of(schedule, use.buffer) : obtain(schedule, use.buffer, now));
      } else {
        step.buffers.push_back(copy_of(schedule, use.buffer));
      }
    }
    schedule.steps.push_back(std::move(step));
    schedule.added_cost += cost_of(launch.record);
    return schedule.copies[buffer];
  }

  static std::size_t copy_of(Schedule& schedule, std::size_t buffer) {
    if (schedule.copies[buffer] == kNone) {
      schedule.copies[buffer] = schedule.originals.size();
      schedule.originals.push_back(buffer);
    }
    return schedule.copies[buffer];
  }

  int64_t peak_of(const Schedule& schedule) const {
    std::vector<std::size_t> last(schedule.originals.size(), kNone);
    std::vector<int64_t> change(schedule.steps.size() + 1);
    const auto bytes_of = [&](std::size_t buffer) {
      const Buffer& original = buffers_[schedule.originals[buffer]];
      return original.outside ? 0 : original.bytes;
    };
    for (std::size_t index = 0; index < schedule.steps.size(); ++index) {
      for (const std::size_t buffer : schedule.steps[index].buffers) {
        if (std::exchange(last[buffer], index) == kNone) change[index] += bytes_of(buffer);
      }
    }
    for (std::size_t buffer = 0; buffer < last.size(); ++buffer) {
      if (last[buffer] != kNone) change[last[buffer] + 1] -= bytes_of(buffer);
    }
    std::partial_sum(change.begin(), change.end(), change.begin());
    return *std::max_element(change.begin(), change.end());
  }

  const std::vector<RecordedLaunch>& launches_;
  const std::vector<Buffer>& buffers_;
  std::vector<Facts> facts_;
  std::vector<bool> dropped_;
};

}  // namespace

void add_recomputation(Recording& recording, const std::vector<bool>& pinned, MemoryMode mode) {
  const Schedule schedule = Planner(recording, pinned).plan(mode == MemoryMode::Lean ? kLean : kFast);
  std::vector<RecordedLaunch> launches;
  for (const Schedule::Step& step : schedule.steps) {
    RecordedLaunch& launch = launches.emplace_back(recording.launches[step.launch]);
    if (step.is_repeat) launch.record.name += "_again";
    for (std::size_t use = 0; use < step.buffers.size(); ++use) launch.uses[use].buffer = step.buffers[use];
  }
  recording.launches = std::move(launches);
  for (std::size_t copy = recording.buffers.size(); copy < schedule.originals.size(); ++copy) {
    recording.buffers.push_back(Buffer(recording.buffers[schedule.originals[copy]]));
  }
}

}  // namespace halftone::detail
