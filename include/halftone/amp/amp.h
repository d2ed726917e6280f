#pragma once

#include <halftone/core/module.h>
#include <halftone/core/precision.h>
#include <halftone/optim/optimizer.h>

namespace halftone {

enum class Level : std::uint8_t {
  O0,  ///< FP32.
  O1,  ///< FP32 weights; ops follow the cast table.
  O2,  ///< Half weights with FP32 masters; norms stay FP32.
  O3,  ///< Half weights, updated with stochastic rounding.
};

/// What is left unset follows the level.
struct AmpOptions {
  DType half = DType::Float16;  ///< Or BFloat16.
  std::optional<bool> half_weights{};
  std::optional<bool> float_norms{};
  std::optional<bool> master_weights{};
  std::map<Op, Precision> casts{};  ///< Replaces entries of the cast table.

  /// A fixed loss scale. If unset, FP16 above O0 scales dynamically, and everything else uses 1.
  std::optional<double> loss_scale{};
  // The dynamic scale halves when a gradient overflows, and doubles after `growth_interval` clean steps.
  double initial_scale = 65536;
  std::int64_t growth_interval = 2000;
  double min_scale = 1.0 / 1024;
  double max_scale = 16777216;

  /// Only every so many calls of step() update the weights; the gradients accumulate in between.
  std::int64_t accumulate = 1;
};

struct AmpStatus {
  double loss_scale = 1;
  std::int64_t steps = 0;  ///< Applied.
  std::int64_t skipped_steps = 0;
  bool last_step_skipped = false;
};

/// Converts a model to a level for inference. Amp does this itself.
void set_precision(Module& model, Level level, const AmpOptions& options = {});

/// Trains a model at a precision level. No call but status() waits for the device.
class Amp {
 public:
  Amp(Module& model, Optimizer& optimizer, Level level, const AmpOptions& options = {});

  /// Backpropagates the scaled loss. Over several calls before one update, mean losses straight from a loss
  /// function are averaged, each weighted by its count of targets; all other losses add. Mixing them is an error.
  void backward(const Tensor& loss);

  /// Unscales, checks, clips, updates and clears the gradients. If a loss or a gradient is not finite, the step is
  /// skipped: weights, moments, schedule and running statistics stay as they were. Only an overflow of the gradients
  /// under a finite loss lowers the scale. After 100 skips in a row that a lower scale cannot mend, a later call
  /// throws.
  void step();

  AmpStatus status() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace halftone
