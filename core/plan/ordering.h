// The order of a recording's launches, and the dependencies between the streams that they run on.
#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

/// Moves each launch that is marked early up to just after the last launch with which it has a data hazard, so that a
/// gradient bucket's all-reduce overlaps the rest of backward. It moves no further than the start of the latest
/// backward pass. Early collectives keep their order, which must be the same on all ranks.
void hoist_early_launches(Recording& recording);

/// Moves every second run of side launches that has arithmetic to the other side stream. Small weight gradients take as
/// long as the main launches between them, so that those would otherwise wait.
void alternate_side_streams(Recording& recording);

/// Ranks compare agendas to detect that they are running different collectives. This gives the first collective on each
/// communicator one agenda for the whole step, so that a replay compares once.
void merge_agendas(Recording& recording);

/// A launch also waits for those of another stream that are this far from the end of its queue. They have most likely
/// finished, and the limit bounds the search for hazards.
constexpr std::size_t kMostLaunchesInFlight = 128;

/// For each launch, the earlier launches on other streams whose events it must wait for. Main's are not listed: the
/// caller starts every launch after the earlier ones of Main and of its own stream. A launch waits for those with which
/// it has a data hazard, in the addresses that `region_of` gives. Collectives and kernels that need all their blocks
/// resident also wait for each other.
std::vector<std::vector<std::size_t>> find_waits(const std::vector<RecordedLaunch>& launches,
                                                 const std::function<Region(const BufferUse&)>& region_of);

}  // namespace halftone::detail
