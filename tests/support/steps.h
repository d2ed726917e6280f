// Running one test of a training step at every precision level, eagerly and captured.
#pragma once

#include "tests/support/compare.h"

namespace halftone::test {

using Step = std::function<Tensor(const Tensor&, const Tensor&)>;

inline Step maybe_captured(bool captured, const Step& step) { return captured ? Step(capture(step)) : step; }

struct Setup {
  Level level;
  DType half = DType::Float16;
  bool captured = false;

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

/// Normal values for a shape of N, H, W, C, seen as N, C, H, W.
inline Tensor random_maps(const Shape& shape) { return randn(shape).permute({0, 3, 1, 2}); }

/// Captures `body` and runs it once.
PlanSummary plan_of(const auto& body, const auto&... inputs) {
  auto step = capture(body);
  step(inputs...);
  return step.last_plan();
}

inline std::int64_t launches_with(const PlanSummary& plan, std::string_view part) {
  return std::ranges::count_if(plan.launches, [&](const auto& name) { return name.find(part) != std::string::npos; });
}

inline void give_gradient(const Tensor& parameter, const Tensor& gradient) { sum(parameter * gradient).backward(); }

/// A copy of the gradients of the parameters that have one, end to end in FP32.
inline Tensor all_gradients(const Module& model) {
  std::vector<Tensor> parts;
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.grad().defined()) parts.push_back(parameter.grad().to(DType::Float32).reshape({-1}));
  }
  return cat(parts, 0).clone();
}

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

/// Backpropagates and updates. Returns what Amp::backward does.
inline Tensor take_step(Amp& amp, const Tensor& loss) {
  Tensor whole = amp.backward(loss);
  amp.step();
  return whole;
}

/// A step that descends the sum of the outputs, which it returns. Its second argument amplifies the gradient.
inline Step descend_output(const Setup& setup, Module& model, Amp& amp) {
  return setup.wrap([&](const Tensor& input, const Tensor& factor) {
    Tensor output = sum(model(input));
    take_step(amp, amplify_gradient(output, factor));
    return output;
  });
}

/// A step that descends the cross-entropy of an input and its labels, which it returns.
inline Step descend_cross_entropy(const Setup& setup, Module& model, Amp& amp,
                                  const CrossEntropyOptions& options = {}) {
  return setup.wrap([&model, &amp, options](const Tensor& input, const Tensor& labels) {
    return take_step(amp, cross_entropy(model(input), labels, options));
  });
}

/// A model with its optimizer, an Amp at the setup's level and half type, and the two steps above. The optimizer is SGD
/// unless it is given AdamOptions.
template <class Model, class Options = SgdOptions>
struct Rig {
  Rig(const Setup& setup, Model&& given, const Options& options = {}, AmpOptions amp_options = {})
      : model(std::forward<Model>(given)),
        optimizer(model.parameters(), options),
        amp(model, optimizer, setup.level, with_half(std::move(amp_options), setup.half)),
        descend(descend_output(setup, model, amp)),
        classify(descend_cross_entropy(setup, model, amp)) {}

  static AmpOptions with_half(AmpOptions options, DType half) {
    options.half = half;
    return options;
  }

  Model model;
  std::conditional_t<std::is_same_v<Options, AdamOptions>, Adam, SGD> optimizer;
  Amp amp;
  Step descend;
  Step classify;
};
/// It owns a model that is a temporary, and refers to any other.
template <class Model, class Options = SgdOptions>
Rig(const Setup&, Model&&, const Options& = {}, AmpOptions = {}) -> Rig<Model, Options>;

}  // namespace halftone::test
