halftone_add_library(core
  SOURCES
    arena.cpp backward.cpp capture.cpp cast_policy.cpp check.cpp checkpoint.cpp collective.cpp dlpack.cpp dtype.cpp fault.cpp
    files.cpp launch.cpp layout.cpp memory.cpp memory_account.cpp memory_advice.cpp module.cpp ordering.cpp packing.cpp
    parallel.cpp pending.cpp placement.cpp plan.cpp print.cpp profiler.cpp recompute.cpp record_plan.cpp recorder.cpp
    rehearsal.cpp replicas.cpp runtime.cpp safetensors.cpp search.cpp state.cpp stop_signal.cpp storage.cpp tape.cpp
    tensor.cpp tensor_impl.cpp tuning_cache.cpp warnings.cpp
    kernels/gemm.cpp kernels/sgemm.cpp kernels/transpose.cpp
    ops/arithmetic.cpp ops/cat.cpp ops/concatenation.cpp ops/copy.cpp ops/create.cpp ops/elementwise.cpp ops/gather.cpp
    ops/matmul.cpp ops/random.cpp ops/reduce.cpp ops/softmax.cpp ops/sort.cpp ops/views.cpp
  CUDA_SOURCES
    cuda/capability.cu cuda/cublas.cpp cuda/gpu.cpp kernels/basic.cu kernels/elementwise.cu kernels/sort.cu
    kernels/transpose.cu
  NO_CUDA_SOURCES cuda/no_gpu.cpp
  PACKAGES Eigen3::Eigen OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json dlpack::dlpack ZLIB::ZLIB ${CMAKE_DL_LIBS})
# This file is Eigen's matrix product, where the CPU tests spend most of their time. Sanitizers would slow it most.
set_source_files_properties(kernels/sgemm.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
