#include "core/kernels/generic.cuh"
#include "core/kernels/reorder/sort.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(RankKeys);
HT_GPU_ELEMENT_KERNEL(MergeRuns);
HT_GPU_ELEMENT_KERNEL(ScoreKeys);
HT_GPU_ELEMENT_KERNEL(KeyPositions);

}  // namespace halftone::detail
