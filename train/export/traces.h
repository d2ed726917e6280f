// Tracing a model at other sizes than its examples', and comparing what it does there.
#pragma once

#include <halftone/core/module.h>

#include <variant>

#include "core/tensor/tracer.h"

namespace halftone::train::onnx {

using detail::Trace;
using Forward = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// The shape of each input.
using Point = std::vector<Shape>;

/// How the model acts at one point, beside another.
struct Verdict {
  enum Kind : std::uint8_t { Same, Refused, Differs };  // Same allows other numbers and shapes.
  Kind kind = Same;
  std::string reason{};
};

class Tracing {
 public:
  /// Throws what the model throws for the examples.
  Tracing(Forward forward, std::vector<Tensor> examples, bool wants_half);

  const Point& example() const { return example_; }
  Verdict compare(const Point& base, const Point& other);
  /// Of a point that compare() has not found refused.
  const Trace& at(const Point& point) const { return std::get<Trace>(traces_.at(point)); }

 private:
  Trace trace(const Point& point) const;

  Forward forward_;
  std::vector<Tensor> examples_;
  bool wants_half_;
  Point example_;
  std::map<Point, std::variant<Trace, std::string>> traces_;  ///< Or what the model threw.
};

}  // namespace halftone::train::onnx
