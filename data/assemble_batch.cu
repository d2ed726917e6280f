#include "core/kernels/generic.cuh"
#include "data/assemble_batch.h"
#include "data/assemble_frames.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(AssembleBatch);
HT_GPU_ELEMENT_KERNEL(AssembleFrames);

}  // namespace halftone::detail
