#include "core/kernels/generic.cuh"
#include "layers/boxes/geometry_kernels.h"
#include "layers/boxes/matching_kernels.h"
#include "layers/boxes/nms_kernels.h"
#include "layers/boxes/take_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(OverlapTable);
HT_GPU_ELEMENT_KERNEL(GridAnchors);
HT_GPU_ELEMENT_KERNEL(CodeBoxes);
HT_GPU_ELEMENT_KERNEL(ClipBoxes);
HT_GPU_ELEMENT_KERNEL(CheckObjects);
HT_GPU_ROW_KERNEL(BestOverlaps);
HT_GPU_ELEMENT_KERNEL(MatchCandidates);
HT_GPU_ELEMENT_KERNEL(SampleKeys);
HT_GPU_ELEMENT_KERNEL(JoinSamples);
HT_GPU_ELEMENT_KERNEL(CompareBoxes);
HT_GPU_ROW_KERNEL(SweepBoxes);
HT_GPU_ELEMENT_KERNEL(TakeRows);
HT_GPU_ELEMENT_KERNEL(TakeRowsBackward);

}  // namespace halftone::detail
