halftone_add_library(core
  SOURCES
    autograd/backward.cpp autograd/tape.cpp
    autotune/autotune.cpp autotune/sequences.cpp autotune/tuning_cache.cpp
    base/check.cpp base/dtype.cpp base/files.cpp base/memory_limit.cpp base/parallel.cpp base/placement.cpp
    base/warnings.cpp
    comm/collective.cpp comm/replicas.cpp
    composite/einsum.cpp composite/indexing.cpp composite/norms.cpp composite/rearrange.cpp
    device/context.cpp device/fault.cpp device/memory.cpp
    fusion/bundles.cpp fusion/cuda_source.cpp fusion/describe.cpp fusion/fuse.cpp fusion/inlining.cpp
    fusion/interpreter.cpp fusion/kernel_cache.cpp fusion/merge.cpp fusion/neighbours.cpp fusion/program.cpp
    fusion/schedule.cpp fusion/steps.cpp fusion/unrolling.cpp
    fp8/layers.cpp gemm/gemm.cpp gemm/sgemm.cpp
    indexing/gather.cpp indexing/scatter.cpp indexing/sort.cpp
    io/checkpoint.cpp io/dlpack.cpp io/random_state.cpp io/safetensors.cpp io/state.cpp io/stop_signal.cpp
    kernels/reorder/transpose.cpp
    launch/launch.cpp launch/observer.cpp launch/outer_handles.cpp launch/pending.cpp launch/profiler.cpp
    launch/recorder.cpp launch/runtime.cpp
    module/call.cpp module/cast_policy.cpp module/master.cpp module/module.cpp
    ops/arithmetic.cpp ops/cat.cpp ops/concatenation.cpp ops/copy.cpp ops/create.cpp ops/cumsum.cpp ops/elementwise.cpp
    ops/in_place.cpp ops/matmul.cpp ops/random.cpp ops/reduce.cpp ops/softmax.cpp ops/views.cpp
    plan/arena.cpp plan/capture.cpp plan/memory_account.cpp plan/memory_advice.cpp plan/ordering.cpp plan/overwriting.cpp plan/packing.cpp
    plan/plan.cpp plan/recompute.cpp plan/recompute_schedule.cpp plan/record_plan.cpp plan/summary.cpp
    tensor/claim.cpp tensor/handle.cpp tensor/layout.cpp tensor/print.cpp
    tensor/storage.cpp tensor/tensor.cpp tensor/tensor_impl.cpp
    attention/attention.cpp attention/chunked.cpp attention/flash.cpp attention/flash_cpu.cpp attention/lazy_scores.cpp
    attention/routes.cpp autograd/parts.cpp plan/profile.cpp base/cores.cpp base/preparation.cpp comm/schedule.cpp
    launch/constants.cpp tensor/tracer.cpp
  CUDA_SOURCES
    device/capability.cu device/driver.cpp device/gpu.cpp fusion/nvrtc.cpp gemm/cublas.cpp
    kernels/basic.cu kernels/elementwise.cu kernels/reorder/sort.cu kernels/reorder/transpose.cu
    attention/flash.cu device/tensor_map.cpp
  NO_CUDA_SOURCES device/no_gpu.cpp
  PACKAGES Eigen3::Eigen OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json dlpack::dlpack ZLIB::ZLIB ${CMAKE_DL_LIBS})
# This file is Eigen's matrix product, where the CPU tests spend most of their time. Sanitizers would slow it most.
set_source_files_properties(gemm/sgemm.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
if(HALFTONE_CUDA_BUILT)
  target_link_libraries(halftone_core PRIVATE CUDA::nvrtc)
endif()

# The text that NVRTC compiles before each generated kernel, without its comments and includes.
set(device_text "")
foreach(file fusion/device_library.cuh math/scalar.h math/gates.h kernels/philox.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(REGEX REPLACE "(//|#include|#pragma once)[^\n]*" "" text "${text}")
  string(APPEND device_text "${text}")
endforeach()
configure_file(fusion/device_text.h.in ${PROJECT_BINARY_DIR}/generated/core/fusion/device_text.h @ONLY)
