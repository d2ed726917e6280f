find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(topic commands explain resume ranks segmentation few_shot detection speedrun)
  foreach(device cpu cuda)
    add_test(NAME cli.${topic}.${device}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_LIST_DIR}/main.py $<TARGET_FILE:halftone_cli> ${device}
                     -k ${topic}_test)
    set_tests_properties(cli.${topic}.${device} PROPERTIES LABELS ${device} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
foreach(topic archives download)
  add_test(NAME cli.${topic}.cpu
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_LIST_DIR}/main.py $<TARGET_FILE:halftone_cli> cpu -k ${topic}_test)
  set_tests_properties(cli.${topic}.cpu PROPERTIES LABELS cpu)
endforeach()
