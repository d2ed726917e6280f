#include "core/kernels/generic.cuh"
#include "layers/roi/kernels.h"
#include "layers/roi/mask_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(PlaceRois);
HT_GPU_ELEMENT_KERNEL(AlignRois);
HT_GPU_ELEMENT_KERNEL(MarkTiles);
HT_GPU_ELEMENT_KERNEL(AlignRoisBackward);
HT_GPU_ELEMENT_KERNEL(PackMasks);
HT_GPU_ELEMENT_KERNEL(PackMaskWords);
HT_GPU_ELEMENT_KERNEL(CropMasks);

}  // namespace halftone::detail
