#pragma once

#include "core/base/placement.h"

namespace halftone::detail {

/// "HOST:PORT" where rank 0 will wait for the others, as the launcher's environment gives it. Empty if it does not.
std::string rendezvous_address(const Placement& placement);

}  // namespace halftone::detail
