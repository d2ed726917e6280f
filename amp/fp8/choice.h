// Which layers run in FP8, from what the calibration has measured.
#pragma once

#include <vector>

#include "core/fp8/layers.h"

namespace halftone::detail {

/// Relative errors against FP16, as root mean squares. See NumericsReport::Fp8Layer.
struct Fp8Errors {
  float output = 0;
  float input_gradient = 0;
  float weight_gradient = 0;
  float loss = 0;

  bool are_finite() const { return is_finite(output + input_gradient + weight_gradient + loss); }
  /// Whether they are below the limits that hold whatever the effect on the loss.
  bool are_tolerable() const;
};

Fp8Errors errors_of(const Fp8Comparison& comparison);

struct Fp8Candidate {
  Fp8Errors errors;
  std::optional<Fp8Times> times{};
};

std::vector<Fp8Choice> choose_layers(const std::vector<Fp8Candidate>& candidates);

}  // namespace halftone::detail
