foreach(example high_learning_rate readme)
  add_executable(${example} ${example}.cpp)
  halftone_set_flags(${example})
  target_link_libraries(${example} PRIVATE halftone::halftone)
endforeach()

add_test(NAME readme.runs COMMAND readme)
add_test(NAME readme.is_quoted
         COMMAND ${CMAKE_COMMAND} -DPAGE=${PROJECT_SOURCE_DIR}/README.md -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/readme.cpp
                 -P ${PROJECT_SOURCE_DIR}/cmake/require_quoted.cmake)
