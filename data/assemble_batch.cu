#include "core/kernels/generic.cuh"
#include "data/assemble_batch.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(AssembleBatch);

}  // namespace halftone::detail
