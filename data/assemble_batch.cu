#include "core/kernels/generic.cuh"
#include "data/assemble_batch.h"
#include "data/assemble_frames.h"
#include "data/objects/kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(AssembleBatch);
HT_GPU_ELEMENT_KERNEL(AssembleFrames);
HT_GPU_ELEMENT_KERNEL(AssembleObjects);
HT_GPU_ELEMENT_KERNEL(AssembleObjectMasks);

}  // namespace halftone::detail
