# How the project's own targets are compiled. None of these flags reach a user's code.

include(CheckCXXSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_source_runs([[int main() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 0 : 1; }]]
                        HALFTONE_HOST_HAS_AVX2)
endif()
option(HALFTONE_AVX2 "Vectorise the CPU kernels with AVX2 and FMA" ${HALFTONE_HOST_HAS_AVX2})

configure_file(core/build_config.h.in generated/core/build_config.h @ONLY)

function(halftone_set_flags target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF POSITION_INDEPENDENT_CODE ON
                                             UNITY_BUILD ${HALFTONE_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 12)
  set(host -Wall -Wextra -Wpedantic -Wshadow -Werror=switch -fno-math-errno)
  set(cuda -std=c++20 --expt-relaxed-constexpr -Wno-deprecated-gpu-targets -Xcompiler=-Wall,-Wextra)
  if(HALFTONE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC takes each source of a batch for a header.
    list(APPEND host -Wno-subobject-linkage)
  endif()
  if(HALFTONE_AVX2)
    list(APPEND host -mavx2 -mfma)
  endif()
  # A user's project often has no build type, and the CPU kernels would crawl.
  list(APPEND host $<$<CONFIG:>:-O2>)
  if(HALFTONE_WERROR)
    list(APPEND host -Werror)
    list(APPEND cuda -Werror=all-warnings)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${host}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>")
endfunction()

# halftone_add_library(FOLDER SOURCES ... [CUDA_SOURCES ...] [NO_CUDA_SOURCES ...] [USES folder...] [PACKAGES ...])
function(halftone_add_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;CUDA_SOURCES;NO_CUDA_SOURCES;USES;PACKAGES")
  set(target halftone_${folder})
  add_library(${target} STATIC ${arg_SOURCES})
  halftone_set_flags(${target})
  # The sanitizers' presets list the folders without hot loops. Instrumented, they take twice as long to compile optimised.
  if(folder IN_LIST HALFTONE_UNOPTIMISED_FOLDERS)
    target_compile_options(${target} PRIVATE -O0)
  endif()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
  list(TRANSFORM arg_USES PREPEND halftone_)
  target_link_libraries(${target} PUBLIC ${arg_USES} PRIVATE ${arg_PACKAGES})
  if(HALFTONE_CUDA_BUILT AND arg_CUDA_SOURCES)
    target_sources(${target} PRIVATE ${arg_CUDA_SOURCES})
    set(kernels ${arg_CUDA_SOURCES})
    list(FILTER kernels INCLUDE REGEX "[.]cu$")
    set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
    # The runtime is static and loads the driver on demand, so a program starts on a machine that has none.
    target_link_libraries(${target} PRIVATE CUDA::cudart_static CUDA::cublasLt halftone::cudnn)
  elseif(arg_NO_CUDA_SOURCES)
    target_sources(${target} PRIVATE ${arg_NO_CUDA_SOURCES})
  endif()
endfunction()

# A library that users link as halftone::NAME, from these folders' objects. BUILD_SHARED_LIBS makes it shared.
function(halftone_add_public_library target name)
  add_library(${target})
  add_library(halftone::${name} ALIAS ${target})
  set(packages)
  foreach(folder ${ARGN})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:halftone_${folder}>)
    get_target_property(linked halftone_${folder} LINK_LIBRARIES)
    list(APPEND packages ${linked})
  endforeach()
  # Those that are only headers are compiled in already, so users need not have them.
  list(FILTER packages EXCLUDE REGEX "^(halftone_|CLI11::|Eigen3::|dlpack::|nlohmann_json::)")
  list(REMOVE_DUPLICATES packages)
  target_link_libraries(${target} PRIVATE ${packages})
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  # Programs keep compiling against later versions, but the binary interface is not kept.
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} LINKER_LANGUAGE CXX VERSION ${PROJECT_VERSION}
                                             SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                             ARCHIVE_OUTPUT_DIRECTORY lib LIBRARY_OUTPUT_DIRECTORY lib)
endfunction()
