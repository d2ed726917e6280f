// A segmenter's scores for whole images, from sliding windows, several scales and mirror images.
#pragma once

#include "train/tasks/task.h"

namespace halftone::train {

class Scanner {
 public:
  /// Without a window in `options`, it takes the run's if that has one.
  Scanner(Module& model, const RunDescription& run, ScanOptions options);

  /// Logits [N, classes, H, W]. Windows average their logits where they overlap. Scales and mirror images average their
  /// probabilities, whose logarithm is then the result.
  Tensor operator()(const Tensor& images);

 private:
  Tensor at_scale(const Tensor& images, double scale);
  Tensor in_windows(const Tensor& images, Size2d window);

  std::int64_t classes_;
  ScanOptions options_;
  std::function<Tensor(const Tensor&)> model_;
};

}  // namespace halftone::train
