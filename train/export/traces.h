// Finding the sizes of its inputs that a model lets vary, by tracing it at others.
#pragma once

#include <halftone/core/module.h>

#include "core/tensor/tracer.h"

namespace halftone::train::onnx {

using detail::Trace;
using Forward = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// A size that one or more inputs have in the same dimension.
struct Axis {
  std::int64_t dim = 0;
  std::int64_t size = 0;  ///< In the examples.
  std::vector<std::size_t> inputs{};
  // The model takes other sizes in these steps, upwards or downwards.
  std::int64_t step = 1;
  bool shrinks = false;
};

class Tracing {
 public:
  /// Throws what the model throws for the examples.
  Tracing(Forward forward, std::vector<Tensor> examples, bool wants_half);

  /// Those at whose other sizes the model runs the same ops. `refusal` gets the reason if the batch is not among them.
  std::vector<Axis> free_axes(std::string& refusal) const;
  /// Traces that differ only in their numbers and shapes. Throws SizeError if the axes are not free together.
  std::vector<Trace> over(const std::vector<Axis>& axes) const;

 private:
  Trace at(const std::vector<Axis>& axes, const Shape& steps) const;
  /// Empty if the model runs the same ops at a few other sizes.
  std::string objection_to(const Axis& axis) const;

  Forward forward_;
  std::vector<Tensor> examples_;
  bool wants_half_;
  Trace example_;
};

}  // namespace halftone::train::onnx
