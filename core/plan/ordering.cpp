#include "core/plan/ordering.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "core/comm/collective.h"

namespace halftone::detail {
namespace {

/// Whether two kernels could deadlock side by side, each holding multiprocessors while it waits on the device.
bool must_run_apart(const LaunchRecord& a, const LaunchRecord& b) {
  return (a.collective || a.needs_all_blocks_running) && (b.collective || b.needs_all_blocks_running);
}

/// Whether there is a read-after-write, write-after-read or write-after-write hazard between two launches' uses.
bool have_hazard(const std::vector<BufferUse>& a, const std::vector<BufferUse>& b) {
  for (const BufferUse& first : a) {
    for (const BufferUse& second : b) {
      const bool both_read = first.access == Access::Read && second.access == Access::Read;
      if (!both_read && first.region.overlaps(second.region)) return true;
    }
  }
  return false;
}

}  // namespace

void hoist_early_launches(Recording& recording) {
  std::vector<RecordedLaunch>& launches = recording.launches;
  if (std::ranges::none_of(launches, [](const RecordedLaunch& launch) { return launch.record.early; })) return;

  // The new order is a list of groups. Group i + 1 has launch i, unless that is early, and then the early launches that
  // moved up behind it. A Gap is a group and an index in it, where a launch can be inserted.
  using Gap = std::pair<std::size_t, std::size_t>;
  std::vector<std::vector<std::size_t>> groups(launches.size() + 1);
  std::vector<Gap> behind(launches.size());
  using Users = std::vector<std::pair<std::size_t, Region>>;
  std::vector<Users> readers(recording.buffers.size());
  std::vector<Users> writers(recording.buffers.size());
  Gap behind_forward;
  Gap start_of_backward;
  std::optional<std::size_t> last_early_collective;

  for (std::size_t index = 0; index < launches.size(); ++index) {
    const auto& [record, uses] = launches[index];
    Gap gap{index + 1, 0};
    if (record.early) {
      gap = start_of_backward;
      const auto stay_behind = [&](const Users& users, const Region& region) {
        // Launches only move up, so those recorded before the gap's group are ahead of the gap.
        for (auto user = users.rbegin(); user != users.rend() && user->first + 1 >= gap.first; ++user) {
          if (user->second.overlaps(region)) gap = std::max(gap, behind[user->first]);
        }
      };
      for (const BufferUse& use : uses) {
        stay_behind(writers[use.buffer], use.region);
        if (use.access == Access::Write) stay_behind(readers[use.buffer], use.region);
      }
      if (record.collective && last_early_collective) gap = std::max(gap, behind[*last_early_collective]);
      if (record.collective) last_early_collective = index;
    } else if (record.in_backward) {
      start_of_backward = behind_forward;
    } else {
      behind_forward = {index + 1, 1};
    }
    std::vector<std::size_t>& group = groups[gap.first];
    group.insert(group.begin() + static_cast<std::ptrdiff_t>(gap.second), index);
    for (std::size_t at = gap.second; at < group.size(); ++at) behind[group[at]] = {gap.first, at + 1};
    for (const BufferUse& use : uses) {
      (use.access == Access::Write ? writers : readers)[use.buffer].emplace_back(index, use.region);
    }
  }

  std::vector<RecordedLaunch> ordered;
  for (const std::vector<std::size_t>& group : groups) {
    for (const std::size_t index : group) ordered.push_back(std::move(launches[index]));
  }
  launches = std::move(ordered);
}

void alternate_side_streams(Recording& recording) {
  const auto is_beside = [](const RecordedLaunch& launch) { return launch.record.stream == StreamId::Side; };
  const auto end = recording.launches.end();
  int turn = 0;
  for (auto first = std::find_if(recording.launches.begin(), end, is_beside); first != end;) {
    const std::span run(first, std::find_if_not(first, end, is_beside));
    if (std::ranges::any_of(run, [](const RecordedLaunch& launch) { return launch.record.flops > 0; }) &&
        turn++ % 2 == 1) {
      for (RecordedLaunch& launch : run) launch.record.stream = StreamId::OtherSide;
    }
    first = std::find_if(first + std::ssize(run), end, is_beside);
  }
}

void merge_agendas(Recording& recording) {
  struct Merged {
    Collective* first = nullptr;
    std::uint64_t hash = 0;
    int count = 0;
  };
  std::map<const Communicator*, Merged> agendas;
  Collective* last = nullptr;
  for (const RecordedLaunch& launch : recording.launches) {
    if (!launch.record.collective) continue;
    last = launch.record.collective.get();
    last->agenda.reset();
    last->is_last = false;
    Merged& merged = agendas[last->ranks];
    if (merged.count++ == 0) merged.first = last;
    merged.hash = agenda_of(last->text, merged.hash).hash;
  }
  if (last != nullptr) last->is_last = true;
  for (const auto& [ranks, merged] : agendas) {
    merged.first->agenda = {merged.hash, fmt::format("a captured step of {} collective(s), the first being {}",
                                                     merged.count, merged.first->text)};
  }
}

std::vector<std::vector<std::size_t>> find_waits(const std::vector<RecordedLaunch>& launches,
                                                 const std::function<Region(const BufferUse&)>& region_of) {
  struct Queued {
    std::size_t index;
    std::vector<BufferUse> uses;  ///< With the regions that `region_of` gives.
  };
  constexpr auto kMain = static_cast<std::size_t>(StreamId::Main);
  std::array<std::vector<Queued>, kStreams> queues;  // Main's stays empty, since every stream follows it anyway.
  // [waiter][other]: how many launches of the other stream the waiter has waited for.
  std::array<std::array<std::size_t, kStreams>, kStreams> awaited{};
  std::vector<std::vector<std::size_t>> waits(launches.size());
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const LaunchRecord& record = launches[index].record;
    const auto stream = static_cast<std::size_t>(record.stream);
    std::vector<BufferUse> uses = launches[index].uses;
    for (BufferUse& use : uses) use.region = region_of(use);
    for (std::size_t other = 0; other < kStreams; ++other) {
      if (other == stream) continue;
      // A stream runs in order, so it is enough to wait for its latest launch that conflicts.
      const std::vector<Queued>& queue = queues[other];
      const std::size_t done = std::max(awaited[stream][other], awaited[kMain][other]);
      for (std::size_t count = queue.size(); count > done; --count) {
        const Queued& earlier = queue[count - 1];
        if (queue.size() - count >= kMostLaunchesInFlight || must_run_apart(launches[earlier.index].record, record) ||
            have_hazard(earlier.uses, uses)) {
          waits[index].push_back(earlier.index);
          awaited[stream][other] = count;
          break;
        }
      }
    }
    if (stream != kMain) queues[stream].push_back({index, std::move(uses)});
  }
  return waits;
}

}  // namespace halftone::detail
