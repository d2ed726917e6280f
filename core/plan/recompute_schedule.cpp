#include "core/plan/recompute_schedule.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace halftone::detail {

double cost_of(const LaunchRecord& record) {
  return std::max(static_cast<double>(record.bytes), record.flops / kFlopsPerByte);
}

RecomputeSchedule::RecomputeSchedule(const Recording& recording, const std::vector<std::size_t>& producers,
                                     std::vector<bool> dropped)
    : launches_(recording.launches),
      buffers_(recording.buffers),
      producers_(producers),
      dropped_(std::move(dropped)),
      overwritten_at_(launches_.size(), kNone),
      tracked_(buffers_.size()),
      places_(2 * launches_.size()),
      growths_(places_.size()),
      tree_(2 * std::bit_ceil(launches_.size())) {
  std::vector<std::size_t> next_writer(buffers_.size(), kNone);
  for (std::size_t index = launches_.size(); index-- > 0;) {
    places_[index] = {index, kNone, index};
    places_[launches_.size() + index].step = launches_.size() + index;
    const bool in_backward = launches_[index].record.in_backward;
    for (const BufferUse& use : launches_[index].uses) {
      overwritten_at_[index] = std::min(overwritten_at_[index], next_writer[use.buffer]);
      Tracked& tracked = tracked_[use.buffer];
      tracked.first_use = index;
      if (in_backward) tracked.first_backward_use = index;
      std::size_t& last = in_backward ? tracked.last_backward_use : tracked.last_forward_use;
      last = std::max(last, index);
    }
    for (const BufferUse& use : launches_[index].uses) {
      if (use.access == Access::Write) next_writer[use.buffer] = index;
    }
  }
  for (std::size_t buffer = 0; buffer < buffers_.size(); ++buffer) update_live_ranges(buffer);
  for (std::size_t index = 0; index < launches_.size(); ++index) {
    if (launches_[index].record.in_backward) fill_slot(index, kNone);
  }
}

bool RecomputeSchedule::drop(std::size_t buffer, std::size_t most_repeats) {
  dropped_[buffer] = true;
  moved_from_.clear();
  update_live_ranges(buffer);
  // Only the slot that first needs the buffer gains repeats: new ones, and some that later slots had.
  const Tracked& tracked = tracked_[buffer];
  const std::size_t first_repeat = tracked.repeated_readers.empty() ? kNone : tracked.repeated_readers.begin()->slot;
  if (fill_slot(std::min(tracked.first_backward_use, first_repeat), most_repeats)) return true;
  undo_drop(buffer);
  return false;
}

void RecomputeSchedule::undo_drop(std::size_t buffer) {
  for (; !moved_from_.empty(); moved_from_.pop_back()) move_repeat(moved_from_.back());
  dropped_[buffer] = false;
  update_live_ranges(buffer);
}

/// Puts before launch `slot` the repeats that it needs and that no earlier slot has, in depth-first post-order. The
/// stack is explicit because a checkpointed module can be a chain of any length.
bool RecomputeSchedule::fill_slot(std::size_t slot, std::size_t most_repeats) {
  const std::size_t first_rank = next_rank_;
  std::vector<std::pair<std::size_t, std::size_t>> stack{{slot, 0}};  // A launch, and its next use to look at.
  while (!stack.empty()) {
    if (next_rank_ - first_rank + stack.size() - 1 > most_repeats) return false;
    const std::size_t launch = stack.back().first;
    const std::size_t use = stack.back().second++;
    if (use == launches_[launch].uses.size()) {
      stack.pop_back();
      if (launch == slot) continue;
      moved_from_.push_back(places_[launches_.size() + launch]);
      move_repeat({slot, next_rank_++, launches_.size() + launch});
      continue;
    }
    const std::size_t buffer = launches_[launch].uses[use].buffer;
    const std::size_t producer = producers_[buffer];
    if (producer == launch) {
      copied_.push_back(buffer);
    } else if (dropped_[buffer] && overwritten_at_[producer] >= slot) {
      const Place& place = places_[launches_.size() + producer];
      if (place.slot > slot || (place.slot == slot && place.rank < first_rank)) stack.emplace_back(producer, 0);
    }
  }
  return true;
}

