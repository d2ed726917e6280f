// What this machine has, and what it can be expected to do.
#pragma once

#include "train/base/record.h"

namespace halftone::train {

/// The build, the GPU, its driver and libraries, and under "advice" what half precision will and will not gain.
Record describe_hardware();
/// What half precision will and will not gain. `capability` is 61 for compute capability 6.1.
std::vector<std::string> advice_for_card(int capability, double fp16_speed_up);

}  // namespace halftone::train
