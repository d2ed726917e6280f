# Each subfolder holds what one release promised. record.py describes its files.
file(GLOB examples CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*/examples/*)
list(FILTER examples EXCLUDE REGEX "(CMakeLists.txt|/ports)$")
foreach(example ${examples})
  string(REGEX MATCH "^[^/]+" release ${example})
  cmake_path(GET example STEM name)
  set(target ${name}-${release})
  set(path ${CMAKE_CURRENT_LIST_DIR}/${example})
  file(GLOB sources LIST_DIRECTORIES false ${path} ${path}/*.cpp)
  file(GLOB kernels ${path}/*.cu)
  if(name STREQUAL "manual_excerpts")
    add_library(${target} OBJECT ${sources})
  else()
    add_executable(${target} ${sources})
  endif()
  if(kernels AND HALFTONE_CUDA_BUILT)
    target_sources(${target} PRIVATE ${kernels})
    target_compile_definitions(${target} PRIVATE WITH_KERNEL)
  endif()
  # These are built as a user's programs are: they see only the public headers, and a new warning does not stop them.
  if(name MATCHES "^(fit|own_tasks|own_trainer|serve)$")
    target_link_libraries(${target} PRIVATE halftone::trainer)
  else()
    target_link_libraries(${target} PRIVATE halftone::halftone)
  endif()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/${release})
  target_compile_options(${target} PRIVATE "$<IF:$<COMPILE_LANGUAGE:CUDA>,-std=c++20;-Wno-deprecated-gpu-targets,-O0>")
  # clang-tidy reads the compile commands.
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY releases)
endforeach()

foreach(test examples.cpu interface.cpu interface.cuda stopped_run.cpu stopped_run.cuda)
  string(REGEX MATCH "(.*)[.](.*)" _ ${test})
  add_test(NAME releases.${test}
           COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/tests/cli/main.py $<TARGET_FILE:halftone_cli>
                   ${CMAKE_MATCH_2} -s ${CMAKE_CURRENT_LIST_DIR} -k test_${CMAKE_MATCH_1})
  set_tests_properties(releases.${test} PROPERTIES LABELS ${CMAKE_MATCH_2} SKIP_RETURN_CODE 77)
endforeach()

# To Ninja, "halftone" names the program's file. Building it must also build the library, or an install would lack that.
if(CMAKE_GENERATOR STREQUAL "Ninja" AND PROJECT_IS_TOP_LEVEL)
  add_test(NAME build.halftone_includes_the_library COMMAND ${CMAKE_MAKE_PROGRAM} -C ${PROJECT_BINARY_DIR} -t commands halftone)
  set_tests_properties(build.halftone_includes_the_library PROPERTIES PASS_REGULAR_EXPRESSION "lib/libhalftone[.](a|so)")
endif()
