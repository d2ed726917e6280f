// A model's C++ sees its sizes as plain integers, so a trace holds them as numbers. Traces at many sizes show how each
// number follows from the tensors' shapes, and the graph then computes it in that way.
#pragma once

#include <halftone/core/error.h>

#include "train/export/graph.h"

namespace halftone::train::onnx {

/// One integer, in each of the traces.
using Series = std::vector<std::int64_t>;

bool is_constant(const Series& series);

/// The graph cannot follow a change of some free size. With fewer free sizes it may still be exported.
class SizeError : public Error {
 public:
  using Error::Error;
};

class Sizes {
 public:
  explicit Sizes(Graph& graph) : graph_(graph) {}

  void note_dimension(const Series& series, const Value& tensor, std::int64_t dim);
  /// Int64 [1], from the dimensions that have been noted. Undefined if no formula that it tries gives the series.
  Value explain(const Series& series);

 private:
  struct Known {
    Series series;
    Value tensor{};  ///< Undefined for a series that was explained.
    std::int64_t dim = 0;
    Value value{};  ///< Made when it is first needed.
  };

  Value value_of(std::size_t known);
  Value by_pairs(const Series& series);
  Value by_division(const Series& series);
  Value by_three_factors(const Series& series);

  Graph& graph_;
  std::vector<Known> known_;
  std::map<Series, std::size_t> places_;
};

}  // namespace halftone::train::onnx
