cmake_minimum_required(VERSION 3.25)
project(halftone VERSION 0.1.0 LANGUAGES CXX)

set(HALFTONE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for wherever nvcc and cuDNN are found")
set(HALFTONE_MPI AUTO CACHE STRING "Build with Open MPI, for ranks on CPUs: ON, OFF, or AUTO for wherever it is found")
option(HALFTONE_WERROR "Treat warnings as errors" OFF)
option(HALFTONE_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  find_program(HALFTONE_CCACHE ccache)
  if(HALFTONE_CCACHE)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${HALFTONE_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${HALFTONE_CCACHE})
  endif()
endif()

include(third_party/cuda.cmake)
include(third_party/collectives.cmake)
include(third_party/packages.cmake)
include(cmake/targets.cmake)

foreach(folder core layers optim amp distributed data models train cli)
  add_subdirectory(${folder})
endforeach()

add_library(halftone INTERFACE)
add_library(halftone::halftone ALIAS halftone)
target_link_libraries(halftone INTERFACE halftone_models halftone_layers halftone_amp halftone_optim halftone_data
                                         halftone_distributed halftone_core)

if(HALFTONE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
