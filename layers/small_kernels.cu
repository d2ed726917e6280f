// The GPU side of the layers' small portable kernels. They share a file because each one costs seconds to compile.
#include "core/kernels/generic.cuh"
#include "layers/chain/finish.h"
#include "layers/conv/fold_kernels.h"
#include "layers/conv/fp8/comparison_kernels.h"
#include "layers/conv/fp8/weight_kernels.h"
#include "layers/conv/moments/kernels.h"
#include "layers/conv/own/spread_groups.h"
#include "layers/dropout/kernel.h"
#include "layers/loss/kernels.h"
#include "layers/norm/group_kernels.h"

namespace halftone::detail {

HT_GPU_ROW_KERNEL(MergeMoments);
HT_GPU_ROW_KERNEL(FinishNorm);
HT_GPU_ROW_KERNEL(MergeGradientSums);
HT_GPU_ROW_KERNEL(FinishGradientSums);
HT_GPU_ELEMENT_KERNEL(FitScale);
HT_GPU_ROW_KERNEL(QuantizeLayers<QuantizeFilters>);
HT_GPU_ROW_KERNEL(QuantizeLayers<QuantizeTransposedFilters>);
HT_GPU_ELEMENT_KERNEL(DequantizeFilters);
HT_GPU_ROW_KERNEL(CompareChunks);
HT_GPU_ROW_KERNEL(AddChunks);
HT_GPU_ROW_KERNEL(FindRecentring);
HT_GPU_ROW_KERNEL(MomentsOfOutput);
HT_GPU_ROW_KERNEL(SumsOfOutputGradient);
HT_GPU_ELEMENT_KERNEL(WeightGradientByMoments);
HT_GPU_ROW_KERNEL(JoinWeights);
HT_GPU_ELEMENT_KERNEL(GroupMoments);
HT_GPU_ROW_KERNEL(FinishGroups);
HT_GPU_ELEMENT_KERNEL(NormaliseGroups);
HT_GPU_ELEMENT_KERNEL(GroupGradientSums);
HT_GPU_ROW_KERNEL(FinishGroupGradients);
HT_GPU_ELEMENT_KERNEL(GroupInputGradient);
HT_GPU_ELEMENT_KERNEL(Fold);
HT_GPU_ELEMENT_KERNEL(FoldPixels);
HT_GPU_ELEMENT_KERNEL(Unfold);
HT_GPU_ELEMENT_KERNEL(SpreadGroups);
HT_GPU_ELEMENT_KERNEL(DropElements);
HT_GPU_ELEMENT_KERNEL(MeanOrZero);
HT_GPU_ROW_KERNEL(ClassLossForward);
HT_GPU_ROW_KERNEL(ClassLossBackward);
HT_GPU_ROW_KERNEL(PointLossForward);
HT_GPU_ELEMENT_KERNEL(PointLossBackward);

}  // namespace halftone::detail
