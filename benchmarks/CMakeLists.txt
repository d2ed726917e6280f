foreach(program attention_probe lstm_probe planning soak speedrun_trials)
  add_executable(${program} ${program}.cpp)
  halftone_set_flags(${program})
  target_include_directories(${program} PRIVATE ${PROJECT_BINARY_DIR}/generated)
  target_link_libraries(${program} PRIVATE halftone_tools nlohmann_json::nlohmann_json)
endforeach()

add_executable(other_families other_families/main.cpp)
halftone_set_flags(other_families)
target_link_libraries(other_families PRIVATE halftone::halftone)

add_executable(photos photos.cpp)
halftone_set_flags(photos)
target_link_libraries(photos PRIVATE halftone::halftone)

add_executable(trainer_overhead trainer_overhead.cpp)
halftone_set_flags(trainer_overhead)
target_link_libraries(trainer_overhead PRIVATE halftone::trainer)
