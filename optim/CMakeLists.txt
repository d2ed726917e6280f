halftone_add_library(optim
  SOURCES custom.cpp ema.cpp muon.cpp optimizer.cpp optimizer_impl.cpp optimizer_state.cpp plateau.cpp schedule.cpp
          tensor_rules.cpp
  CUDA_SOURCES kernels.cu
  USES core)
