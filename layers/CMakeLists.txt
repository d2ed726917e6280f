halftone_add_library(layers
  SOURCES
    container.cpp init.cpp activation/activation.cpp chain/backward.cpp chain/chain.cpp chain/kernels.cpp
    conv/conv2d.cpp conv/cpu.cpp conv/passes.cpp dropout/dropout.cpp linear/linear.cpp loss/class_loss.cpp
    loss/point_loss.cpp loss/reduction.cpp norm/batch_norm.cpp pool/pool.cpp
  CUDA_SOURCES small_kernels.cu chain/kernels.cu conv/cudnn.cpp pool/kernels.cu
  USES core
  PACKAGES OpenMP::OpenMP_CXX)
