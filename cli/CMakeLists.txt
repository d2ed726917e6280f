add_executable(halftone_cli config_file.cpp console.cpp data_commands.cpp flags.cpp inspect_commands.cpp main.cpp ranks.cpp run_commands.cpp)
halftone_set_flags(halftone_cli)
target_include_directories(halftone_cli PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(halftone_cli PRIVATE halftone_train CLI11::CLI11 nlohmann_json::nlohmann_json)
# Nothing here is hot, and the argument parser takes three times as long to compile optimised.
target_compile_options(halftone_cli PRIVATE -O0)
set_target_properties(halftone_cli PROPERTIES OUTPUT_NAME halftone RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
