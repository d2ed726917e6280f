# The work of the commands that train nothing.
halftone_add_library(tools
  SOURCES
    bench/bench.cpp bench/memory_estimate.cpp bench/workload.cpp
    doctor/hardware.cpp
    download/download.cpp
  USES train
  PACKAGES CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)

add_executable(halftone_cli config_file.cpp console.cpp data_commands.cpp flags.cpp inspect_commands.cpp main.cpp
                            ranks.cpp run_commands.cpp)
halftone_set_flags(halftone_cli)
target_include_directories(halftone_cli PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(halftone_cli PRIVATE halftone_tools CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is hot, and the argument parser takes three times as long to compile optimised.
target_compile_options(halftone_cli PRIVATE -O0)
set_target_properties(halftone_cli PROPERTIES OUTPUT_NAME halftone RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# To Ninja, the target "halftone" is this file and not the library of that name. Asking for it must build both.
add_dependencies(halftone_cli halftone)
