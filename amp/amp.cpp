#include <halftone/amp/amp.h>

#include "amp/buffer_backup.h"
#include "amp/kernels.h"
#include "amp/level.h"
#include "core/fault.h"
#include "core/kernel_launch.h"
#include "core/ops/copy.h"
#include "core/recorder.h"
#include "core/tape.h"
#include "optim/optimizer_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// What the backward passes since the last update were of.
enum class Losses : std::uint8_t { None, Means, Sums };

/// Turns a static scale into a dynamic one with no room to move.
AmpOptions with_scale_bounds(Level level, AmpOptions options) {
  if (!options.loss_scale && !(uses_half(level, options) && options.half == DType::Float16)) options.loss_scale = 1;
  if (options.loss_scale) options.min_scale = options.initial_scale = options.max_scale = *options.loss_scale;
  if (!(0x1p-100 <= options.min_scale && options.min_scale <= options.initial_scale &&
        options.initial_scale <= options.max_scale && options.max_scale <= 0x1p100)) {
    fail("Amp", "the loss scale {} must be positive, finite and within its bounds [{}, {}]", options.initial_scale,
         options.min_scale, options.max_scale);
  }
  if (options.growth_interval < 1) fail("Amp", "growth_interval must be positive, but is {}", options.growth_interval);
  if (options.accumulate < 1) fail("Amp", "accumulate must be positive, but is {}", options.accumulate);
  return options;
}

}  // namespace

struct Amp::State {
  AmpOptions options;
  std::shared_ptr<OptimizerImpl> optimizer;
  std::shared_ptr<BufferBackup> backup;
  Tensor scaler;  ///< A Scaler, as bytes on the device.
  Losses losses = Losses::None;
  int64_t phase = 0;  ///< Calls of step() since the last update.

  Tensor floats(int64_t first, int64_t count) const {
    return reinterpret(scaler, DType::Float32).slice(0, first, first + count);
  }

  void adjust_scale() const {
    Launch<AdjustScale> launch("adjust_scale");
    launch->min_scale = static_cast<float>(options.min_scale);
    launch->max_scale = static_cast<float>(options.max_scale);
    launch->growth_interval = options.growth_interval;
    launch->bad_losses = make_fault(scaler.device(),
                                    "Amp::step: {0} steps in a row were skipped after step {1}, the last because its "
                                    "loss was not finite. The forward "
                                    "pass or the data is at fault, not the loss scale");
    launch->bad_gradients = make_fault(scaler.device(),
                                       "Amp::step: {0} steps in a row were skipped after step {1} with a loss scale "
                                       "that cannot fall further. A gradient "
                                       "or a running statistic is not finite");
    launch.read(launch->decision, optimizer->decision());
    launch.write(launch->scaler, scaler);
    launch.run();
  }
};

Amp::Amp(Module& model, Optimizer& optimizer, Level level, const AmpOptions& options)
    : state_(std::make_shared<State>()) {
  state_->options = with_scale_bounds(level, options);
  state_->optimizer = OptimizerImpl::of(optimizer);
  state_->backup = std::make_shared<BufferBackup>(model);
  Scaler scaler;
  scaler.scale = static_cast<float>(state_->options.initial_scale);
  state_->scaler = to_device(scaler, state_->optimizer->decision().device());

  // The model may outlive this object.
  const auto calling = [backup = std::weak_ptr(state_->backup)](void (BufferBackup::*method)()) {
    return [backup, method] {
      if (const auto alive = backup.lock()) std::invoke(method, *alive);
    };
  };
  CastPolicy policy;
  policy.before_training_forward = calling(&BufferBackup::take);
  policy.after_load = calling(&BufferBackup::drop);
  apply_level(model, level, options, std::move(policy));
}

void Amp::backward(const Tensor& loss) {
  require_floating("Amp::backward", "loss", loss);
  if (loss.numel() != 1) fail("Amp::backward", "the loss must have one element, but is {}", text_of(loss));
  const Tensor& targets = TensorImpl::of(loss).mean_count;
  const Losses kind = targets.defined() ? Losses::Means : Losses::Sums;
  const Losses so_far = observe(state_, state_->losses);
  if (so_far != Losses::None && so_far != kind) {
    fail("Amp::backward",
         "a mean loss and another kind of loss cannot share one step: means are averaged and the others add. Add them "
         "first and call backward once");
  }

  const Tensor value = loss.to(DType::Float32);
  const Tensor seed = new_like(value, DType::Float32);
  Launch<BeginBackward> launch("scale_loss");
  launch->opens_window = so_far == Losses::None;
  launch.read(launch->loss, value);
  launch.read(launch->targets, targets);
  launch.write(launch->scaler, state_->scaler);
  launch.write(launch->seed, seed);
  launch.run();
  if (so_far == Losses::None) {
    value.backward(seed);
    assign(state_, state_->losses, kind);
    return;
  }

  // The earlier gradients step aside, so that one kernel can weigh and add them all afterwards.
  const std::vector<Tensor> parameters = state_->optimizer->parameters();
  std::vector<Tensor> earlier;
  for (const Tensor& parameter : parameters) {
    earlier.push_back(leaf_gradient(parameter));
    parameter.clear_grad();
  }
  try {
    value.backward(seed);
  } catch (...) {
    for (std::size_t index = 0; index < parameters.size(); ++index)
      set_leaf_gradient(parameters[index], earlier[index]);
    throw;
  }
  accumulate_gradients(parameters, earlier, state_->floats(offsetof(Scaler, shares) / sizeof(float), 2));
}

void Amp::step() {
  State& state = *state_;
  if (observe(state_, state.losses) == Losses::None) fail("Amp::step", "no Amp::backward came before this step");
  if (state.options.accumulate > 1) {
    assign(state_, state.phase, (observe(state_, state.phase) + 1) % state.options.accumulate);
    if (state.phase != 0) return;
  }
  assign(state_, state.losses, Losses::None);
  state.optimizer->step(state.floats(offsetof(Scaler, unscale) / sizeof(float), 1), state.backup->running_statistics());
  state.backup->settle(state.optimizer->decision());
  state.adjust_scale();
  if (Recorder::active() == nullptr) throw_reported_fault();
}

AmpStatus Amp::status() const {
  const auto scaler = from_device<Scaler>(state_->scaler);
  const auto decision = from_device<StepDecision>(state_->optimizer->decision());
  return {scaler.scale, decision.steps, scaler.skipped_steps, decision.skip != 0};
}

}  // namespace halftone
