// A model's training step on made-up images, as benchmarks/torch_baseline.py defines it.
#pragma once

#include <halftone/core/capture.h>

#include "train/config/recipe.h"

namespace halftone::train {

class Workload {
 public:
  struct Definition {
    std::function<std::unique_ptr<Module>(const models::ClassifierOptions&)> build;
    std::function<Optimizer(const Module&)> optimizer;
    std::int64_t classes;
    std::int64_t batch_size;
    std::int64_t height;
    std::int64_t width;
    bool labels_pixels = false;
    double ignored_share = 0;  ///< Of the pixels' labels.
  };

  static Definition define(const std::string& model);

  /// Unset sizes default to those of the PyTorch baseline, or else to the recipe's.
  Workload(const std::string& model_name, const Execution& execution, std::optional<std::int64_t> batch_size,
           std::optional<std::int64_t> image_size = {});
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;

  /// Fills the images and labels with random values. Until then they are not allocated, which a memory estimate needs.
  void fill_inputs();
  /// Returns the loss.
  Tensor train_on(const Tensor& x, const Tensor& y);

  Definition definition;
  std::int64_t whole_batch;  ///< The batch size over all ranks.
  Tensor images;
  Tensor labels;
  std::unique_ptr<Module> model;
  Optimizer optimizer;
  Amp amp;
  Captured<std::function<Tensor(const Tensor&, const Tensor&)>> step;
};

}  // namespace halftone::train
