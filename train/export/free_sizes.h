// Which sizes of its inputs a model lets vary, how far, and at which of them it is traced.
//
// A formula is only as good as the traces that it fits. So they reach both ends of each size's range, where a minimum
// or a maximum shows, and lie on both sides of a step of each quotient. Where the range ends because the model does
// something else beyond it, the file refuses those sizes.
#pragma once

#include "train/export/traces.h"

namespace halftone::train::onnx {

/// A size that one or more inputs have in the same dimension.
struct Axis {
  static constexpr std::int64_t kUnbounded = INT32_MAX;

  std::int64_t dim = 0;
  std::int64_t size = 0;  ///< In the examples.
  std::vector<std::size_t> inputs{};
  std::int64_t step = 1;  ///< The model takes its multiples. 0 if the size is fixed.
  std::int64_t least = 0;
  std::int64_t most = kUnbounded;
  /// Why it is fixed or limited where the model itself is not. The file must then check `step`, `least` and `most`.
  std::string limit{};

  bool is_batch() const { return dim == 0 && inputs.front() == 0; }
};

/// The sizes that the file takes, as a noun phrase.
std::string text_of(const Axis& axis);

/// Every axis of the examples, with its step.
std::vector<Axis> find_axes(Tracing& tracing);

/// Traces that differ only in their numbers and shapes. Narrows the axes to where that holds, and throws SizeError if
/// that is no simple range.
std::vector<Trace> survey(Tracing& tracing, std::vector<Axis>& axes);

}  // namespace halftone::train::onnx
