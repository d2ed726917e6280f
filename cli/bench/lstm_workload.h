// One LSTM layer's forward and backward pass, as benchmarks/torch_baseline.py defines it: the gradients of the input
// and the weights from a random one of the output, and no update.
#pragma once

#include <halftone/core/capture.h>
#include <halftone/layers/lstm.h>

#include "train/config/recipe.h"

namespace halftone::train {

class LstmWorkload {
 public:
  struct Sizes {
    std::int64_t steps;
    std::int64_t batch;
    std::int64_t features;
    std::int64_t hidden;
    bool bidirectional = false;
  };
  /// The workloads that the PyTorch baseline also has.
  static const std::vector<std::pair<std::string, Sizes>>& named();

  LstmWorkload(const Sizes& sizes, const Execution& execution);
  LstmWorkload(const LstmWorkload&) = delete;
  LstmWorkload& operator=(const LstmWorkload&) = delete;

  LSTM model;
  Tensor input;
  Tensor output_grad;
  Captured<std::function<void()>> step;
};

}  // namespace halftone::train
