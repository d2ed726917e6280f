#pragma once

#include <halftone/amp/numerics.h>
#include <halftone/core/module.h>

namespace halftone::detail {

/// Runs `steps` op by op, and reports on the ops and on these parameters. `applied` counts the updates so far.
NumericsReport observe_numerics(const std::vector<NamedTensor>& parameters, const std::function<void()>& steps,
                                const std::function<std::int64_t()>& applied);

}  // namespace halftone::detail
