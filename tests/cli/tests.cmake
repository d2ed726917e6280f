find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(cuda_topics commands explain resume ranks segmentation few_shot detection speedrun own_models validation controls
                augment machines)
set(cpu_topics ${cuda_topics} archives download faults labels scheduler)
foreach(device cpu cuda)
  foreach(topic ${${device}_topics})
    add_test(NAME cli.${topic}.${device}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_LIST_DIR}/main.py $<TARGET_FILE:halftone_cli> ${device}
                     -k ${topic}_test)
    set_tests_properties(cli.${topic}.${device} PROPERTIES LABELS ${device} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
