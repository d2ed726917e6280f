#include "core/kernels/generic.cuh"
#include "train/segmentation/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(CountConfusion);

}  // namespace halftone::detail
