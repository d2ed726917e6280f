#include "core/kernels/generic.cuh"
#include "data/augment/episode_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(DrawEpisodes);
HT_GPU_ELEMENT_KERNEL(AssembleEpisodes);

}  // namespace halftone::detail
