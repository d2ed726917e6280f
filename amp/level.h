#pragma once

#include <halftone/amp/amp.h>

#include "amp/models.h"
#include "core/module/cast_policy.h"

namespace halftone::detail {

/// Converts the model's parameters, and puts all its modules under `policy`, whose cast rules this fills in.
void apply_level(const Models& models, Level level, const AmpOptions& options, CastPolicy policy);

/// Makes a module that has a policy, and all below it, compute and store in FP32. False if it does so already.
bool keep_in_float(ModuleImpl& module);

/// Whether any op or weight is half.
bool uses_half(Level level, const AmpOptions& options);

}  // namespace halftone::detail
