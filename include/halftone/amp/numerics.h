#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace halftone {

struct ValueRange {
  std::int64_t count = 0;
  std::int64_t not_finite = 0;
  std::int64_t zeros = 0;
  // Of the values that are not zero: those below FP16's normal range, where it loses digits, and those that it would
  // round to zero. A tensor that is FP16 already has the latter among its zeros.
  std::int64_t subnormal = 0;
  std::int64_t underflowing = 0;
  // Of the finite values; 0 if there are none.
  double lowest = 0;
  double highest = 0;
};

/// See Amp::inspect(). Gradients are as stored, with the loss scale.
struct NumericsReport {
  struct Op {
    std::string layer;
    std::string name;
    DType dtype = DType::Float32;
    ValueRange output;
    ValueRange gradient;  ///< Of the output.
  };
  struct Parameter {
    std::string name;
    DType dtype = DType::Float32;
    bool frozen = false;
    ValueRange gradient;          ///< Its count is 0 if no gradient arrived.
    std::optional<bool> changed;  ///< Unset if every step was skipped.
  };

  std::vector<Op> ops;  ///< In the order that they first ran. Ops of one name in one layer are counted together.
  std::vector<Parameter> parameters;
  double loss_scale = 1;
};

/// A table of the ops, and the parameters that need attention.
std::string to_string(const NumericsReport& report);

}  // namespace halftone
