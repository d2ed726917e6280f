// The planner's passes on seeded random inputs, against simple quadratic versions of them.
#include <random>

#include "core/comm/collective.h"
#include "core/plan/ordering.h"
#include "core/plan/packing.h"
#include "core/plan/recompute_schedule.h"
#include "tests/support/compare.h"

namespace halftone::detail {
namespace {

/// The lowest offset for each block in turn, in order of falling `priority`.
Packing naive_first_fit(const std::vector<Lifetime>& blocks, const std::function<int64_t(const Lifetime&)>& priority) {
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return priority(blocks[i]); });
  Packing packing{std::vector<int64_t>(blocks.size())};
  std::multimap<int64_t, Lifetime> placed;
  for (const std::size_t index : order) {
    const Lifetime& block = blocks[index];
    int64_t& offset = packing.offsets[index];
    for (const auto& [start, other] : placed) {
      if (other.last < block.first || block.last < other.first || offset + block.bytes <= start) continue;
      offset = std::max(offset, start + ceil_div(other.bytes, kStorageAlignment) * kStorageAlignment);
    }
    placed.emplace(offset, block);
    packing.bytes = std::max(packing.bytes, ceil_div(offset + block.bytes, kStorageAlignment) * kStorageAlignment);
  }
  return packing;
}

/// Launch i writes buffer i, and reads or overwrites parts of earlier ones. Forward and backward alternate.
Recording random_recording(std::mt19937& random) {
  Recording recording;
  for (std::size_t index = 0; index < 80; ++index) {
    recording.buffers.push_back({nullptr, Device::CPU, static_cast<int64_t>(1 + random() % 1000)});
    auto& [record, uses] = recording.launches.emplace_back();
    record.name = std::to_string(index);
    record.bytes = static_cast<int64_t>(random() % 1000);
    record.in_backward = index % 40 >= 20;
    uses.push_back({index, {0, 4}, Access::Write});
    while (index > 0 && random() % 4 != 0) {
      const auto begin = static_cast<int64_t>(random() % 3);
      uses.push_back({random() % index, {begin, begin + 2}, random() % 16 == 0 ? Access::Write : Access::Read});
    }
  }
  return recording;
}

bool must_stay_ordered(const RecordedLaunch& a, const RecordedLaunch& b) {
  bool found = a.record.collective && b.record.collective;
  for (const BufferUse& x : a.uses) {
    for (const BufferUse& y : b.uses) {
      found |= x.buffer == y.buffer && x.region.overlaps(y.region) &&
               (x.access == Access::Write || y.access == Access::Write);
    }
  }
  return found;
}

std::vector<std::string> launch_names(const Recording& recording) {
  std::vector<std::string> names;
  for (const RecordedLaunch& launch : recording.launches) names.push_back(launch.record.name);
  return names;
}

}  // namespace

TEST_CASE("Packing finds the offsets of a plain first fit", "[core][host]") {
  std::mt19937 random(7);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<Lifetime> blocks(trial);
    for (Lifetime& block : blocks) {
      block.bytes = static_cast<int64_t>(1 + random() % (trial % 2 == 0 ? 1000 : 100000));
      block.first = static_cast<int64_t>(random() % 50) - 1;
      block.last = block.first + static_cast<int64_t>(random() % 20);
    }
    std::map<int64_t, int64_t> live;
    for (const Lifetime& block : blocks) {
      for (int64_t launch = block.first; launch <= block.last; ++launch) live[launch] += block.bytes;
    }
    const auto peak_first = [&](const Lifetime& block) {
      const int64_t peak = std::ranges::max_element(live, {}, [](const auto& each) { return each.second; })->first;
      return block.first <= peak && peak <= block.last ? 1'000'000 + block.last : block.bytes;
    };
    const Packing expected =
        std::ranges::min({naive_first_fit(blocks, &Lifetime::bytes),
                          naive_first_fit(blocks, [](const Lifetime& block) { return block.last - block.first; }),
                          naive_first_fit(blocks, peak_first)},
                         {}, &Packing::bytes);
    REQUIRE(pack(blocks).offsets == expected.offsets);
    REQUIRE(pack(blocks).bytes == expected.bytes);
  }
}

TEST_CASE("Past its budget of steps, packing still keeps live blocks apart and wastes little", "[core][host]") {
  // A loop's outputs and saved activations alternate in memory, and backward is a chain of temporaries.
  constexpr int64_t kSteps = 3000;
  std::vector<Lifetime> blocks;
  for (int64_t step = 0; step < kSteps; ++step) {
    const int64_t backward = 2 * kSteps - step;
    blocks.insert(blocks.end(), {{512, step, backward}, {512, step, 2 * kSteps}, {256, backward - 1, backward}});
  }
  const Packing packing = pack(blocks);
  REQUIRE(packing.bytes <= (kSteps + 2) * 1024);
  std::multimap<int64_t, const Lifetime*> by_offset;
  for (std::size_t i = 0; i < blocks.size(); ++i) by_offset.emplace(packing.offsets[i], &blocks[i]);
  int overlaps = 0;
  for (auto a = by_offset.begin(); a != by_offset.end(); ++a) {
    for (auto b = std::next(a); b != by_offset.end() && b->first < a->first + a->second->bytes; ++b) {
      overlaps += a->second->first <= b->second->last && b->second->first <= a->second->last;
    }
  }
  REQUIRE(overlaps == 0);
}

