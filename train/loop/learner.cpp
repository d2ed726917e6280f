#include "train/loop/learner.h"

#include <fmt/ranges.h>
#include <halftone/core/ops.h>
#include <halftone/core/safetensors.h>

#include "core/base/check.h"
#include "core/io/state.h"
#include "train/base/stopwatch.h"

namespace halftone::train {
namespace {

using std::int64_t;

/// Loads what fits, so that a head of another size keeps its fresh weights, and tells `warn` about the rest. Throws if
/// most of the model is not in the file.
void load_pretrained(Module& model, const StateDict& weights, const std::string& path, const Warn& warn) {
  LoadReport report = model.load_state_dict(weights, false);
  // Older files lack these counters, which nothing reads.
  std::erase_if(report.missing, [](const std::string& name) { return name.ends_with("num_batches_tracked"); });
  std::vector<std::string> notes;
  const auto note = [&](const std::vector<std::string>& names, const char* what) {
    if (names.empty()) return;
    const int64_t shown = std::min<int64_t>(std::ssize(names), 6);
    notes.push_back(fmt::format("{}: {}", what, fmt::join(names.begin(), names.begin() + shown, ", ")));
    if (shown < std::ssize(names)) notes.back() += fmt::format(" and {} more", std::ssize(names) - shown);
  };
  note(report.missing, "missing, so left as initialised");
  note(report.mismatched, "of another shape, so left as initialised");
  note(report.unexpected, "not in the model");

  std::int64_t loaded = 0;
  std::int64_t all = 0;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const auto given = weights.find(name);
    loaded += given != weights.end() && given->second.shape() == parameter.shape() ? 1 : 0;
    ++all;
  }
  if (2 * loaded < all) {
    detail::fail(path, "fits only {} of the model's {} parameters; {}", loaded, all, fmt::join(notes, "; "));
  }
  for (const std::string& each : notes) warn(fmt::format("{}: {}", path, each));
}

std::unique_ptr<Module> make_model(const TrainOptions& options, const RunConfig& config, const Warn& warn) {
  manual_seed(options.seed);
  std::unique_ptr<Module> model = config.task.build(config.run);
  if (!options.weights.empty()) {
    load_pretrained(*model, config.task.with_own_names(load_safetensors(options.weights)), options.weights, warn);
  }
  for (const std::string& layer : options.frozen_layers) model->at(layer).freeze();
  const std::vector<Tensor> parameters = model->parameters();
  if (std::none_of(parameters.begin(), parameters.end(), [](const Tensor& each) { return each.requires_grad(); })) {
    detail::fail("--freeze", "leaves nothing to train");
  }
  options.execution.sharing.apply_to(*model);
  return model;
}

Optimizer scheduled_optimizer(const Module& model, const RunConfig& config) {
  const Recipe& recipe = config.recipe;
  Optimizer optimizer = recipe.optimizer_for(model);
  optimizer.set_schedule(recipe.schedule_for(config.steps));
  return optimizer;
}

}  // namespace

Learner::Learner(const TrainOptions& options, const RunConfig& config, const Warn& warn)
    : task_(config.task),
      recipe_(config.recipe),
      steps_per_epoch_(config.steps_per_epoch),
      feed_(make_feed(options, config)),
      model_(make_model(options, config, warn)),
      optimizer_(scheduled_optimizer(*model_, config)),
      amp_(*model_, optimizer_, options.execution.level,
           {.half = options.execution.half,
            .float_layers = options.float_layers,
            .initial_scale = recipe_.speedrun ? Speedrun::kLossScale : AmpOptions().initial_scale,
            .growth_interval = options.growth_interval.value_or(AmpOptions().growth_interval),
            .pin_overflows = options.pin_overflows}),
      losses_(zeros({2})) {
  if (options.ema > 0) ema_.emplace(*model_, optimizer_, EmaOptions{.decay = options.ema, .warm_up = true});
}

void Learner::train_on(const std::vector<Tensor>& batch) {
  const Tensor loss = amp_.backward(task_.loss(*model_, batch, recipe_));
  amp_.step();
  const Tensor finite = isfinite(loss);
  losses_.add_(stack({where(finite, loss, 0), finite}));
}

void Learner::step() {
  feed_->prepare(*model_, done_);
  plans_.run(feed_->inputs(done_), [this](const std::vector<Tensor>& inputs) {
    train_on(feed_->batch_of(inputs));
    return std::vector<Tensor>();
  });
  ++done_;
}

void Learner::warm_up(const std::function<void()>& evaluate) {
  const Checkpoint start = checkpoint();
  // Twice, because a plan that enlarges the shared arena forces the others to rebuild their CUDA graphs.
  for (int round = 0; round < 2; ++round) {
    for (const int64_t first_of_plan : {int64_t{0}, recipe_.speedrun.value_or(Speedrun()).whitening_steps}) {
      done_ = first_of_plan;
      step();
    }
    evaluate();
  }
  amp_.take_events();
  restore(start, "the state before warming up");
  synchronize();
}

Learner::LossSum Learner::losses() const {
  const std::vector<double> values = losses_.to_vector<double>();
  return {values[0], values[1]};
}

void Learner::with_weights(const std::function<void()>& use) {
  if (!ema_) return use();
  const StateDict trained = model_->state_dict();
  model_->load_state_dict(weights());
  use();
  model_->load_state_dict(trained);
}

MemoryReport Learner::memory() {
  if (plans_.recordings() == 0) return {};
  return plans_.last_plan().memory;
}

double Learner::loading_seconds() {
  constexpr int64_t kBatches = 8;
  // The first batch also shuffles.
  feed_->inputs(0);
  synchronize();
  const Stopwatch stopwatch;
  for (int64_t index = 0; index < kBatches; ++index) feed_->inputs(index % steps_per_epoch_);
  synchronize();
  return stopwatch.seconds() / kBatches;
}

Checkpoint Learner::checkpoint() const {
  Checkpoint parts{{"model", model_->state_dict()},
                   {"optimizer", optimizer_.state_dict()},
                   {"amp", amp_.state_dict()},
                   {"random", random_state_dict()},
                   {"position",
                    {{"steps", detail::integer_entry(done_)},
                     {"steps_per_epoch", detail::integer_entry(steps_per_epoch_)},
                     {"losses", losses_.clone()}}}};
  if (ema_) parts["ema"] = ema_->state_dict();
  return parts;
}

void Learner::restore(const Checkpoint& checkpoint, const std::string& path) try {
  const auto part = [&](const char* name) -> const StateDict& {
    if (!checkpoint.contains(name)) throw Error(fmt::format("it has no part \"{}\"", name));
    return checkpoint.at(name);
  };
  const StateDict& position = part("position");
  if (const int64_t saved = detail::read_count("position", position, "steps_per_epoch"); saved != steps_per_epoch_) {
    throw Error(fmt::format("its epochs have {} steps, and this data gives {}", saved, steps_per_epoch_));
  }
  // AMP first: it may pin layers to FP32, and those must load their weights unrounded.
  amp_.load_state_dict(part("amp"));
  model_->load_state_dict(part("model"));
  optimizer_.load_state_dict(part("optimizer"));
  if (ema_) ema_->load_state_dict(part("ema"));
  load_random_state_dict(part("random"));
  done_ = detail::read_count("position", position, "steps");
  losses_.copy_(detail::read_entry("position", position, "losses", losses_.shape()));
} catch (const Error& problem) {
  detail::fail(path, "does not fit this run: {}", problem.what());
}

}  // namespace halftone::train
