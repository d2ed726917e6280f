#pragma once

#include <halftone/core/capture.h>

namespace halftone::detail {

/// What to add to an error about memory. Nothing, if the step cannot be planned again.
std::string advice_on_memory(const std::vector<Tensor>& inputs, const PlanCache::Body& body);

}  // namespace halftone::detail
