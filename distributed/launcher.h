#pragma once

#include <halftone/core/dtype.h>

#include <functional>
#include <string>
#include <vector>

namespace halftone::detail {

constexpr int kMostLocalRanks = 256;

/// Runs `command` as so many ranks on this machine, and returns the first exit status that is not 0. The signals that
/// stop a run are passed on to the ranks. Soon after one fails the others are killed, and so are all if this process
/// is. `report` hears of a rank that has died.
int launch_ranks(int ranks, Device device, const std::vector<std::string>& command,
                 const std::function<void(const std::string&)>& report);

}  // namespace halftone::detail
