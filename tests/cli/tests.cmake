find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(cuda_topics commands explain resume ranks segmentation few_shot detection speedrun own_models validation controls
                augment machines zoo fp8)
set(cpu_topics ${cuda_topics} archives download faults hub labels scheduler)
foreach(device cpu cuda)
  foreach(topic ${${device}_topics})
    add_test(NAME cli.${topic}.${device}
             COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_LIST_DIR}/main.py $<TARGET_FILE:halftone_cli> ${device}
                     -k ${topic}_test)
    set_tests_properties(cli.${topic}.${device} PROPERTIES LABELS ${device} SKIP_RETURN_CODE 77)
  endforeach()
endforeach()

# scripts/install_onnx_runtime.sh makes this Python. Under any other that lacks ONNX Runtime, the tests are skipped.
find_program(onnx_python python PATHS ${PROJECT_SOURCE_DIR}/.cache/onnx/bin NO_DEFAULT_PATH NO_CACHE)
if(NOT onnx_python)
  set(onnx_python ${Python3_EXECUTABLE})
endif()
add_test(NAME cli.export.cpu COMMAND ${onnx_python} -B ${CMAKE_CURRENT_LIST_DIR}/main.py $<TARGET_FILE:halftone_cli> cpu
                                     -k export_test)
set_tests_properties(cli.export.cpu PROPERTIES LABELS cpu SKIP_RETURN_CODE 77)
