// What this machine has, and what it can be expected to do.
#pragma once

#include "train/base/record.h"
#include "train/config/recipe.h"

namespace halftone::train {

/// The build, the GPU, its driver and libraries, and under "advice" what half precision will and will not gain.
Record describe_hardware();
/// What half precision will and will not gain. `capability` is 61 for compute capability 6.1.
std::vector<std::string> advice_for_card(int capability, double fp16_speed_up);

/// The roofline bound: the least time in which the GPU can move so many bytes or do so many FLOPs, given its nominal
/// bandwidth and the measured rate of a large GEMM.
double floor_seconds(std::int64_t bytes, double flops, const Execution& execution);

}  // namespace halftone::train
