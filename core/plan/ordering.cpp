#include "core/plan/ordering.h"

#include <algorithm>
#include <array>
#include <map>

#include "core/comm/collective.h"

namespace halftone::detail {
namespace {

template <class Overlap>
bool conflict(const RecordedLaunch& a, const RecordedLaunch& b, const Overlap& overlap) {
  for (const BufferUse& first : a.uses) {
    for (const BufferUse& second : b.uses) {
      const bool both_read = first.access == Access::Read && second.access == Access::Read;
      if (!both_read && overlap(first, second)) return true;
    }
  }
  return false;
}

bool are_collectives(const RecordedLaunch& a, const RecordedLaunch& b) {
  return a.record.collective && b.record.collective;
}

bool must_run_apart(const RecordedLaunch& a, const RecordedLaunch& b) {
  const auto waits_on_device = [](const LaunchRecord& record) {
    return record.collective || record.needs_all_blocks_running;
  };
  return waits_on_device(a.record) && waits_on_device(b.record);
}

}  // namespace

void hoist_early_launches(Recording& recording) {
  const auto share_memory = [](const BufferUse& a, const BufferUse& b) {
    return a.buffer == b.buffer && a.region.overlaps(b.region);
  };
  std::vector<RecordedLaunch>& launches = recording.launches;
  for (auto moved = launches.begin(); moved != launches.end(); ++moved) {
    if (!moved->record.early) continue;
    auto place = moved;
    for (bool is_in_backward = false; place != launches.begin(); --place) {
      const RecordedLaunch& before = place[-1];
      const bool is_forward = !before.record.in_backward && !before.record.early;
      if ((is_in_backward && is_forward) || (before.record.early && are_collectives(before, *moved)) ||
          conflict(before, *moved, share_memory)) {
        break;
      }
      is_in_backward |= before.record.in_backward;
    }
    std::rotate(place, moved, moved + 1);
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
  const auto share_memory = [&](const BufferUse& a, const BufferUse& b) { return region_of(a).overlaps(region_of(b)); };
  std::vector<std::vector<std::size_t>> waits(launches.size());
  // [waiter][leader]: the leader's launches that the waiter has not waited for yet.
  std::array<std::array<std::vector<std::size_t>, kStreams>, kStreams> running;
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const RecordedLaunch& launch = launches[index];
    const auto stream = static_cast<std::size_t>(launch.record.stream);
    for (std::vector<std::size_t>& leader : running[stream]) {
      const auto latest = std::find_if(leader.rbegin(), leader.rend(), [&](std::size_t other) {
        return must_run_apart(launches[other], launch) || conflict(launches[other], launch, share_memory);
      });
      if (latest == leader.rend()) continue;
      const std::size_t awaited = *latest;
      waits[index].push_back(awaited);
      const auto awaited_stream = static_cast<std::size_t>(launches[awaited].record.stream);
      // Every stream follows Main, and so also what Main has waited for.
      for (std::size_t waiter = 0; waiter < kStreams; ++waiter) {
        if (waiter != stream && launch.record.stream != StreamId::Main) continue;
        std::erase_if(running[waiter][awaited_stream], [&](std::size_t other) { return other <= awaited; });
      }
    }
    if (launch.record.stream == StreamId::Main) continue;
    for (std::size_t waiter = 0; waiter < kStreams; ++waiter) {
      if (waiter != stream) running[waiter][stream].push_back(index);
    }
  }
  return waits;
}

}  // namespace halftone::detail