TEST_CASE("Early launches end where moving them up one place at a time leaves them", "[core][host]") {
  std::mt19937 random(8);
  for (int trial = 0; trial < 50; ++trial) {
    Recording recording = random_recording(random);
    for (auto& [record, uses] : recording.launches) {
      record.early = random() % 2 == 0;
      record.in_backward &= !record.early;
      if (record.early && random() % 4 == 0) record.collective = std::make_shared<Collective>();
    }
    Recording expected = recording;
    auto& launches = expected.launches;
    for (std::size_t index = 0; index < launches.size(); ++index) {
      bool passed_backward = false;
      for (std::size_t at = index; at > 0 && launches[at].record.early; --at) {
        const LaunchRecord& before = launches[at - 1].record;
        if (passed_backward && !before.in_backward && !before.early) break;
        if (must_stay_ordered(launches[at - 1], launches[at])) break;
        passed_backward |= before.in_backward;
        std::swap(launches[at - 1], launches[at]);
      }
    }
    hoist_early_launches(recording);
    REQUIRE(launch_names(recording) == launch_names(expected));
  }
}

TEST_CASE("A stream waits for a hazard, and for what is too far back to check", "[core][host]") {
  std::vector<RecordedLaunch> launches(kMostLaunchesInFlight + 5);
  for (RecordedLaunch& launch : launches) launch.record.stream = StreamId::Side;
  launches[9].uses = {{0, {0, 4}, Access::Read}};
  launches.push_back({{}, {{0, {0, 4}, Access::Read}}});
  launches.insert(launches.end(), 2, {{}, {{0, {2, 3}, Access::Write}}});
  const auto waits = find_waits(launches, [](const BufferUse& use) { return use.region; });
  REQUIRE(std::vector(waits.end() - 3, waits.end()) == std::vector<std::vector<std::size_t>>{{4}, {9}, {}});
}

TEST_CASE("Runs of side launches with arithmetic take turns at the two side streams", "[core][host]") {
  using enum StreamId;
  const std::vector<std::pair<StreamId, double>> given{{Side, 1}, {Main, 1}, {Side, 0}, {Main, 0},   {Side, 0},
                                                       {Side, 1}, {Main, 0}, {Side, 1}, {Network, 0}};
  Recording recording;
  for (const auto& [stream, flops] : given) {
    LaunchRecord& record = recording.launches.emplace_back().record;
    record.stream = stream;
    record.flops = flops;
  }
  alternate_side_streams(recording);
  std::vector<StreamId> streams;
  streams.reserve(given.size());
  for (const RecordedLaunch& launch : recording.launches) streams.push_back(launch.record.stream);
  REQUIRE(streams == std::vector{Side, Main, Side, Main, OtherSide, OtherSide, Main, Side, Network});
}

TEST_CASE("Dropping buffers one by one gives the schedule and peak of dropping them at once", "[core][host]") {
  std::mt19937 random(9);
  for (int trial = 0; trial < 20; ++trial) {
    const Recording recording = random_recording(random);
    const std::size_t count = recording.buffers.size();
    std::vector<std::size_t> producers(count, RecomputeSchedule::kNone);
    std::vector<bool> unsaved(count);
    for (std::size_t index = 0; index < count; ++index) {
      const auto& [record, uses] = recording.launches[index];
      unsaved[index] = !record.in_backward && std::ranges::count(uses, Access::Write, &BufferUse::access) == 1;
      if (unsaved[index]) producers[index] = index;
      for (const BufferUse& use : std::span(uses).subspan(1)) {
        if (use.access == Access::Write) producers[use.buffer] = RecomputeSchedule::kNone;
        if (use.access == Access::Write || record.in_backward) unsaved[use.buffer] = false;
      }
    }
    RecomputeSchedule schedule(recording, producers, unsaved);
    for (int drop = 0; drop < 50; ++drop) {
      const std::size_t buffer = random() % count;
      if (producers[buffer] == RecomputeSchedule::kNone || schedule.dropped()[buffer]) continue;
      if (schedule.drop(buffer, 4) && schedule.peak_bytes() % 3 == 0) schedule.undo_drop(buffer);
      Recording found = recording;
      Recording expected = recording;
      const RecomputeSchedule at_once(recording, producers, schedule.dropped());
      schedule.apply(found);
      at_once.apply(expected);
      REQUIRE(launch_names(found) == launch_names(expected));
      REQUIRE(schedule.added_cost() == at_once.added_cost());

      std::vector<int64_t> live(found.launches.size());
      std::map<std::size_t, std::size_t> counted_until;
      for (std::size_t index = 0; index < live.size(); ++index) {
        for (const BufferUse& use : found.launches[index].uses) {
          std::size_t& time = counted_until.try_emplace(use.buffer, index).first->second;
          for (; time <= index; ++time) live[time] += found.buffers[use.buffer].bytes;
        }
      }
      REQUIRE(schedule.peak_bytes() == std::ranges::max(live));
    }
  }
}

}  // namespace halftone::detail
