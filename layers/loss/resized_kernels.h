// Cross-entropy of scores that are resized as they are read. They are FP32 [N, h, w, classes], with the classes padded
// to whole packs, and the targets are dense [N, H, W].
#pragma once

#include <cfloat>

#include "layers/loss/kernels.h"
#include "layers/resize/kernels.h"

namespace halftone::detail {

/// What backward needs of a target, in one load.
struct alignas(8) ScoredTarget {
  static constexpr int kIgnored = -1;
  static constexpr int kBad = -2;

  float log_sum;  ///< Of the exponentials of its scores.
  int label;
};

/// Good to a few units in the last place near 0, which is where a softmax's large terms are.
HT_PORTABLE float quick_exp(float value) {
#ifdef __CUDA_ARCH__
  return __expf(value);
#else
  return expf(value);
#endif
}

struct ResizedLoss : ResizeShape {
  ClassWeighting weighting;
  const float* scores = nullptr;

  /// At the input's column x, between the two rows that `down` names.
  HT_PORTABLE void load(int64_t image, const ResizeAxis::Taps& down, int x, int first, float (&values)[kPack]) const {
    blend(down, values, [&](int y, float(&pixel)[kPack]) {
      unpack(load_pack(scores + ((image * height.input + y) * width.input + x) * packs() * kPack + first), pixel);
    });
  }
};

/// One index is a target.
struct ResizedLossForward : ResizedLoss {
  Fault fault;
  Input targets;
  float* losses = nullptr;
  float* target_weights = nullptr;
  ScoredTarget* scored = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto label = targets.get<int64_t>(index);
    const bool is_ignored = label == weighting.ignore_index;
    if (is_ignored || label < 0 || label >= channels) {
      if (!is_ignored) fault.raise(label, channels);
      losses[index] = is_ignored ? 0 : NAN;
      target_weights[index] = 0;
      scored[index] = {0, is_ignored ? ScoredTarget::kIgnored : ScoredTarget::kBad};
      return;
    }
    const Place at = place(index, height.output, width.output, 1);
    const ResizeAxis::Taps down = height.taps(at.y);
    const ResizeAxis::Taps across = width.taps(at.x);
    float largest = -FLT_MAX;
    float sum = 0;
    float own = 0;
    float weighted_scores = 0;
    float all_weights = 0;
    for (int first = 0; first < channels; first += kPack) {
      float values[kPack];
      blend(across, values, [&](int x, float(&column)[kPack]) { load(at.image, down, x, first, column); });
      const float before = largest;
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        if (first + i >= channels) values[i] = -INFINITY;
        largest = greater(largest, values[i]);
        own = first + i == static_cast<int>(label) ? values[i] : own;
      }
      sum *= quick_exp(before - largest);
      HT_UNROLL
      for (const float value : values) sum += quick_exp(value - largest);
      if (weighting.smoothing == 0) continue;
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        if (first + i >= channels) continue;
        weighted_scores += weighting.weight_of(first + i) * values[i];
        all_weights += weighting.weight_of(first + i);
      }
    }
    const float log_sum = largest + logf(sum);
    const float weight = weighting.weight_of(label);
    const float spread = weighting.smoothing / static_cast<float>(channels);
    losses[index] = (1 - weighting.smoothing) * weight * (largest - own + logf(sum)) +
                    spread * (all_weights * log_sum - weighted_scores);
    target_weights[index] = weight;
    scored[index] = {log_sum, static_cast<int>(label)};
  }
};

/// Takes the gradient back across the width, to FP32 [N, H, w, padded classes]. One index is a pack of that.
struct ResizedLossBackward : ResizedLoss {
  const ScoredTarget* scored = nullptr;
  const float* grad = nullptr;
  bool has_grad_for_each = false;
  const float* divisor = nullptr;  ///< For a mean.
  float* row_grads = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index, height.output, width.input, packs());
    const ResizeAxis::Taps down = height.taps(at.y);
    float left[kPack];
    float middle[kPack];
    float right[kPack];
    load(at.image, down, greater(at.x - 1, 0), at.first, left);
    load(at.image, down, at.x, at.first, middle);
    load(at.image, down, lesser(at.x + 1, width.input - 1), at.first, right);

    // The target distribution's weight on these classes and on all, apart from the label's own.
    float spread[kPack] = {};
    float all_spread = 0;
    if (weighting.smoothing > 0) {
      const float share = weighting.smoothing / static_cast<float>(channels);
      for (int each = 0; each < channels; ++each) all_spread += share * weighting.weight_of(each);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i)
        spread[i] = at.first + i < channels ? share * weighting.weight_of(at.first + i) : 0;
    }
    const float per_target = (divisor == nullptr ? 1
                              : *divisor == 0    ? 0
                                                 : 1 / *divisor) *
                             (has_grad_for_each ? 1 : *grad);

    float sums[kPack] = {};
    const int64_t line = (at.image * height.output + at.y) * width.output;
    const ResizeAxis::Range xs = width.covering(at.x);
    // No branch depends on a target, so that the next ones' loads need not wait.
    HT_UNROLL_SOME
    for (int x = xs.begin; x < xs.end; ++x) {
      const ScoredTarget target = scored[line + x];
      const ResizeAxis::Taps across = width.taps(x);
      const float weight = across.weight_of(at.x);
      const bool counts = target.label != ScoredTarget::kIgnored && weight != 0;
      // NaN for a bad label, so that a plain optimizer skips the step too.
      const float own = target.label >= 0 ? (1 - weighting.smoothing) * weighting.weight_of(target.label) : NAN;
      const float factor = weight * per_target * (has_grad_for_each ? grad[line + x] : 1);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float neighbour = across.first < at.x ? left[i] : right[i];
        const float score = weight == 1 ? middle[i] : weight * middle[i] + (1 - weight) * neighbour;
        const float wanted = (at.first + i == target.label ? own : 0) + spread[i];
        if (counts) sums[i] += factor * ((own + all_spread) * quick_exp(score - target.log_sum) - wanted);
      }
    }
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) sums[i] = at.first + i < channels ? sums[i] : 0;
    store_pack(row_grads + index * kPack, sums);
  }
};

}  // namespace halftone::detail
