// A run as production sees it, through export or through Inference: from plain images to the model's outputs.
#pragma once

#include "train/base/record.h"
#include "train/inference/trained.h"

namespace halftone::train {

/// Throws for a model that takes episodes. The result refers to `trained`.
std::function<std::vector<Tensor>(const Tensor& inputs)> serving_forward(const Trained& trained);

struct ExportRunOptions {
  TrainedOptions trained;
  std::string out;
  DType dtype = DType::Float32;
  std::optional<double> threshold;  ///< For detectors, in percent.
};

/// Returns the file's name, and its input's and outputs'.
Record export_run(const ExportRunOptions& options);

}  // namespace halftone::train
