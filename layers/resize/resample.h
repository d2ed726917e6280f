// The op behind interpolate and the paddings that copy pixels.
#pragma once

#include <optional>

#include "core/tensor/tensor_impl.h"
#include "layers/resize/kernels.h"

namespace halftone::detail {

struct Resampling {
  ResizeAxis height;
  ResizeAxis width;

  /// Pending, and on the tape.
  Tensor apply(const std::string& name, const Tensor& input) const;
  /// The input's gradient, off the tape.
  Tensor backward(const std::string& name, const Tensor& grad, DType dtype) const;
};

struct Resampled {
  Tensor input;  ///< On the tape, if the result is.
  Resampling axes;
};

/// The input and axes of a pending resampling `x`, for an op that fuses the resampling, forward and backward. There are
/// none for a reflection, so the taps rise with the position.
std::optional<Resampled> bypass_resampling(const Tensor& x);

}  // namespace halftone::detail
