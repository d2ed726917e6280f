halftone_add_library(layers
  SOURCES
    container.cpp init.cpp activation/activation.cpp chain/backward.cpp chain/chain.cpp chain/kernels.cpp chain/programs.cpp
    conv/arguments.cpp conv/conv2d.cpp conv/conv_transpose2d.cpp conv/cpu.cpp conv/folding.cpp conv/operands.cpp
    conv/passes.cpp conv/problem.cpp conv/route.cpp conv/own/cpu.cpp conv/own/gather.cpp conv/own/tiling.cpp
    conv/deform_conv2d.cpp boxes/arguments.cpp boxes/geometry.cpp boxes/matching.cpp boxes/nms.cpp boxes/take_rows.cpp
    roi/roi_align.cpp embedding/embedding.cpp norm/layer_norm.cpp norm/similarity.cpp
    dropout/dropout.cpp linear/linear.cpp loss/class_loss.cpp loss/point_loss.cpp loss/reduction.cpp
    loss/resized_loss.cpp norm/batch_norm.cpp norm/group_norm.cpp norm/group_programs.cpp
    norm/statistics.cpp
    pool/halving.cpp pool/pool.cpp pool/unpooled.cpp views.cpp whitening.cpp
    composite/activations.cpp composite/conv1d.cpp composite/norms.cpp composite/pixels.cpp composite/sampling.cpp
    loss/composite.cpp resize/resample.cpp resize/resize.cpp rnn/layer.cpp rnn/lstm.cpp rnn/recurrence.cpp
    rnn/route.cpp rnn/teams.cpp conv/depthwise/tiling.cpp attention/attention.cpp norm/siblings.cpp
    conv/moments/algebra.cpp conv/moments/choice.cpp conv/moments/moments.cpp chain/quantized.cpp
    conv/fp8/comparison.cpp conv/fp8/layer.cpp conv/fp8/timing.cpp conv/fp8/weights.cpp
  CUDA_SOURCES
    small_kernels.cu chain/kernels.cu conv/cudnn.cpp pool/kernels.cu pool/unpooled.cu resize/kernels.cu
    rnn/kernels.cu rnn/persistent.cu boxes/kernels.cu roi/kernels.cu conv/deform_kernels.cu
    conv/own/hopper/data_gradient.cu conv/own/hopper/forward.cu conv/own/hopper/statistics.cu
    conv/own/hopper/weight_gradient.cu conv/own/portable.cu conv/own/split_k_reduce.cu conv/own/tensor_map.cpp
    conv/own/hopper/smooth.cu conv/own/hopper/joined.cu conv/own/hopper/cluster_forward.cu
    conv/own/hopper/cluster_data_gradient.cu conv/own/hopper/fp8_codes.cu conv/own/hopper/fp8_halves.cu
    conv/own/hopper/fp8_weight_gradient.cu
    rnn/sequence.cu pool/halved.cu vector_kernels.cu
    conv/depthwise/conv.cu conv/depthwise/weight_gradient.cu
  USES core
  PACKAGES Eigen3::Eigen OpenMP::OpenMP_CXX)
