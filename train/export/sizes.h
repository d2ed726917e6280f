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

/// A series for which a formula is sought. A clamped one may hold its least and its greatest value where the formula
/// passes them, as min(x, 100) does.
struct Wanted {
  Wanted(const Series& all, bool is_clamped);

  const Series& series;
  std::vector<std::size_t> exact;  ///< The traces in which it is not clamped. Empty if they are too few.
  // Of those, the ones with its lowest and its highest value, and what divides all their differences.
  std::size_t lowest = 0;
  std::size_t highest = 0;
  std::int64_t unit = 0;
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
  Value by_one(const Wanted& wanted);
  Value by_pairs(const Wanted& wanted);
  Value by_quotient(const Wanted& wanted);
  Value by_remainder(const Wanted& wanted);
  Value by_three_factors(const Wanted& wanted);

  Graph& graph_;
  std::vector<Known> known_;
  std::map<Series, std::size_t> places_;
};

}  // namespace halftone::train::onnx
