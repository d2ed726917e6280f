#include "core/kernels/generic.cuh"
#include "data/episode_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(DrawEpisodes);
HT_GPU_ELEMENT_KERNEL(AssembleEpisodes);

}  // namespace halftone::detail
