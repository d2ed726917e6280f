// The order of a recording's launches, and what waits for what once they are on several streams.
#pragma once

#include "core/launch/recorder.h"

namespace halftone::detail {

/// Moves each early launch up to right behind the last launch that it conflicts with, but not out of the latest
/// backward pass. Early collectives keep their order.
void hoist_early_launches(Recording& recording);

/// Has the first collective on each communicator carry the agenda of them all.
void merge_agendas(Recording& recording);

/// For each launch, the earlier ones on other streams than Main that it must wait for. Besides, every launch starts
/// after the earlier ones of Main and of its own stream. Launches conflict by their memory, as `region_of` places it,
/// and collectives and kernels that need all their blocks running always do.
std::vector<std::vector<std::size_t>> find_waits(const std::vector<RecordedLaunch>& launches,
                                                 const std::function<Region(const BufferUse&)>& region_of);

}  // namespace halftone::detail
