#include <halftone/amp/amp.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "amp/buffer_backup.h"
#include "amp/diagnosis.h"
#include "amp/fp8/control.h"
#include "amp/level.h"
#include "amp/numerics.h"
#include "amp/scaler.h"
#include "amp/whole_loss.h"
#include "amp/window.h"
#include "core/autograd/backward.h"
#include "core/autograd/loss_kind.h"
#include "core/autograd/tape.h"
#include "core/comm/replicas.h"
#include "core/device/fault.h"
#include "core/io/state.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"
#include "optim/optimizer_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

using Optimizers = std::vector<std::shared_ptr<OptimizerImpl>>;

constexpr std::string_view kFloatLayerPrefix = "float_layer.";
constexpr const char* kAdviceOnFp8 = "FP8 may have led up to this, so first try without it. ";

}  // namespace

struct Amp::State : StepOwner, std::enable_shared_from_this<State> {
  State(AmpOptions given, Device device) : options(std::move(given)), scaler(options, device) {}
  ~State() override { end_diagnosis(); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  AmpOptions options;
  LossScaler scaler;
  Models models;
  Optimizers optimizers;
  std::shared_ptr<BufferBackup> backup;
  std::shared_ptr<Fp8Control> fp8;  ///< Null unless the options ask for it.
  /// The loop has called unscale(), and no step() since. If the next forward pass comes first, it has its own update.
  bool is_unscaled = false;

  std::shared_ptr<Window> window = std::make_shared<Window>(scaler);
  bool has_new_pass = false;  ///< Whether a backward pass has come since the last call of step().
  int64_t phase = 0;          ///< Calls of step() since the last update.
  /// A bit for each optimizer that has not yet used the latest window. It is nonzero only after a step of some of
  /// them.
  unsigned waiting = 0;

  std::shared_ptr<Diagnosis> diagnosis;
  int alarmed = 0;
  std::optional<int64_t> steps_at_clean_diagnosis;
  std::vector<std::string> pinned;
  std::vector<AmpEvent> pin_events;

  Claim claim(Access access = Access::Write) const { return {"Amp", this, access, "this Amp or its model"}; }
  unsigned all_optimizers() const { return (1U << optimizers.size()) - 1; }
  static bool has(unsigned set, std::size_t optimizer) { return (set >> optimizer & 1) != 0; }

  std::vector<Tensor> parameters(unsigned set) const {
    std::vector<Tensor> all;
    for (std::size_t index = 0; index < optimizers.size(); ++index) {
      if (!has(set, index)) continue;
      const std::vector<Tensor> more = optimizers[index]->parameters();
      all.insert(all.end(), more.begin(), more.end());
    }
    return all;
  }

  /// Null unless the models are distributed.
  Communicator* ranks() const {
    const Replicas* replicas = replicas_of("Amp", parameters(all_optimizers()));
    return replicas != nullptr ? &replicas->ranks : nullptr;
  }

  void start_checking() const {
    if (!diagnosis) return;
    Observer::keep_active(diagnosis);
    diagnosis->set_checking(true);
  }

  void end_diagnosis() {
    if (diagnosis) std::exchange(diagnosis, nullptr)->retire();
  }

  void before_forward(bool is_training) {
    const Claim using_state = claim(is_training ? Access::Write : Access::Read);
    start_checking();
    if (is_training) backup->take();
    if (fp8 && observe(shared_from_this(), is_unscaled)) end_fp8_step({}, 0);
  }

  /// `others` are the optimizers that have not stepped.
  void end_fp8_step(const Tensor& decision, unsigned others) {
    assign(shared_from_this(), is_unscaled, false);
    fp8->end_step(decision, parameters(others), ranks());
  }

  bool step_if_scaled(const OptimizerImpl& optimizer) override {
    const unsigned own =
        1U << (std::ranges::find(optimizers, &optimizer, &Optimizers::value_type::get) - optimizers.begin());
    const bool is_scaled = window->is_open() || (observe(shared_from_this(), waiting) & own) != 0;
    if (is_scaled) step(own);
    return is_scaled;
  }

  bool keeps_gradients() override {
    if (options.accumulate == 1 || observe(shared_from_this(), phase) == 0) return false;
    if (observe(shared_from_this(), has_new_pass)) {
      fail("zero_grad",
           "the latest backward pass has been added to those that are accumulating, and cannot be dropped alone");
    }
    return true;
  }

  /// A loss that the user has not marked may not be combined with the window's others as they expect.
  void warn_of_unmarked(const LossKind& kind) const {
    const bool is_mean = kind.mean_count.defined();
    if (kind.is_declared || kind.is_sum || is_mean == (options.accumulate > 1)) return;
    warn(
        "Amp::backward",
        is_mean
            ? "the mean losses of several calls before one step are averaged, where PyTorch adds them. Write "
              "backward(as_sum(loss)) to add them, or backward(as_mean(loss)) if an average is what you want"
            : "this loss does not come straight from a loss function, so its micro-batches are added. If it is a "
              "mean, write backward(as_mean(loss, count)) to average them. If you have divided it, write as_sum(loss)");
  }

  void run_pass(const Tensor& loss, const Tensor& seed, BackwardSettings settings) const {
    std::unordered_set<const TensorImpl*> own;
    std::unordered_set<const TensorImpl*> in_models;
    for (const Tensor& parameter : parameters(all_optimizers())) own.insert(&TensorImpl::of(parameter));
    models.visit([&](const ModuleImpl& module) {
      for (const auto& [name, parameter] : module.parameters) in_models.insert(&TensorImpl::of(parameter));
    });
    std::vector<Tensor> others;
    std::vector<Tensor> strays;
    settings.accepts_leaf = [&](const Tensor& leaf) {
      const TensorImpl& impl = TensorImpl::of(leaf);
      if (!own.contains(&impl) && OptimizerImpl::is_trained_by_an_amp(leaf)) return false;
      if (!own.contains(&impl)) others.push_back(leaf);
      if (impl.storage->use == Use::Weights && !in_models.contains(&impl)) strays.push_back(leaf);
      return true;
    };
    const ScopedValue<const Fp8Layers*> scaled(Fp8Layers::being_trained(), fp8 ? fp8->layers().get() : nullptr);
    run_backward(loss, seed.reshape(loss.shape()), settings);
    window->note_other_leaves(others);
    if (strays.empty()) return;
    warn("Amp::backward",
         fmt::format(
             "{} parameter(s), such as {}, get gradients but belong to no model of this Amp, so they miss its "
             "precision and the model's parameters(), eval() and state_dict(). Register their module with add(), "
             "give it to the Amp as another model, or freeze() it",
             strays.size(), text_of(strays.front())));
  }

  void step(unsigned set, bool is_forced = false) {
    std::vector<Claim::Item> changed{{this, Access::Write, "this Amp or its model"}};
    for (const auto& optimizer : optimizers) changed.push_back({optimizer.get(), Access::Write, "this optimizer"});
    const Claim stepping("Amp::step", std::move(changed));
    const auto self = shared_from_this();
    const bool is_first = window->is_open();
    if (!is_first && (observe(self, waiting) & set) != set) fail("Amp::step", "no Amp::backward came before this step");
    if (Recorder* recorder = Recorder::active()) {
      // The thread that replays this step may not be the one that heard the alarm.
      recorder->before_replay([weak = weak_from_this()] {
        const auto alive = weak.lock();
        if (!alive) return;
        const Claim looking = alive->claim(Access::Read);
        Observer::keep_active(alive->diagnosis);
      });
    }
    if (options.accumulate > 1) {
      if (set != all_optimizers()) fail("Amp::step", "with accumulate above 1, all optimizers must step together");
      assign(self, has_new_pass, false);
      assign(self, phase, is_forced ? 0 : (observe(self, phase) + 1) % options.accumulate);
      if (phase != 0) return;
    }
    warn_if_no_gradient("Amp::step", parameters(set));
    window->close();
    assign(self, waiting, (is_first ? all_optimizers() : waiting) & ~set);
    window->apply_scale(parameters(set));
    if (waiting == 0) window->forget_scale();
    if (diagnosis) {
      for (const Tensor& parameter : parameters(set)) diagnosis->suspect(leaf_gradient(parameter));
      for (const Tensor& statistic : backup->running_statistics()) diagnosis->suspect(statistic);
      diagnosis->set_checking(false);
    }

    const int leader = std::countr_zero(set);
    update(set);
    backup->settle(optimizers[leader]->decision());
    scaler.adjust(optimizers[leader]->decision(), leader, is_first);
    if (fp8) end_fp8_step(optimizers[leader]->decision(), all_optimizers() & ~set);
    if (Recorder* recorder = Recorder::active()) {
      recorder->after_replay([weak = weak_from_this(), set, in_step = ranks() != nullptr] {
        if (const auto alive = weak.lock()) alive->heed_alarm(set, in_step);
      });
      return;
    }
    diagnosis ? conclude_diagnosis(set) : heed_alarm(set, ranks() != nullptr);
    throw_reported_fault();
  }

  void update(unsigned set) const {
    const NoGrad no_grad;
    std::vector<Tensor> used(optimizers.size());
    for (std::size_t index = 0; index < optimizers.size(); ++index) {
      if (has(set, index)) used[index] = optimizers[index]->average_over_ranks();
    }
    // From here on every rank holds the same numbers, and so decides alike.
    std::vector<Tensor> squares(optimizers.size());
    Tensor unscale = scaler.unscale();
    for (std::size_t index = 0; index < optimizers.size(); ++index) {
      if (!has(set, index)) continue;
      squares[index] = optimizers[index]->sum_of_squares(scaler.unscale(), backup->running_statistics());
      // What is not finite for one optimizer vetoes them all.
      if (!std::has_single_bit(set)) unscale = unscale + squares[index] * 0;
    }
    for (std::size_t index = 0; index < optimizers.size(); ++index) {
      if (has(set, index)) optimizers[index]->apply(squares[index], unscale, used[index]);
    }
  }

  /// Has the next step checked op by op. This is all that a healthy step pays: a look at host memory.
  /// Ranks must hear it `in_step` with each other.
  void heed_alarm(unsigned set, bool in_step) {
    const Claim changing = claim();
    const std::optional<int> optimizer = in_step ? scaler.delayed_alarm() : scaler.alarm();
    if (!optimizer || !has(set, *optimizer) || diagnosis || Observer::active() != nullptr) return;
    alarmed = *optimizer;
    diagnosis = std::make_shared<Diagnosis>(models.named(true));
    Observer::keep_active(diagnosis);
  }

  void conclude_diagnosis(unsigned set) {
    if (!has(set, alarmed)) return;
    std::optional<Finding> finding = diagnosis->verdict();
    end_diagnosis();
    if (Communicator* all = ranks()) finding = agree_on_finding(*all, finding);
    const Scaler now = scaler.read();
    const int64_t steps = from_device<StepDecision>(optimizers[alarmed]->decision()).steps;
    scaler.clear_alarm();
    if (!now.last_was_hopeless) {
      if (std::exchange(steps_at_clean_diagnosis, steps) != steps - 1) return;
      throw NotFinite(
          "Amp::step: steps are not finite when they are fused and captured, but finite when they run op by op. "
          "Try set_fusion(false), and check for host values that capture has baked in",
          "", "", false);
    }
    const std::string skips = fmt::format("Amp::step: {} steps in a row were skipped after step {}. ",
                                          now.hopeless_skips[std::countr_zero(set)], steps);
    if (!finding) {
      throw NotFinite(skips + (fp8 ? kAdviceOnFp8 : "") +
                          "No op gave a value that is not finite, so the gradients' norm is too large for FP32 or a "
                          "running statistic was spoilt earlier. Lower the learning rate",
                      "", "", true);
    }
    const bool can_pin = options.pin_overflows && finding->cause == Finding::Cause::Overflow && !finding->layer.empty();
    if (!can_pin || !pin(finding->layer))
      throw NotFinite(skips + (fp8 ? kAdviceOnFp8 : "") + finding->text, finding->op, finding->layer,
                      finding->in_backward, finding->rank);
    pin_events.push_back({now.attempts, AmpEvent::Kind::Pinned, now.scale, finding->layer});
  }

  /// False if that changes nothing.
  bool pin(const std::string& layer) {
    ModuleImpl* module = models.find(layer);
    if (module == nullptr || !keep_in_float(*module)) return false;
    pinned.push_back(layer);
    return true;
  }
};

Amp::Amp(Module& model, Optimizer& optimizer, Level level, const AmpOptions& options)
    : Amp(std::vector{std::ref(model)}, std::vector{std::ref(optimizer)}, level, options) {}

Amp::Amp(const std::vector<std::reference_wrapper<Module>>& models,
         const std::vector<std::reference_wrapper<Optimizer>>& optimizers, Level level, const AmpOptions& options) {
  if (models.empty() || optimizers.empty() || optimizers.size() > Scaler::kMostOptimizers) {
    fail("Amp", "there must be a model and 1 to {} optimizers, but there are {} and {}", Scaler::kMostOptimizers,
         models.size(), optimizers.size());
  }
  state_ =
      std::make_shared<State>(with_scale_bounds(level, options), OptimizerImpl::of(optimizers[0])->decision().device());
  for (const Optimizer& optimizer : optimizers) state_->optimizers.push_back(OptimizerImpl::of(optimizer));
  const std::vector<Tensor> parameters = state_->parameters(state_->all_optimizers());
  require_same_device("Amp", parameters);
  state_->models = Models(models);
  state_->backup = std::make_shared<BufferBackup>(state_->models);

  // The models may outlive this object.
  CastPolicy policy;
  if (options.fp8) {
    state_->fp8 = std::make_shared<Fp8Control>(state_->models.named(false), state_->scaler,
                                               state_->optimizers.front()->decision().device());
    policy.fp8 = state_->fp8->layers();
  }
  policy.before_forward = [weak = std::weak_ptr(state_)](bool is_training) {
    if (const auto alive = weak.lock()) alive->before_forward(is_training);
  };
  policy.after_load = [weak = std::weak_ptr(state_)] {
    if (const auto alive = weak.lock()) alive->backup->drop();
  };
  policy.keeps_gradients = [weak = std::weak_ptr(state_)] {
    const auto alive = weak.lock();
    return alive && alive->keeps_gradients();
  };
  apply_level(state_->models, level, options, std::move(policy));
  for (const auto& optimizer : state_->optimizers) optimizer->set_owner(state_);
}

Tensor Amp::backward(const Tensor& loss, const BackwardOptions& options) {
  require_floating("Amp::backward", "loss", loss);
  if (loss.numel() != 1) fail("Amp::backward", "the loss must have one element, but is {}", text_of(loss));
  const Claim claim = state_->claim();
  state_->start_checking();
  if (state_->diagnosis) state_->diagnosis->suspect(loss, true);
  const std::vector<Tensor> parameters = state_->parameters(state_->all_optimizers());
  Communicator* ranks = state_->ranks();
  Window& window = *state_->window;
  if (window.drop_if_cleared(parameters, ranks) && state_->options.accumulate > 1 &&
      observe(state_, state_->phase) != 0) {
    warn("Amp::backward",
         "clear_grad() has dropped gradients that were accumulating. zero_grad() would have kept them");
  }
  const LossKind kind = loss_kind(loss);
  if (window.is_open()) {
    state_->warn_of_unmarked(kind);
  } else {
    for (const Tensor& unused : state_->parameters(observe(state_, state_->waiting))) unused.clear_grad();
    assign(state_, state_->waiting, 0U);
  }

  const Tensor value = loss.to(DType::Float32);
  WholeLoss whole = ranks != nullptr ? combine_losses(*ranks, loss) : WholeLoss{value.detach(), kind.mean_count, {}};
  window.add(parameters, whole, [&](const Tensor& seed, const Tensor& scale) {
    state_->run_pass(value, seed, {options.retain_graph, scale});
  });
  if (state_->fp8) state_->fp8->note_loss(value);
  if (state_->options.accumulate > 1) assign(state_, state_->has_new_pass, true);
  return std::move(whole.value);
}

void Amp::unscale() {
  const Claim claim = state_->claim();
  std::vector<std::vector<Tensor>> by_optimizer;
  for (const auto& optimizer : state_->optimizers) by_optimizer.push_back(optimizer->parameters());
  state_->window->unscale(by_optimizer);
  if (state_->fp8) assign(state_, state_->is_unscaled, true);
}

void Amp::flush() {
  const auto call = Claim::for_call("Amp::flush");
  if (state_->window->is_open()) state_->step(state_->all_optimizers(), true);
}

void Amp::step() { state_->step(state_->all_optimizers()); }

void Amp::step(Optimizer& optimizer) {
  const Optimizers& all = state_->optimizers;
  const auto found = std::find(all.begin(), all.end(), OptimizerImpl::of(optimizer));
  if (found == all.end()) fail("Amp::step", "this optimizer was not given to the Amp");
  state_->step(1U << (found - all.begin()));
}

AmpStatus Amp::status() const {
  const Scaler scaler = state_->scaler.read();
  const auto decision = from_device<StepDecision>(state_->optimizers.front()->decision());
  return {scaler.scale, decision.steps, scaler.skipped_steps, scaler.last_was_skipped};
}

std::vector<AmpEvent> Amp::take_events() {
  const Claim claim = state_->claim();
  std::vector<AmpEvent> events = state_->scaler.take_events();
  for (AmpEvent& event : std::exchange(state_->pin_events, {})) events.push_back(std::move(event));
  for (AmpEvent& event : state_->fp8 ? state_->fp8->take_events() : std::vector<AmpEvent>())
    events.push_back(std::move(event));
  std::stable_sort(events.begin(), events.end(), [](const auto& a, const auto& b) { return a.step < b.step; });
  return events;
}

NumericsReport Amp::inspect(const std::function<void()>& steps) {
  const Claim claim = state_->claim();
  state_->end_diagnosis();
  std::vector<NumericsReport::Fp8Layer> fp8_layers;
  const std::function<void()> compared_steps = [&] { fp8_layers = state_->fp8->inspect(state_->models, steps); };
  NumericsReport report = observe_numerics(state_->models.named(false), state_->fp8 ? compared_steps : steps, [this] {
    int64_t applied = 0;
    for (const auto& optimizer : state_->optimizers) applied += from_device<StepDecision>(optimizer->decision()).steps;
    return applied;
  });
  report.loss_scale = status().loss_scale;
  report.fp8_layers = std::move(fp8_layers);
  return report;
}

StateDict Amp::state_dict() const {
  const Claim claim = state_->claim(Access::Read);
  if (state_->window->is_open()) {
    fail("Amp::state_dict",
         "gradients are waiting for their update, and would be lost. Save after a step that updates, or call flush() "
         "first");
  }
  StateDict state = state_->scaler.state_dict();
  for (std::size_t index = 0; index < state_->pinned.size(); ++index) {
    state[fmt::format("{}{}", kFloatLayerPrefix, index)] = text_entry(state_->pinned[index]);
  }
  if (state_->fp8) state_->fp8->save(state);
  return state;
}

void Amp::load_state_dict(const StateDict& state) {
  forbid_in_capture("Amp::load_state_dict", "loading");
  const Claim claim = state_->claim();
  state_->scaler.load_state_dict(state);
  if (state_->fp8) state_->fp8->load(state);
  for (const auto& [name, entry] : state) {
    if (name.starts_with(kFloatLayerPrefix)) state_->pin(read_text("Amp::load_state_dict", state, name));
  }
}

}  // namespace halftone
