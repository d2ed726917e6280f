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
  /// A layer that AmpOptions::fp8 may apply to. The errors are those of FP8 against FP16, as the root mean square of
  /// the difference over that of the value. For a layer that stays in FP16 they are from its calibration.
  struct Fp8Layer {
    enum class Choice : std::uint8_t {
      Fp8,
      Inaccurate,
      Slower,
      NotCalibrated,  ///< It is grouped, transposed, at another precision or not a product, or had no backward pass.
    };

    std::string name;
    Choice choice = Choice::NotCalibrated;
    double output_error = 0;  ///< Before a norm, with each channel normalised.
    double input_gradient_error = 0;
    double weight_gradient_error = 0;
    double loss_error = 0;  ///< How far this layer alone moves a sample's loss, relative to the batch's.
    // Shares of the values and gradients in FP8 that are not zero.
    double saturated = 0;
    double underflowing = 0;
  };

  std::vector<Op> ops;  ///< In the order that they first ran. Ops of one name in one layer are counted together.
  std::vector<Parameter> parameters;
  double loss_scale = 1;
  std::vector<Fp8Layer> fp8_layers{};
};

/// "fp8", "inaccurate", "slower" or "not_calibrated".
const char* name_of(NumericsReport::Fp8Layer::Choice choice);

/// A table of the ops, one of the FP8 layers if there are any, and the parameters that need attention.
std::string to_string(const NumericsReport& report);

}  // namespace halftone
