#include "amp/fp8/kernels.h"
#include "amp/kernels.h"
#include "core/kernels/generic.cuh"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(BeginBackward);
HT_GPU_ELEMENT_KERNEL(NoteDropped);
HT_GPU_ELEMENT_KERNEL(AdjustScale);
HT_GPU_ELEMENT_KERNEL(UpdateScales);
HT_GPU_ELEMENT_KERNEL(UpdateFrames);
HT_GPU_ELEMENT_KERNEL(CopyFlag);
HT_GPU_ELEMENT_KERNEL(CopyBuffers);
HT_GPU_ROW_KERNEL(TallyChunks);

}  // namespace halftone::detail
