// Detection's workloads, as benchmarks/torch_baseline.py defines them.
#pragma once

#include <halftone/core/capture.h>

#include "train/config/recipe.h"

namespace halftone::train {

/// A training step on frames of 1024 x 2048 with 16 objects each, which it first scales to 666 x 1333, as torchvision's
/// models do. Every layer trains, and batch norms use batch statistics.
class DetectorWorkload {
 public:
  /// The workloads that the PyTorch baseline also has, with their batch sizes.
  static const std::vector<std::pair<std::string, std::int64_t>>& named();

  /// `frames` is this rank's share of the batch.
  DetectorWorkload(const std::string& name, const Execution& execution, std::int64_t frames);
  DetectorWorkload(const DetectorWorkload&) = delete;
  DetectorWorkload& operator=(const DetectorWorkload&) = delete;

  /// Returns the loss.
  Tensor step();

  std::unique_ptr<models::Detector> model;
  Adam optimizer;
  Amp amp;
  detail::PlanCache plans;

 private:
  Tensor train();

  std::vector<Tensor> inputs_;  ///< Frames, boxes, labels and perhaps masks.
  Tensor mean_;
  Tensor deviation_;
  Tensor sizes_;
  Tensor box_scales_;
};

/// Forward and backward of 512 boxes an image, pooled to 7 x 7 from four levels of images of 800 x 1344.
class RoiAlignWorkload {
 public:
  static constexpr std::int64_t kImages = 2;

  RoiAlignWorkload(const Execution& execution, std::int64_t images);
  RoiAlignWorkload(const RoiAlignWorkload&) = delete;
  RoiAlignWorkload& operator=(const RoiAlignWorkload&) = delete;

  std::vector<Tensor> levels;
  Tensor boxes;
  Tensor output_grad;
  Captured<std::function<void()>> step;
};

}  // namespace halftone::train
