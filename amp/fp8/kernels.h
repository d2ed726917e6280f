// The end of a step under FP8: what its kernels have observed becomes the next step's scales and frames.
#pragma once

#include "amp/kernels.h"
#include "core/fp8/records.h"

namespace halftone::detail {

/// An element is an Fp8Scale.
struct UpdateScales {
  int64_t count = 0;
  int ranks = 1;
  const Fp8Scale* by_rank = nullptr;       ///< [ranks, count]. Null for one rank.
  const StepDecision* decision = nullptr;  ///< May be null.
  const Scaler* scaler = nullptr;          ///< With the next step's loss scale, and still this one's `unscale`.
  Fp8Scale* scales = nullptr;
  volatile int* alarms = nullptr;  ///< In host memory. A layer's is set to the step at which saturation became lasting.

  HT_PORTABLE void operator()(int64_t index) const {
    const auto role = static_cast<Fp8Role>(index % kFp8Roles);
    Fp8Scale own = scales[index];
    float observed = own.observed;
    for (int rank = 0; by_rank != nullptr && rank < ranks; ++rank)
      observed = greater(observed, by_rank[rank * count + index].observed);
    const float amax = is_gradient(role) && observed > kAmaxOfZeros ? observed * scaler->unscale : observed;
    // A skipped step leaves no trace, and a tensor that it did not store keeps its scale.
    if ((decision == nullptr || decision->skip == 0) && observed > 0 && is_finite(amax)) {
      const bool was_lasting = own.saturation > kLasting;
      const bool saturated = own.amax > kAmaxOfZeros && observed > largest_of(format_of(role)) * own.scale;
      own.saturation += ((saturated ? 1 : 0) - own.saturation) / 16;
      if (!was_lasting && own.saturation > kLasting) alarms[index / kFp8Roles] = static_cast<int>(scaler->attempts);
      // The maximum fades slowly, since batches differ, but soon forgets an outlier.
      own.amax = greater(amax, own.amax * (amax < own.amax / 16 ? 0.5F : 0.95F));
    }
    own.observed = 0;
    own.scale = delayed_scale(is_gradient(role) ? own.amax * scaler->scale : own.amax, format_of(role));
    scales[index] = own;
  }

 private:
  /// Five steps in a row pass this, as does one step in four.
  static constexpr float kLasting = 0.25F;
};

struct UpdateFrames {
  int64_t count = 0;
  int ranks = 1;
  const float* sums = nullptr;  ///< Of the ranks' next frames. Null for one rank.
  const StepDecision* decision = nullptr;
  float* frames = nullptr;
  float* next_frames = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const float next = sums != nullptr ? sums[index] / static_cast<float>(ranks) : next_frames[index];
    const bool is_taken = (decision == nullptr || decision->skip == 0) && is_finite(next);
    frames[index] = next_frames[index] = is_taken ? next : frames[index];
  }
};

}  // namespace halftone::detail
