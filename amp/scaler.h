// The host's handle on the loss scaler of kernels.h.
#pragma once

#include <halftone/amp/amp.h>

#include <deque>

#include "amp/kernels.h"
#include "core/device/gpu.h"

namespace halftone::detail {

class LossScaler {
 public:
  /// `options` must have their scale's bounds filled in.
  LossScaler(AmpOptions options, Device device);

  /// The gradient that a loss's backward pass starts from.
  Tensor seed_for(const Tensor& loss, const Tensor& targets, bool opens_window) const;
  const Tensor& on_device() const { return scaler_; }
  // FP32 views of the Scaler.
  Tensor unscale() const;
  Tensor shares() const;
  Tensor targets() const;
  bool is_dynamic() const { return options_.min_scale < options_.max_scale; }
  bool is_always_one() const { return options_.min_scale == 1 && options_.max_scale == 1; }
  /// Lowers the scale if `squares`, the sum of some dropped gradients' squares, shows that they overflowed.
  void note_dropped(const Tensor& squares) const;
  /// After an update, of which `decision` is the StepDecision. Hopeless skips are counted under `optimizer`.
  void adjust(const Tensor& decision, int optimizer, bool is_first_of_window) const;

  /// The optimizer whose skips have reached the limit, as far as the device has come. Does not wait for it.
  std::optional<int> alarm() const;
  /// Call this once a step. It gives the alarm as it stood a fixed number of steps ago, and so the same on every rank.
  /// It waits only for a host that is further ahead of its device than that.
  std::optional<int> delayed_alarm();

  // These wait for the device.
  Scaler read() const;
  void clear_alarm();
  std::vector<AmpEvent> take_events();
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  AmpOptions options_;
  Tensor scaler_;  ///< A Scaler, as bytes on the device.
  /// In host memory: the alarm, and then a copy of it for each of the steps that delayed_alarm() lags by.
  std::shared_ptr<volatile int[]> flags_;
  struct AlarmCopy {
    volatile int* flag;
    gpu::Event written;
  };
  std::deque<AlarmCopy> alarm_copies_;  ///< One for each of the latest steps.
  std::int64_t events_taken_ = 0;
};

/// Turns a static scale into a dynamic one with no room to move, and checks the options.
AmpOptions with_scale_bounds(Level level, AmpOptions options);

}  // namespace halftone::detail