/// Adds or moves a repeat, or removes it if `to` has no slot.
void RecomputeSchedule::move_repeat(Place to) {
  const Place from = std::exchange(places_[to.step], to);
  const std::size_t launch = to.step - launches_.size();
  const auto move_in = [&](std::set<Place>& places) {
    places.erase(from);
    if (to.slot != kNone) places.insert(to);
  };
  move_in(repeats_);
  stale_slots_.insert(stale_slots_.end(), {from.slot, to.slot});
  added_cost_ += cost_of(launches_[launch].record) * ((to.slot != kNone) - (from.slot != kNone));
  for (const BufferUse& use : launches_[launch].uses) {
    if (buffers_[use.buffer].outside) continue;
    if (producers_[use.buffer] != launch) move_in(tracked_[use.buffer].repeated_readers);
    update_live_ranges(use.buffer);
  }
}

void RecomputeSchedule::update_live_ranges(std::size_t buffer) {
  Tracked& tracked = tracked_[buffer];
  if (buffers_[buffer].outside || tracked.first_use == kNone) return;
  const auto count = [&](const LiveRange& range, int64_t bytes) {
    const auto [first, last] = range;
    if (first == kNone) return;
    growths_[first].peak += bytes;
    growths_[first].net += bytes;
    growths_[last].net -= bytes;
    stale_slots_.insert(stale_slots_.end(), {places_[first].slot, places_[last].slot});
  };
  const auto update = [&](LiveRange& range, const LiveRange& now) {
    if (range == now) return;
    count(std::exchange(range, now), -buffers_[buffer].bytes);
    count(now, buffers_[buffer].bytes);
  };

  // Backward launches and repeats all read the copy, or all read the original.
  Place last_read = places_[tracked.last_backward_use];
  if (!tracked.repeated_readers.empty()) last_read = std::max(last_read, *tracked.repeated_readers.rbegin());
  const auto end_of = [&](std::size_t step, bool is_read) {
    return is_read ? std::max(places_[step], last_read).step : step;
  };
  update(tracked.original, {tracked.first_use, end_of(tracked.last_forward_use, !reads_copy(buffer))});
  const std::size_t producer = producers_[buffer];
  const std::size_t repeat = producer != kNone && is_repeated(producer) ? launches_.size() + producer : kNone;
  update(tracked.copy, {repeat, end_of(repeat, reads_copy(buffer))});
}

int64_t RecomputeSchedule::peak_bytes() {
  std::ranges::sort(stale_slots_);
  stale_slots_.erase(std::unique(stale_slots_.begin(), stale_slots_.end()), stale_slots_.end());
  for (const std::size_t slot : std::exchange(stale_slots_, {})) {
    if (slot == kNone) continue;
    Growth growth;
    for (auto repeat = repeats_.lower_bound({slot, 0}); repeat != repeats_.end() && repeat->slot == slot; ++repeat) {
      growth = growth.then(growths_[repeat->step]);
    }
    std::size_t node = tree_.size() / 2 + slot;
    tree_[node] = growth.then(growths_[slot]);
    while ((node /= 2) > 0) tree_[node] = tree_[2 * node].then(tree_[2 * node + 1]);
  }
  return tree_[1].peak;
}

void RecomputeSchedule::apply(Recording& recording) const {
  if (repeats_.empty()) return;
  std::vector<std::size_t> copies(buffers_.size(), kNone);
  for (const std::size_t buffer : copied_) {
    if (copies[buffer] != kNone || !is_repeated(producers_[buffer])) continue;
    copies[buffer] = recording.buffers.size();
    recording.buffers.push_back(Buffer(recording.buffers[buffer]));
  }
  const auto use_copies = [&](RecordedLaunch& launch, std::size_t index) {
    for (BufferUse& use : launch.uses) {
      if (producers_[use.buffer] == index || reads_copy(use.buffer)) use.buffer = copies[use.buffer];
    }
  };
  // From the end, so that a launch is moved only after its repeat has been copied from it.
  std::vector<RecordedLaunch> launches(launches_.size() + repeats_.size());
  auto target = launches.rbegin();
  auto repeat = repeats_.rbegin();
  for (std::size_t slot = launches_.size(); slot-- > 0;) {
    RecordedLaunch& recorded = *target++ = std::move(recording.launches[slot]);
    if (recorded.record.in_backward) use_copies(recorded, slot);
    for (; repeat != repeats_.rend() && repeat->slot == slot; ++repeat) {
      const std::size_t index = repeat->step - launches_.size();
      RecordedLaunch& again = *target++ = recording.launches[index];
      again.record.name += "_again";
      use_copies(again, index);
    }
  }
  recording.launches = std::move(launches);
}

}  // namespace halftone::detail
