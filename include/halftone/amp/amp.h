#pragma once

#include <halftone/amp/numerics.h>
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
  std::map<Op, Precision> casts{};          ///< Replaces entries of the cast table.
  std::vector<std::string> float_layers{};  ///< Paths of modules that compute and store in FP32 at every level.

  /// A fixed loss scale. If unset, FP16 above O0 scales dynamically, and everything else uses 1.
  std::optional<double> loss_scale{};
  // The dynamic scale halves when a gradient overflows, and doubles after `growth_interval` clean steps.
  double initial_scale = 65536;
  std::int64_t growth_interval = 2000;
  double min_scale = 1.0 / 1024;
  double max_scale = 16777216;

  /// Only every so many calls of step() update the weights; the gradients accumulate in between.
  std::int64_t accumulate = 1;

  /// After so many skips in a row that no lower scale can mend, the next step is checked op by op.
  std::int64_t diagnose_after = 8;
  /// If that check finds a layer that overflows FP16, keep it in FP32 and go on instead of throwing.
  bool pin_overflows = false;

  /// Trains convolutions and linear layers with 8-bit products, activations and gradients, at O1 to O3 in FP16. The
  /// first step runs in FP16, and finds the layers that FP8 would harm or not speed up. Those stay in FP16, as does
  /// every forward pass under NoGrad.
  bool fp8 = false;
};

struct AmpStatus {
  double loss_scale = 1;
  std::int64_t steps = 0;  ///< Applied by the first optimizer.
  std::int64_t skipped_steps = 0;
  bool last_step_skipped = false;
};

struct AmpEvent {
  enum class Kind : std::uint8_t {
    Overflow,  ///< A gradient was not finite: the step was skipped, and the scale lowered if it could be.
    BadLoss,   ///< The loss was not finite: the step was skipped.
    ScaleRaised,
    Pinned,     ///< `layer` is FP32 from now on.
    Saturated,  ///< The FP8 tensors of `layer` have been clipped in many of the latest steps.
  };

  std::int64_t step = 0;  ///< From 1, skipped ones included.
  Kind kind = Kind::Overflow;
  double loss_scale = 1;  ///< Afterwards.
  std::string layer;
};

/// Training cannot go on. The message gives the first op whose values were not finite, their range and a remedy.
class NotFinite : public Error {
 public:
  NotFinite(const std::string& message, std::string bad_op, std::string bad_layer, bool backward, int bad_rank = 0)
      : Error(message), op(std::move(bad_op)), layer(std::move(bad_layer)), in_backward(backward), rank(bad_rank) {}

  std::string op;
  std::string layer;  ///< Empty outside the layers.
  bool in_backward;
  int rank;  ///< The lowest on which that op was at fault. Every rank throws the same.
};

/// Converts a model to a level for inference. Amp does this itself; afterwards this can give a part of its model
/// another level or cast table.
void set_precision(Module& model, Level level, const AmpOptions& options = {});

/// Trains a model at a precision level. backward() and step() never wait for the device.
class Amp {
 public:
  Amp(Module& model, Optimizer& optimizer, Level level, const AmpOptions& options = {});
  /// Several models and up to 16 optimizers under one loss scale: `Amp({generator, critic}, {first, second}, level)`.
  /// The layers' paths then start with model0, model1, and so on.
  Amp(const std::vector<std::reference_wrapper<Module>>& models,
      const std::vector<std::reference_wrapper<Optimizer>>& optimizers, Level level, const AmpOptions& options = {});

  /// Backpropagates the scaled loss. Over several calls before one update, mean losses straight from a loss
  /// function or as_mean() are averaged, each weighted by its count of targets; all other losses add. Mixing them is an
  /// error. Parameters that another Amp trains get no gradient. Returns the loss, detached and in FP32: with several
  /// ranks, that of their whole batch (see distribute()).
  Tensor backward(const Tensor& loss, const BackwardOptions& options = {});
  /// Takes the loss scale out of the grad() of every leaf that backward() reached, for a loop that reads or edits them.
  /// If they have overflowed, the step is skipped whatever is done to them afterwards.
  void unscale();

  /// Unscales, checks, clips, updates and clears the gradients. If a loss or a gradient is not finite, the step is
  /// skipped: weights, moments, schedule and running statistics stay as they were. Only an overflow of the gradients
  /// under a finite loss lowers the scale. A run of skips that a lower scale cannot mend makes a later call throw
  /// NotFinite (see diagnose_after). Several optimizers all step or all skip.
  void step();
  /// Steps or skips for one optimizer alone. The others' gradients wait for their own step, or else are dropped by the
  /// next backward().
  void step(Optimizer& optimizer);
  /// Updates now from the gradients that have accumulated, if there are any. Call it after an epoch's last batch.
  void flush();

  AmpStatus status() const;
  /// What has happened since the last call. Only the latest 512 are kept.
  std::vector<AmpEvent> take_events();
  /// Runs `steps`, which should train for a few steps, op by op, and measures every result and gradient.
  NumericsReport inspect(const std::function<void()>& steps);

  /// The loss scale, the counts, the pinned layers, and FP8's choices and scales. It loads at any level.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace halftone
