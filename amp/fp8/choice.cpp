#include "amp/fp8/choice.h"

#include <algorithm>
#include <numeric>

namespace halftone::detail {
namespace {

// Rounding alone gives an output an error of about 0.05, and a gradient 0.06. More comes from cancellation, as where an
// input has a large mean.
constexpr float kMostOutputError = 0.2F;
constexpr float kMostGradientError = 0.5F;
// Neither a larger error nor a large effect on the loss harms by itself. A new deep network has the second in its early
// layers, and trains well. The few layers that cost a pretrained ResNet-50 five points have both.
constexpr float kUsualOutputError = 0.075F;
constexpr float kMostOwnLossError = 0.2F;
/// For all layers together, whose effects add as independent noise does.
constexpr float kMostLossError = 1;
/// The share of all the candidates' time that the chosen ones must save. Each is timed as if its neighbours were in FP8
/// too, so a few that are scattered through a network promise a small gain and bring a loss.
constexpr double kLeastGain = 0.1;

float ratio(double error, double signal) { return error == 0 ? 0 : static_cast<float>(std::sqrt(error / signal)); }

}  // namespace

bool Fp8Errors::are_tolerable() const {
  return output <= kMostOutputError && std::max(input_gradient, weight_gradient) <= kMostGradientError;
}

Fp8Errors errors_of(const Fp8Comparison& comparison) {
  // A signal of zeros must not look like an overflow.
  constexpr double kTiny = 1e-30;
  const auto relative = [](const Fp8Difference& difference) {
    return ratio(difference.error, difference.signal + kTiny);
  };
  return {relative(comparison.output), relative(comparison.input_grad), relative(comparison.weight_grad),
          ratio(comparison.output.effect, comparison.loss_squares + kTiny)};
}

std::vector<Fp8Choice> choose_layers(const std::vector<Fp8Candidate>& candidates) {
  std::vector<std::size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return candidates[index].errors.loss; });
  std::vector<Fp8Choice> choices(candidates.size());
  float squares = 0;
  Fp8Times network;
  for (const std::size_t index : order) {
    const auto& [errors, times] = candidates[index];
    const bool is_slower = times && times->fp8 >= times->fp16;
    const float with_this = squares + errors.loss * errors.loss;
    const bool is_accurate = errors.are_tolerable() &&
                             (errors.output <= kUsualOutputError || errors.loss <= kMostOwnLossError) &&
                             with_this <= kMostLossError * kMostLossError;
    choices[index] = is_slower ? Fp8Choice::Slower : is_accurate ? Fp8Choice::Fp8 : Fp8Choice::Inaccurate;
    if (choices[index] == Fp8Choice::Fp8) squares = with_this;
    if (times) network = network + Fp8Times{times->fp16, choices[index] == Fp8Choice::Fp8 ? times->fp8 : times->fp16};
  }
  if (network.fp8 > (1 - kLeastGain) * network.fp16) std::ranges::replace(choices, Fp8Choice::Fp8, Fp8Choice::Slower);
  return choices;
}

}  // namespace halftone::detail
