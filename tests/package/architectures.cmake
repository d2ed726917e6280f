# cmake -P architectures.cmake: which architectures are chosen, for each way in which a user or CMake can name some.
cmake_minimum_required(VERSION 3.25)
include(${CMAKE_CURRENT_LIST_DIR}/../../third_party/cuda_architectures.cmake)

# Stands in for nvidia-smi.
macro(execute_process)
  set(capability "${card}")
endmacro()

# `cached` and `help` are the cache's entry, and `variable` is the parent project's own.
function(expect wanted card environment cached help variable)
  unset(CMAKE_CUDA_ARCHITECTURES CACHE)
  set(ENV{CUDAARCHS} "${environment}")
  if(cached)
    set(CMAKE_CUDA_ARCHITECTURES "${cached}" CACHE STRING "${help}")
  endif()
  if(variable)
    set(CMAKE_CUDA_ARCHITECTURES "${variable}")
  endif()
  # The second time is a later configuration, from a shell without CUDAARCHS.
  foreach(time first second)
    halftone_choose_cuda_architectures()
    if(NOT CMAKE_CUDA_ARCHITECTURES STREQUAL wanted)
      message(SEND_ERROR "The ${time} time, (${ARGV}) gave ${CMAKE_CUDA_ARCHITECTURES}")
    endif()
    unset(ENV{CUDAARCHS})
  endforeach()
endfunction()

set(by_cmake "CUDA architectures")
set(by_user "No help, variable specified on the command line.")
expect(86 8.6 "" "" "" "")
expect(90a-real 9.0 "" "" "" "")
expect(90a-real "" "" "" "" "")
expect(80 9.0 80 "" "" "")
expect(86 8.6 "" 75 ${by_cmake} "")
expect(75 8.6 75 75 ${by_cmake} "")
expect(75 8.6 80 75 ${by_user} "")
expect(89 8.6 "" 75 ${by_cmake} 89)
