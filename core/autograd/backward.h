#pragma once

#include "core/autograd/tape.h"

namespace halftone::detail {

struct BackwardSettings {
  bool retains_graph = false;
  /// The loss scale that the seed carries, as an FP32 scalar; undefined for none. It becomes the leaves' gradient
  /// scale.
  Tensor scale{};
  /// If set, only the leaves that it accepts get a gradient, and the work for the others is left out.
  std::function<bool(const Tensor& leaf)> accepts_leaf{};
};

/// Tensor::backward(), with these settings.
void run_backward(const Tensor& result, const Tensor& gradient, const BackwardSettings& settings);

}  // namespace halftone::detail
