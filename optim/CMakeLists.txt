halftone_add_library(optim SOURCES optimizer.cpp optimizer_impl.cpp schedule.cpp CUDA_SOURCES kernels.cu USES core)
