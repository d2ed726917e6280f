halftone_add_library(train
  SOURCES
    base/ranks.cpp base/record.cpp
    config/data_source.cpp config/recipe.cpp config/task_settings.cpp
    inference/inference.cpp
    loop/feed.cpp loop/learner.cpp loop/options.cpp loop/run_config.cpp
    loop/run_state.cpp loop/trainer.cpp loop/training.cpp
    report/html.cpp report/report.cpp
    run/run_folder.cpp run/tensorboard.cpp
    tasks/prediction_input.cpp tasks/prediction_output.cpp tasks/task.cpp
    tasks/classification/accuracy.cpp tasks/classification/task.cpp
    tasks/detection/average_precision.cpp tasks/detection/evaluator.cpp
    tasks/detection/findings.cpp tasks/detection/predictor.cpp tasks/detection/task.cpp
    tasks/few_shot/task.cpp
    tasks/segmentation/evaluator.cpp tasks/segmentation/predictor.cpp
    tasks/segmentation/scanner.cpp tasks/segmentation/task.cpp
  CUDA_SOURCES tasks/segmentation/kernels.cu
  USES models layers amp optim distributed data core
  PACKAGES nlohmann_json::nlohmann_json)
target_include_directories(halftone_train SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# An overlap can be exactly a threshold, so both must be rounded as pycocotools rounds them.
set_source_files_properties(tasks/detection/average_precision.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
