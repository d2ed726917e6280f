#include "core/comm/schedule.h"

#include <algorithm>
#include <deque>
#include <map>

#include "core/comm/collective.h"

namespace halftone::detail {
namespace {

using Launches = std::vector<RecordedLaunch>;

bool is_collective(const RecordedLaunch& launch) { return launch.record.collective != nullptr; }
bool is_bucket(const RecordedLaunch& launch) { return is_collective(launch) && launch.record.early; }

void set_collective(RecordedLaunch& launch, Collective call) {
  launch.record.collective = std::make_shared<Collective>(std::move(call));
  launch.record.function = launch_function_of(launch.record.collective);
}

/// The buffers that some launches use. Regions are left out, since they depend on a rank's shapes.
class UsedBuffers {
 public:
  void add(const RecordedLaunch& launch) {
    for (const BufferUse& use : launch.uses) is_written_[use.buffer] |= use.access == Access::Write;
  }

  bool must_precede(const RecordedLaunch& launch) const {
    return std::ranges::any_of(launch.uses, [&](const BufferUse& use) {
      const auto known = is_written_.find(use.buffer);
      return known != is_written_.end() && (known->second || use.access == Access::Write);
    });
  }

 private:
  std::map<std::size_t, bool> is_written_;
};

bool are_siblings(const Collective& a, const Collective& b) {
  return a.siblings != 0 && a.siblings == b.siblings && a.ranks == b.ranks && a.exchange == b.exchange;
}

/// Merges the collective `first` into the next one, `second`, unless that depends on it. Returns where the latter is
/// then. The place of `first` is left as a launch without a function.
Launches::iterator merge_into_next(Launches::iterator first, Launches::iterator second) {
  UsedBuffers waiting;
  waiting.add(*first);
  std::vector<bool> waits;
  for (auto start = first + 1; start != second;) {
    // Launches that fusion would replace together stay together.
    const auto& description = start->record.description;
    const auto end = std::find_if(start + 1, second, [&](const RecordedLaunch& launch) {
      return description == nullptr || launch.record.description != description;
    });
    const bool depends = std::any_of(start, end, [&](const auto& launch) { return waiting.must_precede(launch); });
    for (; start != end; ++start) {
      if (depends) waiting.add(*start);
      waits.push_back(depends);
    }
  }
  // The tape, from which siblings are known, does not show a path through detach().
  if (waiting.must_precede(*second)) return second;

  RecordedLaunch merged = std::exchange(*first, {});
  Collective call = *merged.record.collective;
  const Collective& added = *second->record.collective;
  call.earlier_counts.push_back(call.last_count());
  call.count += added.count;
  call.text += ", with " + added.text;
  set_collective(merged, std::move(call));
  merged.uses.insert(merged.uses.end(), second->uses.begin(), second->uses.end());
  merged.record.bytes += second->record.bytes;

  Launches below;
  auto place = first + 1;
  for (auto each = first + 1; each != second; ++each) {
    if (waits[each - first - 1]) {
      below.push_back(std::move(*each));
    } else {
      std::iter_swap(place++, each);
    }
  }
  *place = std::move(merged);
  std::move(below.begin(), below.end(), place + 1);
  return place;
}

/// A bucket's reduction, in place, and how much of it has been placed.
struct DeferredBucket {
  RecordedLaunch launch;
  std::size_t last_norm;  ///< Among the norms' collectives, the last before the bucket is read.
  int64_t placed = 0;     ///< Elements.
  int pieces = 0;

  const Collective& call() const { return *launch.record.collective; }
  int64_t bytes_left() const { return (call().count - placed) * size_of(call().dtype); }

