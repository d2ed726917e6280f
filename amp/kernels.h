// The loss scaler and the checks of values, on the device. A window is the backward passes that lead to one update.
#pragma once

#include "optim/kernels.h"

namespace halftone::detail {

struct ScalerEvent {
  enum Kind : std::int32_t { kOverflow, kBadLoss, kScaleRaised };

  int64_t attempt = 0;
  float scale = 0;
  Kind kind = kOverflow;
};

struct Scaler {
  static constexpr std::size_t kMostOptimizers = 16;
  static constexpr int64_t kKeptEvents = 512;

  // The first four are also viewed as FP32 tensors.
  float unscale = 1;     ///< NaN once a loss of this window was not finite, which vetoes the step.
  float shares[2] = {};  ///< Of the window's earlier gradients and of the newest, in their weighted sum.
  float scale = 1;
  float targets = 0;  ///< Behind the window's mean losses.
  bool lowered_in_window = false;
  bool last_was_skipped = false;
  bool last_was_hopeless = false;
  /// For each optimizer, the skips in a row that no lower scale can mend.
  int64_t hopeless_skips[kMostOptimizers] = {};
  int64_t attempts = 0;  ///< Windows that have had an update or a skip.
  int64_t clean_steps = 0;
  int64_t skipped_steps = 0;
  int64_t event_count = 0;
  ScalerEvent events[kKeptEvents];  ///< A ring.

  HT_PORTABLE void log(ScalerEvent::Kind kind) { events[event_count++ % kKeptEvents] = {attempts, scale, kind}; }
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

/// For a window whose gradients were cleared without a step.
struct NoteDropped {
  int64_t count = 1;
  float min_scale = 1;
  const float* squares = nullptr;
  Scaler* scaler = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    if (is_finite(*squares) || is_nan(scaler->unscale) || scaler->scale <= min_scale) return;
    scaler->scale = greater(scaler->scale / 2, min_scale);
    scaler->clean_steps = 0;
    // The skips so far may have come from this overflow, which a lower scale can mend.
    for (int64_t& skips : scaler->hopeless_skips) skips = 0;
  }
};

/// Optimizers that step separately each run this, and change the scale at most once each way for a window.
struct AdjustScale {
  int64_t count = 1;
  float min_scale = 1;  ///< Both bounds are a static scale itself.
  float max_scale = 1;
  int64_t growth_interval = 1;
  int64_t most_hopeless_skips = 1;
  int optimizer = 0;
  bool is_first_of_window = true;
  volatile int* alarm = nullptr;  ///< In host memory. It is set to `optimizer` + 1.
  const StepDecision* decision = nullptr;
  Scaler* scaler = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    if (is_first_of_window) {
      ++scaler->attempts;
      scaler->lowered_in_window = false;
    }
    scaler->last_was_skipped = decision->skip != 0;
    scaler->last_was_hopeless = false;
    decision->skip == 0 ? after_update() : after_skip();
  }

 private:
  HT_PORTABLE void after_update() const {
    scaler->hopeless_skips[optimizer] = 0;
    if (!is_first_of_window || ++scaler->clean_steps < growth_interval) return;
    scaler->clean_steps = 0;
    if (scaler->scale == max_scale) return;
    scaler->scale = lesser(2 * scaler->scale, max_scale);
    scaler->log(ScalerEvent::kScaleRaised);
  }

  HT_PORTABLE void after_skip() const {
    ++scaler->skipped_steps;
    scaler->clean_steps = 0;
    // The scale plays no part in the forward pass, so a bad loss says nothing about it.
    const bool loss_is_bad = is_nan(scaler->unscale);
    if (loss_is_bad || (scaler->scale <= min_scale && !scaler->lowered_in_window)) {
      scaler->last_was_hopeless = true;
      if (++scaler->hopeless_skips[optimizer] >= most_hopeless_skips) *alarm = optimizer + 1;
    } else if (!scaler->lowered_in_window) {
      scaler->scale = greater(scaler->scale / 2, min_scale);
      scaler->lowered_in_window = true;
    }
    scaler->log(loss_is_bad ? ScalerEvent::kBadLoss : ScalerEvent::kOverflow);
  }
};

/// Both are in host memory.
struct CopyFlag {
  int64_t count = 1;
  const volatile int* source = nullptr;
  volatile int* target = nullptr;
  const Scaler* scaler = nullptr;  ///< Only puts the launch behind the scaler's.

  HT_PORTABLE void operator()(int64_t /*index*/) const { *target = *source; }
};

/// See ValueRange.
struct Tally {
  std::int32_t count = 0;
  std::int32_t infinite = 0;
  std::int32_t nans = 0;
  std::int32_t zeros = 0;
  std::int32_t subnormal = 0;
  std::int32_t underflowing = 0;
  float lowest = INFINITY;
  float highest = -INFINITY;

  HT_PORTABLE Tally operator+(const Tally& other) const {
    return {count + other.count,          infinite + other.infinite,      nans + other.nans,
            zeros + other.zeros,          subnormal + other.subnormal,    underflowing + other.underflowing,
            lesser(lowest, other.lowest), greater(highest, other.highest)};
  }
};

struct TallyChunks {
  static constexpr int64_t length = 16384;
  int64_t count = 0;
  int64_t elements = 0;
  Input values;
  Tally* tallies = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t chunk, Team team) const {
    Tally tally;
    for (int64_t index = chunk * length + team.lane(); index < lesser((chunk + 1) * length, elements);
         index += Team::kSize) {
      const float value = values.get(index);
      const float size = fabsf(value);
      const bool finite = is_finite(value);
      tally = tally + Tally{1,
                            size == INFINITY,
                            is_nan(value),
                            size == 0,
                            size > 0 && size<0x1p-14F, size> 0 && size <= 0x1p-25F,
                            finite ? value : INFINITY,
                            finite ? value : -INFINITY};
    }
    tally = team.reduce(tally, Plus{});
    if (team.lane() == 0) tallies[chunk] = tally;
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
