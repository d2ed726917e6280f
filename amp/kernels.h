// The loss scaler, on the device. A window is the backward passes that lead to one update.
#pragma once

#include "core/kernels/fault.h"
#include "optim/kernels.h"

namespace halftone::detail {

struct Scaler {
  // The first three are also viewed as FP32 tensors.
  float unscale = 1;     ///< NaN once a loss of this window was not finite, which vetoes the step.
  float shares[2] = {};  ///< Of the window's earlier gradients and of the newest, in their weighted sum.
  float scale = 1;
  float targets = 0;  ///< Behind the window's mean losses.
  std::int32_t hopeless_skips = 0;
  int64_t clean_steps = 0;
  int64_t skipped_steps = 0;
};

/// Notes a loss, and writes the gradient that its backward pass starts from.
struct BeginBackward {
  int64_t count = 1;
  bool opens_window = false;
  const float* loss = nullptr;
  const float* targets = nullptr;  ///< For a mean.
  Scaler* scaler = nullptr;
  float* seed = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    if (opens_window) {
      scaler->unscale = 1 / scaler->scale;
      scaler->targets = 0;
    }
    if (!is_finite(*loss)) scaler->unscale = NAN;
    // A running mean, so that no micro-batch's gradient is scaled by its count and overflows.
    scaler->targets += targets != nullptr ? *targets : 0;
    const bool adds = targets == nullptr || scaler->targets == 0;
    scaler->shares[1] = adds ? 1 : *targets / scaler->targets;
    scaler->shares[0] = adds ? 1 : 1 - scaler->shares[1];
    *seed = scaler->scale;
  }
};

struct AdjustScale {
  static constexpr std::int32_t kMostHopelessSkips = 100;

  int64_t count = 1;
  float min_scale = 1;  ///< Both bounds are a static scale itself.
  float max_scale = 1;
  int64_t growth_interval = 1;
  Fault bad_losses;
  Fault bad_gradients;
  const StepDecision* decision = nullptr;
  Scaler* scaler = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    if (decision->skip == 0) {
      scaler->hopeless_skips = 0;
      if (++scaler->clean_steps < growth_interval) return;
      scaler->clean_steps = 0;
      scaler->scale = lesser(2 * scaler->scale, max_scale);
      return;
    }
    ++scaler->skipped_steps;
    scaler->clean_steps = 0;
    // The scale plays no part in the forward pass, so a bad loss says nothing about it.
    const bool loss_is_bad = is_nan(scaler->unscale);
    if (!loss_is_bad && scaler->scale > min_scale) {
      scaler->scale = greater(scaler->scale / 2, min_scale);
    } else if (++scaler->hopeless_skips == kMostHopelessSkips) {
      scaler->hopeless_skips = 0;
      (loss_is_bad ? bad_losses : bad_gradients).raise(kMostHopelessSkips, decision->steps);
    }
  }
};

struct CopiedBytes {
  const std::uint8_t* source = nullptr;
  std::uint8_t* target = nullptr;
  int64_t bytes = 0;
};

struct CopyBuffers : TensorList<CopiedBytes> {
  static constexpr int64_t kBytesPerIndex = 4;
  const StepDecision* only_if_skipped = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    if (only_if_skipped != nullptr && only_if_skipped->skip == 0) return;
    const CopiedBytes& entry = locate(index);
    const int64_t end = lesser((index + 1) * kBytesPerIndex, entry.bytes);
    for (int64_t i = index * kBytesPerIndex; i < end; ++i) entry.target[i] = entry.source[i];
  }
};

}  // namespace halftone::detail
