#include "core/kernels/generic.cuh"
#include "data/augment/assemble_batch.h"
#include "data/augment/assemble_frames.h"
#include "data/augment/episode_kernels.h"
#include "data/augment/scene_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(AssembleBatch);
HT_GPU_ELEMENT_KERNEL(AssembleFrames);
HT_GPU_ELEMENT_KERNEL(AssembleObjects);
HT_GPU_ELEMENT_KERNEL(AssembleObjectMasks);
HT_GPU_ELEMENT_KERNEL(DrawEpisodes);
HT_GPU_ELEMENT_KERNEL(AssembleEpisodes);

}  // namespace halftone::detail
