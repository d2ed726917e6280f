halftone_add_library(amp
  SOURCES amp.cpp buffer_backup.cpp diagnosis.cpp level.cpp measure.cpp models.cpp numerics.cpp scaler.cpp
          whole_loss.cpp fp8/choice.cpp fp8/control.cpp window.cpp
  CUDA_SOURCES kernels.cu
  USES optim core)
