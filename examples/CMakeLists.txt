foreach(example char_lm high_learning_rate readme)
  add_executable(${example} ${example}.cpp)
  halftone_set_flags(${example})
  target_link_libraries(${example} PRIVATE halftone::halftone)
endforeach()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME char_lm.runs
         COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/tests/examples/char_lm_test.py $<TARGET_FILE:char_lm>)
add_test(NAME readme.runs COMMAND readme)
add_test(NAME readme.is_quoted
         COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/README.md -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/readme.cpp
                 -P ${PROJECT_SOURCE_DIR}/cmake/require_quoted.cmake)
