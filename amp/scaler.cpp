#include "amp/scaler.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "amp/level.h"
#include "core/base/check.h"
#include "core/device/fault.h"
#include "core/io/state.h"
#include "core/launch/kernel_launch.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

constexpr int kDelay = 4;
constexpr std::string_view kLoad = "Amp::load_state_dict";

Tensor floats_at(const Tensor& bytes, std::size_t offset, int64_t count) {
  const auto first = static_cast<int64_t>(offset / sizeof(float));
  return reinterpret(bytes, DType::Float32).slice(0, first, first + count);
}

AmpEvent::Kind public_kind(ScalerEvent::Kind kind) {
  switch (kind) {
    case ScalerEvent::kOverflow: return AmpEvent::Kind::Overflow;
    case ScalerEvent::kBadLoss: return AmpEvent::Kind::BadLoss;
    case ScalerEvent::kScaleRaised: return AmpEvent::Kind::ScaleRaised;
  }
  __builtin_unreachable();
}

std::optional<int> optimizer_in(int alarm) { return alarm != 0 ? std::optional(alarm - 1) : std::nullopt; }

}  // namespace

AmpOptions with_scale_bounds(Level level, AmpOptions options) {
  if (!options.loss_scale && !(uses_half(level, options) && options.half == DType::Float16)) options.loss_scale = 1;
  if (options.loss_scale) options.min_scale = options.initial_scale = options.max_scale = *options.loss_scale;
  if (!(0x1p-100 <= options.min_scale && options.min_scale <= options.initial_scale &&
        options.initial_scale <= options.max_scale && options.max_scale <= 0x1p100)) {
    fail("Amp", "the loss scale {} must be positive, finite and within its bounds [{}, {}]", options.initial_scale,
         options.min_scale, options.max_scale);
  }
  if (options.fp8 && (level == Level::O0 || options.half != DType::Float16)) {
    fail("Amp", "fp8 does not go with {}: it needs O1, O2 or O3, and fp16 for the tensors that it keeps in 16 bits",
         level == Level::O0 ? "O0" : name_of(options.half));
  }
  if (options.growth_interval < 1) fail("Amp", "growth_interval must be positive, but is {}", options.growth_interval);
  if (options.accumulate < 1) fail("Amp", "accumulate must be positive, but is {}", options.accumulate);
  if (options.diagnose_after < 1) fail("Amp", "diagnose_after must be positive, but is {}", options.diagnose_after);
  return options;
}

LossScaler::LossScaler(AmpOptions options, Device device)
    : options_(std::move(options)), flags_(new_host_flags(device, 1 + kDelay)) {
  Scaler scaler;
  scaler.scale = static_cast<float>(options_.initial_scale);
  scaler_ = to_device(scaler, device);
}

Tensor LossScaler::seed_for(const Tensor& loss, const Tensor& targets, bool opens_window) const {
  Tensor seed = new_like(loss, DType::Float32);
  Launch<BeginBackward> launch("scale_loss");
  launch->opens_window = opens_window;
  launch.read(launch->loss, loss);
  launch.read(launch->targets, targets);
  launch.write(launch->scaler, scaler_);
  launch.write(launch->seed, seed);
  launch.run();
  return seed;
}

Tensor LossScaler::unscale() const { return floats_at(scaler_, offsetof(Scaler, unscale), 1); }

Tensor LossScaler::shares() const { return floats_at(scaler_, offsetof(Scaler, shares), 2); }

Tensor LossScaler::targets() const { return floats_at(scaler_, offsetof(Scaler, targets), 1).reshape({}); }

void LossScaler::note_dropped(const Tensor& squares) const {
  Launch<NoteDropped> launch("note_dropped_gradients");
  launch->min_scale = static_cast<float>(options_.min_scale);
  launch.read(launch->squares, squares);
  launch.write(launch->scaler, scaler_);
  launch.run();
}

void LossScaler::adjust(const Tensor& decision, int optimizer, bool is_first_of_window) const {
  Launch<AdjustScale> launch("adjust_scale");
  launch->min_scale = static_cast<float>(options_.min_scale);
  launch->max_scale = static_cast<float>(options_.max_scale);
  launch->growth_interval = options_.growth_interval;
  launch->most_hopeless_skips = options_.diagnose_after;
  launch->optimizer = optimizer;
  launch->is_first_of_window = is_first_of_window;
  launch->alarm = flags_.get();
  launch.read(launch->decision, decision);
  launch.write(launch->scaler, scaler_);
  launch.run();
}

std::optional<int> LossScaler::alarm() const { return optimizer_in(flags_[0]); }

std::optional<int> LossScaler::delayed_alarm() {
  if (scaler_.device() == Device::CPU) return alarm();
  Launch<CopyFlag> launch("copy_alarm");
  int raised = 0;
  if (std::ssize(alarm_copies_) < kDelay) {
    launch->target = flags_.get() + 1 + alarm_copies_.size();
  } else {
    alarm_copies_.front().written.wait();
    launch->target = alarm_copies_.front().flag;
    raised = *launch->target;
    alarm_copies_.pop_front();
  }
  launch->source = flags_.get();
  launch.read(launch->scaler, scaler_);
  launch.run();
  alarm_copies_.push_back({launch->target, gpu::Event(gpu::stream())});
  return optimizer_in(raised);
}

Scaler LossScaler::read() const { return from_device<Scaler>(scaler_); }

void LossScaler::clear_alarm() {
  Scaler scaler = read();
  std::fill(std::begin(scaler.hopeless_skips), std::end(scaler.hopeless_skips), 0);
  write_from_host(scaler_, &scaler);
  std::fill_n(flags_.get(), 1 + kDelay, 0);
}

std::vector<AmpEvent> LossScaler::take_events() {
  const Scaler scaler = read();
  std::vector<AmpEvent> events;
  for (int64_t number = greater(events_taken_, scaler.event_count - Scaler::kKeptEvents); number < scaler.event_count;
       ++number) {
    const ScalerEvent& event = scaler.events[number % Scaler::kKeptEvents];
    events.push_back({event.attempt, public_kind(event.kind), event.scale, {}});
  }
  events_taken_ = scaler.event_count;
  return events;
}

StateDict LossScaler::state_dict() const {
  const Scaler scaler = read();
  StateDict state{{"attempts", integer_entry(scaler.attempts)},
                  {"skipped_steps", integer_entry(scaler.skipped_steps)},
                  {"clean_steps", integer_entry(scaler.clean_steps)}};
  // A fixed scale says nothing about the one that another level needs.
  if (is_dynamic()) state["loss_scale"] = full({}, scaler.scale, {.device = Device::CPU});
  return state;
}

void LossScaler::load_state_dict(const StateDict& state) {
  Scaler scaler;
  scaler.attempts = read_count(kLoad, state, "attempts");
  scaler.skipped_steps = read_count(kLoad, state, "skipped_steps");
  scaler.clean_steps = read_count(kLoad, state, "clean_steps");
  const double scale =
      state.contains("loss_scale") ? read_entry(kLoad, state, "loss_scale", {}).item() : options_.initial_scale;
  if (!(scale > 0)) fail(kLoad, "the loss scale must be positive, but is {}", scale);
  scaler.scale = static_cast<float>(std::clamp(scale, options_.min_scale, options_.max_scale));
  write_from_host(scaler_, &scaler);
  events_taken_ = 0;
}

}  // namespace halftone::detail
