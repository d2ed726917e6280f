halftone_add_library(amp SOURCES amp.cpp buffer_backup.cpp level.cpp CUDA_SOURCES kernels.cu USES optim core)
