#include "amp/fp8/control.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>

#include "amp/fp8/kernels.h"
#include "core/io/state.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"

namespace halftone::detail {
namespace {

template <class Record>
std::vector<Record> read_records(const Tensor& floats) {
  std::vector<Record> records(floats.numel() * sizeof(float) / sizeof(Record));
  read_to_host(floats, DType::Float32, records.data());
  return records;
}

std::string layer_name(const Fp8Layer& layer) {
  constexpr std::string_view kSuffix = ".weight";
  return layer.name.ends_with(kSuffix) ? layer.name.substr(0, layer.name.size() - kSuffix.size()) : layer.name;
}

std::string entry_name(const Fp8Layer& layer, std::string_view part) {
  return fmt::format("fp8.{}.{}", layer.name, part);
}

NumericsReport::Fp8Layer::Choice public_choice(Fp8Choice choice) {
  using Choice = NumericsReport::Fp8Layer::Choice;
  switch (choice) {
    case Fp8Choice::Fp8: return Choice::Fp8;
    case Fp8Choice::Inaccurate: return Choice::Inaccurate;
    case Fp8Choice::Slower: return Choice::Slower;
    case Fp8Choice::Undecided:
    case Fp8Choice::Unused: break;
  }
  return Choice::NotCalibrated;
}

}  // namespace

Fp8Control::Fp8Control(const std::vector<NamedTensor>& parameters, const LossScaler& scaler, Device device)
    : layers_(std::make_shared<Fp8Layers>(parameters, device)),
      scaler_(scaler),
      errors_(layers_->all.size()),
      alarms_(new_host_flags(device, static_cast<int>(layers_->all.size()) + 1)) {}

void Fp8Control::note_loss(const Tensor& loss) {
  const auto is_compared = [&](const Fp8Layer& layer) {
    return layers_->is_inspected || layers_->is_to_be_calibrated(layer);
  };
  if (std::ranges::none_of(layers_->all, is_compared)) return;
  const NoGrad no_grad;
  const Tensor scaled = loss.reshape({}) / scaler_.unscale().reshape({});
  const Tensor records = layers_->comparisons.reshape({std::ssize(layers_->all), -1});
  records.select(1, offsetof(Fp8Comparison, loss_squares) / sizeof(float)).add_(scaled * scaled);
}

void Fp8Control::update_scales(const Tensor& decision, Communicator* ranks) const {
  const int rank_count = ranks != nullptr ? ranks->size : 1;
  Launch<UpdateScales> scales("update_fp8_scales", {std::ssize(layers_->all) * kFp8Roles, rank_count});
  Launch<UpdateFrames> frames("update_fp8_frames", {layers_->frames.numel(), rank_count});
  // Ranks share their scales, so that one rank's checkpoint resumes them all exactly.
  if (rank_count > 1) {
    scales.read(scales->by_rank, gather_over(*ranks, "FP8 scales", layers_->scales));
    frames.read(frames->sums, sum_over(*ranks, "FP8 frames", layers_->next_frames));
  }
  scales->alarms = alarms_.get();
  scales.read(scales->decision, decision);
  scales.read(scales->scaler, scaler_.on_device());
  scales.update(scales->scales, layers_->scales);
  scales.run();
  frames.read(frames->decision, decision);
  frames.update(frames->frames, layers_->frames);
  frames.update(frames->next_frames, layers_->next_frames);
  frames.run();
}

void Fp8Control::end_step(const Tensor& decision, const std::vector<Tensor>& waiting_weights, Communicator* ranks) {
  const auto has_scales = [&](const Fp8Layer& layer) {
    return layers_->is_to_be_calibrated(layer) || layer.choice == Fp8Choice::Fp8;
  };
  if (std::ranges::none_of(layers_->all, has_scales)) return;
  update_scales(decision, ranks);
  // This depends only on what all ranks know, so they end a calibration together.
  std::vector<bool> is_due;
  for (const Fp8Layer& layer : layers_->all) is_due.push_back(layers_->is_to_be_calibrated(layer));
  for (const Tensor& weight : waiting_weights) {
    if (const std::optional<std::size_t> index = layers_->find(weight)) is_due[*index] = false;
  }
  const auto finish = [weak = weak_from_this(), decision, is_due, ranks] {
    const auto alive = weak.lock();
    if (!alive) return;
    if (std::ranges::count(is_due, true) > 0) alive->conclude(decision, is_due, ranks);
    alive->heed_alarms();
  };
  Recorder* recorder = Recorder::active();
  recorder != nullptr ? recorder->after_replay(finish) : finish();
}

void Fp8Control::conclude(const Tensor& decision, const std::vector<bool>& is_due, Communicator* ranks) {
  const std::vector<Fp8Comparison> found = read_records<Fp8Comparison>(layers_->comparisons);
  const std::vector<Fp8Scale> scales = read_records<Fp8Scale>(layers_->scales);
  bool is_sound = !decision.defined() || from_device<StepDecision>(decision).skip == 0;
  std::vector<std::size_t> compared;
  std::vector<Fp8Candidate> candidates;
  for (std::size_t index = 0; index < found.size(); ++index) {
    if (!is_due[index]) continue;
    // The other layers' comparisons wait for their own optimizer's step.
    layers_->all[index].comparison.fill_(0);
    if (found[index].calls == 0) continue;
    compared.push_back(index);
    candidates.push_back({errors_of(found[index]), layers_->times[index]});
    is_sound &= decision.defined() || candidates.back().errors.are_finite();
  }
  // A batch of zeros, as in a warm-up, shows nothing.
  is_sound &= compared.empty() ||
              std::ranges::any_of(compared, [&](std::size_t index) { return found[index].input.signal > 0; });
  // A character for each layer's choice, or none at all if the next step is to calibrate again.
  std::string choices(is_sound ? found.size() : 0, static_cast<char>(Fp8Choice::Unused));
  const std::vector<Fp8Choice> chosen = choose_layers(candidates);
  for (std::size_t i = 0; is_sound && i < chosen.size(); ++i) choices[compared[i]] = static_cast<char>(chosen[i]);
  if (ranks != nullptr) choices = gather_texts(*ranks, "FP8 calibration", choices).front();
  if (choices.empty()) return;

  for (std::size_t index = 0; index < found.size(); ++index) {
    Fp8Layer& layer = layers_->all[index];
    const auto choice = static_cast<Fp8Choice>(choices[index]);
    // A frozen layer gets another chance when it is unfrozen.
    if (!is_due[index] || (choice == Fp8Choice::Unused && !layer.weight.requires_grad())) continue;
    layer.choice = choice;
    layers_->times[index].reset();
    errors_[index] = errors_of(found[index]);
    for (int role = 0; role < kFp8Roles; ++role) layer.roles[role] = scales[index * kFp8Roles + role].amax > 0;
  }
  layers_->note_new_choices(true);
}

void Fp8Control::heed_alarms() {
  for (std::size_t index = 0; index < layers_->all.size(); ++index) {
    const int step = alarms_[index];
    if (step == 0) continue;
    alarms_[index] = 0;
    const std::string layer = layer_name(layers_->all[index]);
    events_.push_back({step, AmpEvent::Kind::Saturated, 1, layer});
    warn("Amp",
         fmt::format("the values or gradients of layer {} keep outgrowing their FP8 scale, and are clipped. Training "
                     "may be diverging: lower the learning rate, or train in fp16",
                     layer));
  }
}

std::vector<AmpEvent> Fp8Control::take_events() {
  const double loss_scale = scaler_.read().scale;
  heed_alarms();
  for (AmpEvent& event : events_) event.loss_scale = loss_scale;
  return std::exchange(events_, {});
}

std::vector<NumericsReport::Fp8Layer> Fp8Control::inspect(const Models& models, const std::function<void()>& steps) {
  layers_->comparisons.fill_(0);
  {
    const ScopedValue inspecting(layers_->is_inspected, true);
    steps();
  }
  std::vector<NumericsReport::Fp8Layer> rows;
  for (const Fp8Comparison& comparison : read_records<Fp8Comparison>(layers_->comparisons)) {
    const Fp8Layer& layer = layers_->all[rows.size()];
    const Fp8Errors errors = comparison.calls > 0 ? errors_of(comparison) : errors_[rows.size()];
    const Fp8Difference all = comparison.input + comparison.output + comparison.output_grad + comparison.input_grad;
    const double nonzero = std::max(all.nonzero, 1.0F);
    rows.push_back({layer_name(layer), public_choice(layer.choice), errors.output, errors.input_gradient,
                    errors.weight_gradient, errors.loss, all.saturated / nonzero, all.underflowing / nonzero});
  }
  layers_->comparisons.fill_(0);
  // These have been given another precision since.
  models.visit([&](const ModuleImpl& module) {
    if (module.policy && module.policy->half && module.policy->fp8.lock() == layers_) return;
    for (const auto& [name, parameter] : module.parameters) {
      if (const std::optional<std::size_t> index = layers_->find(parameter)) rows[*index] = {rows[*index].name};
    }
  });
  return rows;
}

void Fp8Control::save(StateDict& state) const {
  const std::vector<Fp8Scale> scales = read_records<Fp8Scale>(layers_->scales);
  const Tensor frames = layers_->frames.to(Device::CPU);
  const auto floats = [](const std::vector<float>& values) {
    return from_memory(values.data(), DType::Float32, {std::ssize(values)}, {.device = Device::CPU});
  };
  for (std::size_t index = 0; index < layers_->all.size(); ++index) {
    const Fp8Layer& layer = layers_->all[index];
    if (layer.choice == Fp8Choice::Undecided) continue;
    const Fp8Errors& errors = errors_[index];
    state[entry_name(layer, "choice")] = integer_entry(static_cast<int>(layer.choice));
    state[entry_name(layer, "errors")] =
        floats({errors.output, errors.input_gradient, errors.weight_gradient, errors.loss});
    if (layer.choice != Fp8Choice::Fp8) continue;
    std::vector<float> amax;
    std::vector<float> saturation;
    for (int role = 0; role < kFp8Roles; ++role) {
      amax.push_back(layer.roles[role] ? scales[index * kFp8Roles + role].amax : 0);
      saturation.push_back(scales[index * kFp8Roles + role].saturation);
    }
    const int64_t first = TensorImpl::of(layer.frame).offset;
    state[entry_name(layer, "amax")] = floats(amax);
    state[entry_name(layer, "saturation")] = floats(saturation);
    state[entry_name(layer, "frame")] = frames.slice(0, first, first + layer.frame.numel()).clone();
  }
}

void Fp8Control::load(const StateDict& state) {
  constexpr std::string_view kOp = "Amp::load_state_dict";
  std::vector<Fp8Layer> loaded = layers_->all;
  std::vector<Fp8Errors> errors(loaded.size());
  std::vector<Fp8Scale> scales(loaded.size() * kFp8Roles);
  std::vector<float> frames;
  for (std::size_t index = 0; index < loaded.size(); ++index) {
    Fp8Layer& layer = loaded[index];
    const auto floats = [&](std::string_view part, int64_t count, int64_t first_positive) {
      const std::string name = entry_name(layer, part);
      std::vector<float> values = read_entry(kOp, state, name, {count}).to_vector<float>();
      for (int64_t i = 0; i < count; ++i) {
        if (part != "errors" && (!is_finite(values[i]) || (i >= first_positive && values[i] < 0)))
          fail(kOp, "the state's \"{}\" holds {}", name, values[i]);
      }
      return values;
    };
    const std::string choice_name = entry_name(layer, "choice");
    const int64_t choice = state.contains(choice_name) ? read_count(kOp, state, choice_name) : 0;
    if (choice > static_cast<int>(Fp8Choice::Unused))
      fail(kOp, "the state's \"{}\" is no choice: {}", choice_name, choice);
    layer.choice = static_cast<Fp8Choice>(choice);
    layer.roles.reset();
    const int64_t channels = layer.weight.size(0);
    std::vector<float> frame = identity_frame(channels);
    if (layer.choice != Fp8Choice::Undecided) {
      const std::vector<float> given = floats("errors", 4, 0);
      errors[index] = {given[0], given[1], given[2], given[3]};
    }
    if (layer.choice == Fp8Choice::Fp8) {
      frame = floats("frame", kFrameRows * channels, channels);
      const std::vector<float> amax = floats("amax", kFp8Roles, 0);
      const std::vector<float> saturation = floats("saturation", kFp8Roles, 0);
      for (int role = 0; role < kFp8Roles; ++role) {
        scales[index * kFp8Roles + role] = {.amax = amax[role], .saturation = saturation[role]};
        layer.roles[role] = amax[role] > 0;
      }
    }
    frames.insert(frames.end(), frame.begin(), frame.end());
  }
  if (loaded.empty()) return;

  const auto is_alike = [](const Fp8Layer& a, const Fp8Layer& b) { return a.choice == b.choice && a.roles == b.roles; };
  const bool keeps_plans = std::ranges::equal(loaded, layers_->all, is_alike);
  // Assigning the tensors too would have every captured step warn that its variables have changed.
  for (std::size_t index = 0; index < loaded.size(); ++index) {
    layers_->all[index].choice = loaded[index].choice;
    layers_->all[index].roles = loaded[index].roles;
  }
  errors_ = std::move(errors);
  write_from_host(layers_->scales, scales.data());
  write_from_host(layers_->next_frames, frames.data());
  layers_->comparisons.fill_(0);
  update_scales({}, nullptr);
  const auto is_decided = [](const Fp8Layer& layer) { return layer.choice != Fp8Choice::Undecided; };
  if (!keeps_plans) layers_->note_new_choices(std::ranges::any_of(layers_->all, is_decided));
}

}  // namespace halftone::detail
