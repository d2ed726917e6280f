// A small step moves up into the earliest recent bundle that comes after all that it depends on. Steps that repeat a
// pattern for each parameter then end as one bundle for each stage of the pattern.
#include <algorithm>

#include "core/fusion/steps.h"

namespace halftone::detail::fusion {
namespace {

/// A larger step fills the card, and hides its own launch.
constexpr int64_t kMostBundledPoints = 1 << 19;
/// How many launches a step may move past. Its results live that much longer.
constexpr std::size_t kFarthestBundle = 12;
/// Bounds the time to compile a bundle.
constexpr std::size_t kMostBundledSteps = 32;
/// CUDA's limit of 4 KB of parameters.
constexpr std::size_t kMostBundledArguments = 512;

}  // namespace

std::vector<std::vector<const Step*>> bundle_small_steps(const Steps& steps) {
  std::vector<std::vector<const Step*>> launches;
  std::vector<std::size_t> arguments;  // Of each launch.
  // For each buffer, how many launches there are up to the last that reads it, and the last that writes it.
  std::vector<std::size_t> read_by(steps.buffers.size());
  std::vector<std::size_t> written_by(steps.buffers.size());
  std::vector<std::vector<Region>> last_written(steps.buffers.size());  // By that last launch.
  for (const Step& step : steps.all) {
    const std::vector<BufferUse> uses = step.uses();
    std::size_t place = launches.size();
    std::size_t own_arguments = kMostBundledArguments;
    // In a segment, a bundle would have to be repeated whole.
    if (step.program && step.program->points() <= kMostBundledPoints && step.segment == 0 && !step.is_tuned()) {
      own_arguments =
          uses.size() + std::ranges::count(step.program->instructions, Opcode::Constant, &Instruction::opcode);
      place -= std::min(place, kFarthestBundle);
      for (const BufferUse& use : uses) {
        // It may share a launch with the buffer's last writers if it writes another part.
        const auto overlaps = [&](const Region& region) { return region.overlaps(use.region); };
        const bool may_share = use.access == Access::Write && written_by[use.buffer] > 0 &&
                               std::ranges::none_of(last_written[use.buffer], overlaps);
        place = std::max({place, written_by[use.buffer] - (may_share ? 1 : 0),
                          use.access == Access::Write ? read_by[use.buffer] : 0});
      }
    }
    while (place < launches.size() &&
           (launches[place].size() == kMostBundledSteps || arguments[place] + own_arguments > kMostBundledArguments ||
            !launches[place].front()->runs_like(step))) {
      ++place;
    }
    launches.resize(std::max(launches.size(), place + 1));
    arguments.resize(launches.size());
    launches[place].push_back(&step);
    arguments[place] += own_arguments;
    for (const BufferUse& use : uses) {
      std::size_t& last = (use.access == Access::Write ? written_by : read_by)[use.buffer];
      if (use.access == Access::Write && last <= place) last_written[use.buffer].clear();
      if (use.access == Access::Write) last_written[use.buffer].push_back(use.region);
      last = std::max(last, place + 1);
    }
  }
  return launches;
}

}  // namespace halftone::detail::fusion
