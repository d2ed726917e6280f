// Cross-entropy of scores that are resized as they are read. They are FP32 [N, h, w, classes], with the classes padded
// to whole packs, and the targets are dense [N, H, W].
#pragma once

#include <cfloat>

#include "layers/loss/kernels.h"
#include "layers/resize/kernels.h"

namespace halftone::detail {

struct ResizedLoss : ResizeShape {
  ClassWeighting weighting;
  const float* scores = nullptr;
  Input targets;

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
  float* losses = nullptr;
  float* target_weights = nullptr;
  float* log_sums = nullptr;  ///< Of the exponentials of a target's scores.

  HT_PORTABLE void operator()(int64_t index) const {
    const auto label = targets.get<int64_t>(index);
    losses[index] = target_weights[index] = log_sums[index] = 0;
    if (label == weighting.ignore_index) return;
    if (label < 0 || label >= channels) {
      fault.raise(label, channels);
      losses[index] = NAN;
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
        own = first + i == label ? values[i] : own;
      }
      sum *= expf(before - largest);
      HT_UNROLL
      for (const float value : values) sum += expf(value - largest);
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
    log_sums[index] = log_sum;
  }
};

/// Takes the gradient back across the width, to FP32 [N, H, w, padded classes]. One index is a pack of that.
struct ResizedLossBackward : ResizedLoss {
  const float* log_sums = nullptr;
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
    const float per_target = divisor == nullptr ? 1 : *divisor == 0 ? 0 : 1 / *divisor;

    float sums[kPack] = {};
    const ResizeAxis::Range xs = width.covering(at.x);
    for (int x = xs.begin; x < xs.end; ++x) {
      const int64_t pixel = (at.image * height.output + at.y) * width.output + x;
      const auto label = targets.get<int64_t>(pixel);
      const ResizeAxis::Taps across = width.taps(x);
      const float weight = across.weight_of(at.x);
      if (label == weighting.ignore_index || weight == 0) continue;
      // NaN for a bad label, so that a plain optimizer skips the step too.
      const float own = label >= 0 && label < channels ? (1 - weighting.smoothing) * weighting.weight_of(label) : NAN;
      const float factor = weight * per_target * grad[has_grad_for_each ? pixel : 0];
      const float log_sum = log_sums[pixel];
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) {
        const float neighbour = across.first < at.x ? left[i] : right[i];
        const float score = weight == 1 ? middle[i] : weight * middle[i] + (1 - weight) * neighbour;
        sums[i] +=
            factor * ((own + all_spread) * expf(score - log_sum) - (at.first + i == label ? own : 0) - spread[i]);
      }
    }
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) sums[i] = at.first + i < channels ? sums[i] : 0;
    store_pack(row_grads + index * kPack, sums);
  }
};

}  // namespace halftone::detail
