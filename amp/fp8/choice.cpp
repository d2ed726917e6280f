#include "amp/fp8/choice.h"

#include <algorithm>
#include <numeric>

namespace halftone::detail {
namespace {

// Rounding alone gives an output an error of about 0.05, and a gradient 0.06. Much more comes from cancellation, as
// where an input has a large mean.
const float kMostOutputError = getenv("HT_OUT") ? atof(getenv("HT_OUT")) : 0.2F;
const float kMostGradientError = getenv("HT_GRAD") ? atof(getenv("HT_GRAD")) : 0.5F;
/// For all layers together, whose changes add as independent noise does.
const float kMostLossChange = getenv("HT_LOSS") ? atof(getenv("HT_LOSS")) : 1.0F;

const float kPlainOutputError = getenv("HT_PLAIN") ? atof(getenv("HT_PLAIN")) : 0.075F;
const float kMostOwnLossChange = getenv("HT_OWN") ? atof(getenv("HT_OWN")) : 0.2F;

float ratio(double error, double signal) { return error == 0 ? 0 : static_cast<float>(std::sqrt(error / signal)); }

}  // namespace

Fp8Errors errors_of(const Fp8Comparison& comparison, double loss) {
  // A signal of zeros must not look like an overflow.
  constexpr double kTiny = 1e-30;
  const auto relative = [](const Fp8Difference& difference) {
    return ratio(difference.error, difference.signal + kTiny);
  };
  return {relative(comparison.output), relative(comparison.input_grad), relative(comparison.weight_grad),
          ratio(comparison.output.effect, loss * loss + kTiny)};
}

std::vector<Fp8Choice> choose_layers(const std::vector<Fp8Candidate>& candidates) {
  std::vector<std::size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return candidates[index].errors.loss; });
  std::vector<Fp8Choice> choices(candidates.size());
  float squares = 0;
  for (const std::size_t index : order) {
    const auto& [errors, is_slower] = candidates[index];
    const float with_this = squares + errors.loss * errors.loss;
    const bool is_accurate = errors.output <= kMostOutputError &&
                             std::max(errors.input_gradient, errors.weight_gradient) <= kMostGradientError &&
                             (errors.output <= kPlainOutputError || errors.loss <= kMostOwnLossChange) &&
                             with_this <= kMostLossChange * kMostLossChange;
    choices[index] = is_slower ? Fp8Choice::Slower : is_accurate ? Fp8Choice::Fp8 : Fp8Choice::Inaccurate;
    if (choices[index] == Fp8Choice::Fp8) squares = with_this;
  }
  return choices;
}

}  // namespace halftone::detail
