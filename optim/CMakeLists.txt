halftone_add_library(optim
  SOURCES ema.cpp muon.cpp optimizer.cpp optimizer_impl.cpp optimizer_state.cpp schedule.cpp
  CUDA_SOURCES kernels.cu
  USES core)