  /// About `bytes` of it, so that its pieces come out even.
  RecordedLaunch next_piece(int64_t bytes) {
    constexpr int64_t kAlignment = 64;
    const int64_t size = size_of(call().dtype);
    const int64_t left = call().count - placed;
    const int64_t parts = std::max<int64_t>(bytes_left() / bytes, 1);
    Collective part = call();
    part.count = std::min(ceil_div(left, parts * kAlignment) * kAlignment, left);
    if (part.count == call().count) {
      placed = part.count;
      return launch;
    }
    part.text = fmt::format("piece {}, of {} elements, of {}", ++pieces, part.count, part.text);
    RecordedLaunch piece = launch;
    const int64_t begin = launch.uses.front().region.begin + placed * size;
    piece.uses.front().region = {begin, begin + part.count * size};
    piece.record.bytes = part.count * size;
    placed += part.count;
    set_collective(piece, std::move(part));
    return piece;
  }
};

}  // namespace

void merge_sibling_collectives(Recording& recording) {
  Launches& launches = recording.launches;
  if (std::ranges::none_of(launches, is_bucket)) return;
  for (auto first = std::ranges::find_if(launches, is_collective); first != launches.end();) {
    const auto second = std::find_if(first + 1, launches.end(), is_collective);
    const bool may_merge =
        second != launches.end() && are_siblings(*first->record.collective, *second->record.collective);
    first = may_merge ? merge_into_next(first, second) : second;
  }
  std::erase_if(launches, [](const RecordedLaunch& launch) { return !launch.record.function; });
}

void interleave_buckets_with_norms(Recording& recording) {
  Launches& launches = recording.launches;
  if (std::ranges::none_of(launches, is_bucket)) return;
  const auto is_norm = [](const RecordedLaunch& launch) {
    return is_collective(launch) && launch.record.in_backward && !launch.record.early;
  };

  // From the end, counting the norms that follow. A bucket is deferred if a norm comes next. One that another bucket
  // follows is in a long stretch without norms, and is best started at once.
  std::map<std::size_t, std::size_t> last_norm_of;  // By the bucket's place. Norms are numbered from the end.
  std::map<std::size_t, int64_t> bytes_due;         // By that norm.
  std::vector<std::size_t> norms_after_next_use(recording.buffers.size());
  std::size_t norms = 0;
  bool is_norm_next = false;
  for (std::size_t index = launches.size(); index-- > 0;) {
    const RecordedLaunch& launch = launches[index];
    if (is_bucket(launch) && is_norm_next) {
      const std::size_t last_norm = norms_after_next_use[launch.uses.front().buffer];
      const int64_t bytes = launch.record.collective->count * size_of(launch.record.collective->dtype);
      if (last_norm < norms && bytes >= 2 * kSmallestPieceBytes) {
        last_norm_of[index] = last_norm;
        bytes_due[last_norm] += bytes;
      }
    }
    if (is_collective(launch)) is_norm_next = is_norm(launch);
    norms += is_norm(launch) ? 1 : 0;
    for (const BufferUse& use : launch.uses) norms_after_next_use[use.buffer] = norms;
  }

  Launches ordered;
  std::deque<DeferredBucket> deferred;
  for (std::size_t index = 0; index < launches.size(); ++index) {
    if (const auto last_norm = last_norm_of.find(index); last_norm != last_norm_of.end()) {
      deferred.push_back({std::move(launches[index]), last_norm->second});
      continue;
    }
    ordered.push_back(std::move(launches[index]));
    if (!is_norm(ordered.back())) continue;
    const std::size_t norm = --norms;
    for (DeferredBucket& bucket : deferred) {
      int64_t bytes = bucket.bytes_left();
      if (bucket.last_norm != norm) {
        if (&bucket != &deferred.front()) continue;
        // All that is due is spread evenly over the norms that are left, but no piece is more than half of a bucket.
        const auto turns = static_cast<int64_t>(norm - bucket.last_norm + 1);
        const int64_t half = bucket.call().count * size_of(bucket.call().dtype) / 2;
        bytes = std::clamp(bytes_due[bucket.last_norm] / turns, kSmallestPieceBytes, half);
      }
      ordered.push_back(bucket.next_piece(bytes));
      bytes_due[bucket.last_norm] -= ordered.back().record.bytes;
    }
    std::erase_if(deferred, [](const DeferredBucket& bucket) { return bucket.bytes_left() == 0; });
  }
  launches = std::move(ordered);
}

}  // namespace halftone::detail
