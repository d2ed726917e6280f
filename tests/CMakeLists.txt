file(GLOB test_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/*.cpp)
list(FILTER test_sources EXCLUDE REGEX "/tests/fuzz/[^/]*$")
add_executable(halftone_tests ${test_sources})
halftone_set_flags(halftone_tests)
target_include_directories(halftone_tests PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(halftone_tests PRIVATE halftone_tools Catch2::Catch2 fmt::fmt nlohmann_json::nlohmann_json PNG::PNG
                                             JPEG::JPEG dlpack::dlpack ZLIB::ZLIB)

# The time goes into compiling assertions, not into running them.
target_compile_options(halftone_tests PRIVATE -O0)
set_source_files_properties(support/emulated_gpu.cpp PROPERTIES COMPILE_OPTIONS -O2)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(Catch2_VERSION VERSION_LESS 3)
  target_compile_definitions(halftone_tests PRIVATE CATCH_CONFIG_FAST_COMPILE)
endif()

foreach(folder core fusion ops layers optim amp distributed models data threads train export)
  foreach(device cpu cuda)
    add_test(NAME ${folder}.${device}
             COMMAND halftone_tests --device ${device} --fixtures ${CMAKE_CURRENT_SOURCE_DIR}/fixtures [${folder}])
    set_tests_properties(${folder}.${device} PROPERTIES LABELS ${device} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()

add_test(NAME nvjpeg.cuda COMMAND halftone_tests --device cuda [nvjpeg])
set_tests_properties(nvjpeg.cuda PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)

# The thread tests alone, so that ThreadSanitizer's build need not compile the others.
add_executable(halftone_thread_tests EXCLUDE_FROM_ALL threads/threads_test.cpp support/compare.cpp support/main.cpp)
halftone_set_flags(halftone_thread_tests)
target_link_libraries(halftone_thread_tests PRIVATE halftone_amp halftone_layers Catch2::Catch2 fmt::fmt)

include(cli/tests.cmake)
include(fuzz/tests.cmake)
include(releases/tests.cmake)

add_test(NAME package.architectures COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/package/architectures.cmake)
if(HALFTONE_INSTALL)
  add_test(NAME package.installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/as_a_user.sh installed ${PROJECT_BINARY_DIR})
endif()
