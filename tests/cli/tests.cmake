find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(device cpu cuda)
  add_test(NAME cli.${device}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_LIST_DIR}/main.py $<TARGET_FILE:halftone_cli> ${device})
  set_tests_properties(cli.${device} PROPERTIES LABELS ${device} SKIP_RETURN_CODE 77)
endforeach()
