// The GPU side of the layers that work on vectors of features. They share a file because each one costs seconds to
// compile.
#include "core/kernels/generic.cuh"
#include "layers/embedding/kernels.h"
#include "layers/norm/layer_kernels.h"
#include "layers/norm/similarity_kernels.h"

namespace halftone::detail {

HT_GPU_ELEMENT_KERNEL(LookUpRows);
HT_GPU_ELEMENT_KERNEL(MakeLookupKeys);
HT_GPU_ELEMENT_KERNEL(MergeKeyRuns);
HT_GPU_ELEMENT_KERNEL(FindRowStarts);
HT_GPU_ELEMENT_KERNEL(SumStretches);
HT_GPU_ELEMENT_KERNEL(SumRowGradients);
HT_GPU_ROW_KERNEL(NormaliseRows);
HT_GPU_ROW_KERNEL(LayerInputGradient);
HT_GPU_ELEMENT_KERNEL(LayerParameterSums);
HT_GPU_ROW_KERNEL(Normalize);
HT_GPU_ROW_KERNEL(NormalizeBackward);
HT_GPU_ROW_KERNEL(Cosine);
HT_GPU_ROW_KERNEL(CosineBackward);

}  // namespace halftone::detail
