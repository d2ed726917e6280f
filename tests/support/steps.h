// Running one test of a training step at every precision level, eagerly and captured.
#pragma once

#include <halftone/halftone.h>

#include "tests/support/catch.h"
#include "tests/support/compare.h"

namespace halftone::test {

using Step = std::function<Tensor(const Tensor&, const Tensor&)>;

inline Step maybe_captured(bool captured, const Step& step) { return captured ? Step(capture(step)) : step; }

struct Setup {
  Level level;
  DType half;
  bool captured;

  /// The type that convolutions and linear layers run in.
  DType dtype() const { return level == Level::O0 ? DType::Float32 : half; }
  bool scales_dynamically() const { return dtype() == DType::Float16; }
  /// Toy gradients near 1 would overflow at the usual first scale.
  AmpOptions options() const { return {.half = half, .initial_scale = 1024}; }
  /// For a result that went through a few roundings.
  double tolerance() const { return 3 * rounding_error(dtype()) + 1e-6; }
  Step wrap(const Step& step) const { return maybe_captured(captured, step); }
};

/// Runs `test` in a section for each setup: `-c "O2 fp16 captured"` picks one.
inline void for_each_setup(const std::function<void(const Setup&)>& test) {
  for (const Level level : {Level::O0, Level::O1, Level::O2, Level::O3}) {
    for (const DType half : {DType::Float16, DType::BFloat16}) {
      if (level == Level::O0 && half == DType::BFloat16) continue;
      for (const bool captured : {false, true}) {
        const Setup setup{level, half, captured};
        DYNAMIC_SECTION("O" << static_cast<int>(level) << " " << name_of(setup.dtype())
                            << (captured ? " captured" : " eager")) {
          manual_seed(0);
          test(setup);
        }
      }
    }
  }
}

inline Tensor row(const std::vector<double>& values) { return tensor(values).unsqueeze(0); }
inline Tensor column(const std::vector<double>& values) { return tensor(values).unsqueeze(1); }
inline Tensor scalar(double value) { return full({}, value); }

inline void give_gradient(const Tensor& parameter, const Tensor& gradient) { sum(parameter * gradient).backward(); }

/// Computes the dot product of its input with `weights`, whose gradient is therefore the input.
inline Linear dot_product(const std::vector<double>& weights) {
  Linear layer(static_cast<std::int64_t>(weights.size()), 1, {.bias = false});
  layer.load_state_dict({{"weight", row(weights)}});
  return layer;
}

inline Tensor weights_of(const Linear& layer) { return layer.state_dict().at("weight"); }

/// `loss`, with its gradient multiplied by `factor`. An infinite one overflows in any type, under a finite loss.
inline Tensor amplify_gradient(const Tensor& loss, const Tensor& factor) {
  return with_backward("amplify_gradient", loss.detach().clone(), {loss}, {factor},
                       [](const Backward& backward) { return std::vector{backward.grad * backward.saved[0]}; });
}

/// A step that descends the sum of the outputs, which it returns. Its second argument amplifies the gradient.
inline Step descend_output(const Setup& setup, Module& model, Amp& amp) {
  return setup.wrap([&](const Tensor& input, const Tensor& factor) {
    Tensor output = sum(model(input));
    amp.backward(amplify_gradient(output, factor));
    amp.step();
    return output;
  });
}

/// A step that descends the cross-entropy of an input and its labels, which it returns.
inline Step descend_cross_entropy(const Setup& setup, Module& model, Amp& amp,
                                  const CrossEntropyOptions& options = {}) {
  return setup.wrap([&model, &amp, options](const Tensor& input, const Tensor& labels) {
    Tensor loss = cross_entropy(model(input), labels, options);
    amp.backward(loss);
    amp.step();
    return loss;
  });
}

}  // namespace halftone::test
