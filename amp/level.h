#pragma once

#include <halftone/amp/amp.h>

#include "core/cast_policy.h"

namespace halftone::detail {

/// Converts the model's parameters, and puts all its modules under `policy`, whose cast rules this fills in.
void apply_level(Module& model, Level level, const AmpOptions& options, CastPolicy policy);

/// Whether any op or weight is half.
bool uses_half(Level level, const AmpOptions& options);

}  // namespace halftone::detail
