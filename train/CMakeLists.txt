halftone_add_library(export
  SOURCES
    export/arithmetic_forms.cpp export/box_forms.cpp export/export.cpp export/free_sizes.cpp
    export/graph.cpp export/image_forms.cpp
    export/layer_forms.cpp export/lowering.cpp export/shaping_forms.cpp export/sizes.cpp export/traces.cpp
  USES layers core
  PACKAGES protobuf::libprotobuf-lite)
halftone_add_onnx_schema(halftone_export)
# Nothing here is hot, and optimising the many small forms would take most of a minute.
target_compile_options(halftone_export PRIVATE -O0)

halftone_add_library(train
  SOURCES
    base/ranks.cpp base/record.cpp
    config/data_source.cpp config/execution.cpp config/matching.cpp config/recipe.cpp config/run_description.cpp
    config/task_settings.cpp config/validation.cpp
    console/console.cpp
    fit.cpp
    inference/evaluate.cpp inference/predict.cpp inference/trained.cpp
    loop/learner.cpp loop/run_state.cpp loop/scorer.cpp loop/trainer.cpp loop/training.cpp
    registry/built_in.cpp registry/registry.cpp
    report/classes.cpp report/html.cpp report/report.cpp
    run/description_record.cpp run/run_folder.cpp run/run_weights.cpp run/tensorboard.cpp
    setup/augment_flags.cpp setup/class_weights.cpp setup/options.cpp setup/pretrained.cpp setup/run_config.cpp
    setup/settings.cpp
    tasks/classification/evaluator.cpp tasks/classification/speedrun_feed.cpp tasks/classification/task.cpp
    tasks/custom/evaluator.cpp tasks/custom/standard.cpp tasks/custom/task.cpp
    tasks/detection/average_precision.cpp tasks/detection/evaluator.cpp tasks/detection/findings.cpp
    tasks/detection/predictor.cpp tasks/detection/task.cpp
    tasks/few_shot/task.cpp
    tasks/head.cpp
    tasks/prediction/by_rows.cpp tasks/prediction/input.cpp tasks/prediction/lettering.cpp tasks/prediction/output.cpp
    tasks/scores.cpp
    tasks/segmentation/evaluator.cpp tasks/segmentation/predictor.cpp tasks/segmentation/scanner.cpp
    tasks/segmentation/task.cpp
    tasks/task.cpp
    run/requeue.cpp
    hub/hub.cpp hub/transfer.cpp inference/served_model.cpp inference/serving.cpp tasks/foreign_names.cpp
  CUDA_SOURCES tasks/segmentation/kernels.cu
  USES export models layers amp optim distributed data core
  PACKAGES CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
target_include_directories(halftone_train SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
# An overlap can be exactly a threshold, so both must be rounded as pycocotools rounds them.
set_source_files_properties(tasks/detection/average_precision.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
