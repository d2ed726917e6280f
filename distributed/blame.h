// Saying which rank holds up a job, from what the ranks have posted.
#pragma once

#include <vector>

#include "distributed/status_board.h"

namespace halftone::detail {

/// For each rank.
using Statuses = std::vector<std::optional<RankStatus>>;

/// Names a rank that has died or exited, or repeats why one has given up. Empty if there is none.
std::string blame_the_departed(const Statuses& now);

/// After a timeout. `earlier` was read long enough ago for every live rank to have beaten since.
std::string blame_the_stuck(const Statuses& earlier, const Statuses& now);

}  // namespace halftone::detail
