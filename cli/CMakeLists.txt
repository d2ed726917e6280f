# The work of the commands that train nothing.
halftone_add_library(tools
  SOURCES
    bench/bench.cpp bench/memory_estimate.cpp bench/scaling.cpp bench/workload.cpp
    doctor/hardware.cpp doctor/job_check.cpp
    download/download.cpp
    show/show.cpp
  USES train
  PACKAGES nlohmann_json::nlohmann_json)

halftone_add_library(commands
  SOURCES
    config_file.cpp data_commands.cpp flag_values.cpp flags.cpp inspect_commands.cpp program.cpp ranks.cpp
    run_commands.cpp model_commands.cpp
  USES tools
  PACKAGES CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is hot, and the argument parser takes three times as long to compile optimised.
target_compile_options(halftone_commands PRIVATE -O0)

add_executable(halftone_cli main.cpp)
halftone_set_flags(halftone_cli)
target_link_libraries(halftone_cli PRIVATE halftone_commands)
set_target_properties(halftone_cli PROPERTIES OUTPUT_NAME halftone RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# To Ninja, the target "halftone" is this file and not the library of that name. Asking for it must build all that is
# installed.
add_dependencies(halftone_cli halftone halftone_trainer)
