halftone_add_library(train
  SOURCES
    bench.cpp comparison.cpp data_source.cpp evaluation.cpp hardware.cpp html.cpp learner.cpp lstm_workload.cpp memory_estimate.cpp
    options.cpp prediction.cpp ranks.cpp recipe.cpp record.cpp report.cpp run_folder.cpp tensorboard.cpp training.cpp
    weights.cpp workload.cpp
    download.cpp output_folder.cpp prediction_input.cpp task.cpp
    detection/average_precision.cpp detection/coco_results.cpp detection/evaluator.cpp detection/findings.cpp
    detection/predictor.cpp detection/settings.cpp detection/task.cpp detection/workloads.cpp
    assignment.cpp feed.cpp classification/accuracy.cpp classification/speedrun.cpp classification/task.cpp
    few_shot/evaluator.cpp few_shot/task.cpp
    segmentation/confusion.cpp segmentation/evaluator.cpp segmentation/predictor.cpp segmentation/scanner.cpp
    segmentation/task.cpp
  CUDA_SOURCES segmentation/kernels.cu
  USES models layers amp optim distributed data core
  PACKAGES CURL::libcurl OpenSSL::Crypto nlohmann_json::nlohmann_json)
# An overlap can be exactly a threshold, so both must be rounded as pycocotools rounds them.
set_source_files_properties(detection/average_precision.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
