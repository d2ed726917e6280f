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
/// losses or their gradient, the scores' gradient, and the saved normalisers.
struct ClassLoss : PackedLines<5>, ClassWeighting {
  bool takes_logits = true;
  Input scores;
  Input targets;

  HT_PORTABLE bool is_class(int64_t label) const { return label >= 0 && label < length; }
  /// Each class's share of the target distribution, apart from the label's own.
  HT_PORTABLE float spread() const { return smoothing / static_cast<float>(length); }

  template <class Team>
  HT_PORTABLE Normaliser normaliser(int64_t start, Team team) const {
    return takes_logits ? normaliser_of(*this, scores, start, team) : Normaliser{0, 0};
  }
  /// The weights of a pack's classes, and 0 past them.
  HT_PORTABLE void get_weights(LinePack pack, float (&weights)[kPack]) const {
    if (class_weights) return pack.get(class_weights, 0, 1, weights);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) weights[i] = i < pack.count ? 1 : 0;
  }
};

struct ClassLossForward : ClassLoss {
  Fault fault;
  float* losses = nullptr;
  float* target_weights = nullptr;    ///< Laid out as the losses.
  Normaliser* normalisers = nullptr;  ///< The same, if they are saved.

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const auto label = targets.get<int64_t>(start.of[1]);
    float loss = 0;
    float weight = 0;
    Normaliser line{};
    if (label != ignore_index && !is_class(label)) {
      fault.raise(label, length);
      loss = NAN;
    } else if (label != ignore_index) {
      line = normaliser(start.of[0], team);
      weight = weight_of(label);
      loss = (1 - smoothing) * weight * -line.log_probability(scores.get(start.of[0] + label * step[0]));
      if (smoothing > 0) loss += spread() * weighted_surprises(line, start.of[0], team);
    }
    if (team.lane() != 0) return;
    losses[start.of[2]] = loss;
    target_weights[start.of[2]] = weight;
    if (normalisers != nullptr) normalisers[start.of[4]] = line;
  }

 private:
  template <class Team>
  HT_PORTABLE float weighted_surprises(Normaliser line, int64_t start, Team team) const {
    float sum = 0;
    for_each_pack(start, team, [&](LinePack pack) {
      float values[kPack];
      float weights[kPack];
      pack.get(scores, start, step[0], values);
      get_weights(pack, weights);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sum -= weights[i] * line.log_probability(values[i]);
    });
    return team.reduce(sum, Plus{});
  }
};

struct ClassLossBackward : ClassLoss {
  const Normaliser* normalisers = nullptr;  ///< Without them, they are computed again.
  const float* grad = nullptr;
  const float* divisor = nullptr;  ///< For a mean.
  Output scores_grad;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const auto label = targets.get<int64_t>(start.of[1]);
    float values[kPack] = {};
    if (label == ignore_index || !is_class(label) || (divisor != nullptr && *divisor == 0)) {
      // NaN for a bad label, so that a plain optimizer skips the step too.
      HT_UNROLL
      for (float& value : values) value = label == ignore_index || is_class(label) ? 0 : NAN;
      return for_each_pack(start.of[0], team,
                           [&](LinePack pack) { pack.set(scores_grad, start.of[3], step[3], values); });
    }
    const float factor = grad[start.of[2]] / (divisor != nullptr ? *divisor : 1);
    const float own = (1 - smoothing) * weight_of(label);
    const float total = own + (smoothing > 0 ? spread() * all_weights(team) : 0);
    const Normaliser line = normalisers != nullptr ? normalisers[start.of[4]] : normaliser(start.of[0], team);
    for_each_pack(start.of[0], team, [&](LinePack pack) {
      float weights[kPack] = {};
      if (takes_logits) pack.get(scores, start.of[0], step[0], values);
      if (smoothing > 0) get_weights(pack, weights);
      const auto place = static_cast<int>(lesser<int64_t>(greater<int64_t>(label - pack.first, -1), kPack));
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float predicted = takes_logits ? total * expf(line.log_probability(values[i])) : 0;
        values[i] = factor * (predicted - ((i == place ? own : 0) + spread() * weights[i]));
      }
      pack.set(scores_grad, start.of[3], step[3], values);
    });
  }

 private:
  template <class Team>
  HT_PORTABLE float all_weights(Team team) const {
    if (!class_weights) return static_cast<float>(length);
    float sum = 0;
    for (int64_t i = team.lane(); i < length; i += Team::kSize) sum += weight_of(i);
    return team.reduce(sum, Plus{});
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
