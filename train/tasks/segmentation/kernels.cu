#include "core/kernels/generic.cuh"
#include "train/tasks/segmentation/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(CountConfusion);

}  // namespace halftone::detail
