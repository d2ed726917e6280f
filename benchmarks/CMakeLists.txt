add_executable(lstm_probe lstm_probe.cpp)
halftone_set_flags(lstm_probe)
target_include_directories(lstm_probe PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(lstm_probe PRIVATE halftone halftone_train nlohmann_json::nlohmann_json)
