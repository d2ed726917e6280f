#pragma once

#include "core/kernels/lines.h"

namespace halftone::detail {

struct MeanOrZero {
  int64_t count = 1;
  const float* sum = nullptr;
  const float* divisor = nullptr;
  float* mean = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const { *mean = *divisor == 0 ? *sum * 0 : *sum / *divisor; }
};

struct ClassWeighting {
  float smoothing = 0;
  int64_t ignore_index = 0;
  Input class_weights;

  HT_PORTABLE float weight_of(int64_t label) const { return class_weights ? class_weights.get(label) : 1; }
};

/// Cross-entropy and NLL. A line runs along the classes; its operands are the scores, the targets, the per-target
/// losses or their gradient, and the scores' gradient.
struct ClassLoss : Lines<4>, ClassWeighting {
  bool takes_logits = true;
  Input scores;
  Input targets;

  HT_PORTABLE bool is_class(int64_t label) const { return label >= 0 && label < length; }
  /// Each class's share of the target distribution, apart from the label's own.
  HT_PORTABLE float spread() const { return smoothing / static_cast<float>(length); }

  template <class Team>
  HT_PORTABLE Normaliser normaliser(int64_t start, Team team) const {
    return takes_logits ? normaliser_of(scores, start, step[0], length, team) : Normaliser{0, 0};
  }
};

struct ClassLossForward : ClassLoss {
  Fault fault;
  float* losses = nullptr;
  float* target_weights = nullptr;  ///< Laid out as the losses.

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const auto label = targets.get<int64_t>(start.of[1]);
    float loss = 0;
    float weight = 0;
    if (label != ignore_index && !is_class(label)) {
      fault.raise(label, length);
      loss = NAN;
    } else if (label != ignore_index) {
      const Normaliser line = normaliser(start.of[0], team);
      const auto surprise = [&](int64_t i) { return -line.log_probability(scores.get(start.of[0] + i * step[0])); };
      weight = weight_of(label);
      loss = (1 - smoothing) * weight * surprise(label);
      if (smoothing > 0) {
        float sum = 0;
        for (int64_t i = team.lane(); i < length; i += Team::kSize) sum += weight_of(i) * surprise(i);
        loss += spread() * team.reduce(sum, Plus{});
      }
    }
    if (team.lane() != 0) return;
    losses[start.of[2]] = loss;
    target_weights[start.of[2]] = weight;
  }
};

struct ClassLossBackward : ClassLoss {
  const float* grad = nullptr;
  const float* divisor = nullptr;  ///< For a mean.
  Output scores_grad;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const auto label = targets.get<int64_t>(start.of[1]);
    if (label == ignore_index || !is_class(label) || (divisor != nullptr && *divisor == 0)) {
      // NaN for a bad label, so that a plain optimizer skips the step too.
      const float value = label == ignore_index || is_class(label) ? 0 : NAN;
      for (int64_t i = team.lane(); i < length; i += Team::kSize) scores_grad.set(start.of[3] + i * step[3], value);
      return;
    }
    const float factor = grad[start.of[2]] / (divisor != nullptr ? *divisor : 1);
    const float own = (1 - smoothing) * weight_of(label);
    float total = own;
    if (smoothing > 0) {
      float sum = 0;
      for (int64_t i = team.lane(); i < length; i += Team::kSize) sum += weight_of(i);
      total += spread() * team.reduce(sum, Plus{});
    }
    const Normaliser line = normaliser(start.of[0], team);
    for (int64_t i = team.lane(); i < length; i += Team::kSize) {
      const float predicted =
          takes_logits ? total * expf(line.log_probability(scores.get(start.of[0] + i * step[0]))) : 0;
      const float wanted = (i == label ? own : 0) + spread() * weight_of(i);
      scores_grad.set(start.of[3] + i * step[3], factor * (predicted - wanted));
    }
  }
};

enum class PointLossKind : std::uint8_t { Squared, SmoothL1, Logistic };

/// The losses that compare element with element. The operands are the input, the target, the two weights, the
/// per-element losses or their gradient, and the gradient that backward writes.
struct PointLoss {
  PointLossKind kind = PointLossKind::Squared;
  float beta = 0;
  Strided<6> walk;
  Input input;
  Input target;
  Input weight;
  Input positive_weight;

  struct Terms {
    float loss;
    float by_input;
    float by_target;
  };

  HT_PORTABLE Terms terms(const Strided<6>::Offsets& at) const {
    const float x = input.get(at.of[0]);
    const float y = target.get(at.of[1]);
    const float error = x - y;
    switch (kind) {
      case PointLossKind::Squared: return {error * error, 2 * error, -2 * error};
      case PointLossKind::SmoothL1: {
        if (fabsf(error) < beta) return {0.5F * error * error / beta, error / beta, -error / beta};
        const float sign = error > 0 ? 1 : (error < 0 ? -1 : error);
        return {fabsf(error) - 0.5F * beta, sign, -sign};
      }
      case PointLossKind::Logistic: break;
    }
    // -log(sigmoid(x)) and -log(sigmoid(-x)), in the form that overflows for neither sign.
    const float tail = log1pf(expf(-fabsf(x)));
    const float if_positive = tail + (x < 0 ? -x : 0);
    const float if_negative = tail + (x > 0 ? x : 0);
    const float w = weight ? weight.get(at.of[2]) : 1;
    const float p = positive_weight ? positive_weight.get(at.of[3]) : 1;
    return {w * (p * y * if_positive + (1 - y) * if_negative),
            w * ((1 - y) * expf(-if_positive) - p * y * expf(-if_negative)), w * (p * if_positive - if_negative)};
  }
};

/// A row is a chunk of `length` elements. It writes their sum, so that no FP32 tensor of the input's size is made,
/// or each element's loss.
struct PointLossForward : PointLoss {
  int64_t count = 0;
  int64_t length = 0;
  int64_t elements = 0;
  float* chunk_sums = nullptr;
  float* losses = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t chunk, Team team) const {
    float sum = 0;
    for (int64_t i = chunk * length + team.lane(); i < lesser((chunk + 1) * length, elements); i += Team::kSize) {
      const auto at = walk.offsets(i);
      const float loss = terms(at).loss;
      sum += loss;
      if (losses != nullptr) losses[at.of[4]] = loss;
    }
    sum = team.reduce(sum, Plus{});
    if (chunk_sums != nullptr && team.lane() == 0) chunk_sums[chunk] = sum;
  }
};

struct PointLossBackward : PointLoss {
  int64_t count = 0;
  float factor = 1;
  const float* grad = nullptr;
  Output input_grad;
  Output target_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto at = walk.offsets(index);
    const Terms each = terms(at);
    const float upstream = grad[at.of[4]] * factor;
    if (input_grad) input_grad.set(at.of[5], upstream * each.by_input);
    if (target_grad) target_grad.set(at.of[5], upstream * each.by_target);
  }
};

}  // namespace halftone::detail
