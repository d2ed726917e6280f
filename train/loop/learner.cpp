#include "train/loop/learner.h"

#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/io/state.h"
#include "optim/optimizer_impl.h"
#include "train/base/stopwatch.h"
#include "train/tasks/head.h"

namespace halftone::train {
namespace {

using std::int64_t;

std::set<std::string> backbone_of(const RunConfig& config) {
  return config.recipe.backbone_lr ? backbone_parameters(config.recipe, config.run) : std::set<std::string>();
}

std::unique_ptr<Module> make_model(const TrainOptions& options, const RunConfig& config, const Warn& warn) {
  if (options.supplied != nullptr) return nullptr;
  const std::optional<Pretrained>& pretrained = config.pretrained;
  // Finding the head draws random numbers, so it comes before the seed.
  const auto stale = pretrained ? pretrained->stale_head(config.recipe, config.run) : std::set<std::string>();
  manual_seed(options.seed);
  std::unique_ptr<Module> model = config.recipe.model_for(config.run);
  if (pretrained) pretrained->load_into(*model, config.recipe, stale, warn);
  for (const std::string& layer : options.frozen_layers) model->at(layer).freeze();
  return model;
}

Module& ready_to_train(Module& model, const TrainOptions& options) {
  const std::vector<Tensor> parameters = model.parameters();
  if (std::none_of(parameters.begin(), parameters.end(), [](const Tensor& each) { return each.requires_grad(); })) {
    if (options.frozen_layers.empty()) detail::fail(options.model, "has no parameter to train");
    detail::fail("--freeze", "leaves nothing to train");
  }
  model.train();
  options.execution.sharing.apply_to(model);
  return model;
}

Optimizer scheduled(Optimizer optimizer, const RunConfig& config) {
  const Recipe& recipe = config.recipe;
  if (!recipe.schedule.empty()) optimizer.set_schedule(recipe.schedule_for(config.steps));
  if (recipe.clip > 0) optimizer.set_max_grad_norm(recipe.clip);
  return optimizer;
}

AmpOptions amp_options_of(const TrainOptions& options, const Recipe& recipe) {
  AmpOptions amp = options.execution.amp_options(recipe.loss_scale);
  amp.float_layers = options.float_layers;
  amp.growth_interval = options.growth_interval.value_or(amp.growth_interval);
  amp.accumulate = recipe.accumulate;
  amp.pin_overflows = options.pin_overflows;
  return amp;
}

}  // namespace

Learner::Learner(const TrainOptions& options, const RunConfig& config, const Warn& warn)
    : recipe_(config.recipe),
      steps_per_epoch_(config.steps_per_epoch),
      loss_options_{recipe_.label_smoothing,
                    config.class_weights.empty() ? Tensor() : tensor(config.class_weights),
                    recipe_.ohem,
                    recipe_.dice,
                    recipe_.model,
                    std::ssize(config.run.class_names)},
      feed_(config.data.train.size() > 0 ? recipe_.task->feed(config.feeding(options)) : nullptr),
      backbone_(backbone_of(config)),
      own_model_(make_model(options, config, warn)),
      model_(ready_to_train(own_model_ ? *own_model_ : options.supplied->model, options)),
      optimizer_(
          scheduled(own_model_ ? recipe_.optimizer_for(model_, backbone_) : options.supplied->optimizer, config)),
      amp_(model_, optimizer_, options.execution.level, amp_options_of(options, recipe_)),
      losses_(zeros({2})) {
  if (options.ema > 0) ema_.emplace(model_, optimizer_, EmaOptions{.decay = options.ema, .warm_up = true});
}

void Learner::train_on(const std::vector<Tensor>& batch) {
  const Tensor loss = amp_.backward(recipe_.task->loss(model_, recipe_.transformed(batch), loss_options_));
  amp_.step();
  const Tensor finite = isfinite(loss);
  losses_.add_(stack({where(finite, loss, 0), finite}));
}

Learner::Batches Learner::load(int64_t step) {
  Batches batches;
  for (int64_t part = 0; part < recipe_.accumulate; ++part)
    batches.push_back(feed_->inputs(step / steps_per_epoch_, step % steps_per_epoch_ * recipe_.accumulate + part));
  return batches;
}

void Learner::step(const Batches& batches) try {
  feed_->prepare(model_, done_);
  for (const std::vector<Tensor>& batch : batches) {
    plans_.run(batch, [this](const std::vector<Tensor>& inputs) {
      train_on(feed_->batch_of(inputs));
      return std::vector<Tensor>();
    });
  }
  ++done_;
} catch (const Error& problem) {
  // The subclasses mean more to their catchers, and are no matter of shapes.
  if (typeid(problem) != typeid(Error) || done_ / steps_per_epoch_ >= std::ssize(recipe_.augment.growth)) throw;
  throw Error(
      fmt::format("{}. The images are still growing (--grow), so the model must take any size", problem.what()));
}

void Learner::warm_up(const std::function<void()>& evaluate) {
  const Checkpoint start = checkpoint();
  // Twice, because a plan that enlarges the shared arena forces the others to rebuild their CUDA graphs.
  for (int round = 0; round < 2; ++round) {
    for (const int64_t first_of_plan : feed_->warm_up_steps()) {
      done_ = first_of_plan;
      step();
    }
    evaluate();
  }
  amp_.take_events();
  restore(start, "the state before warming up");
  synchronize();
}

double Learner::lr() const {
  // Only an applied step advances the schedule.
  return detail::OptimizerImpl::of(optimizer_)->lr(0, amp_.status().last_step_skipped ? 0 : 1);
}

Learner::LossSum Learner::losses() const {
  const std::vector<double> values = losses_.to_vector<double>();
  return {values[0], values[1]};
}

void Learner::with_weights(const std::function<void()>& use) {
  if (!ema_) return use();
  const StateDict trained = model_.state_dict();
  model_.load_state_dict(weights());
  try {
    use();
  } catch (...) {
    model_.load_state_dict(trained);
    throw;
  }
  model_.load_state_dict(trained);
}

MemoryReport Learner::memory() {
  if (plans_.recordings() == 0) return {};
  return plans_.last_plan().memory;
}

double Learner::loading_seconds() {
  constexpr int64_t kSteps = 8;
  // The first batch also shuffles.
  load(0);
  synchronize();
  const Stopwatch stopwatch;
  for (int64_t index = 0; index < kSteps; ++index) load(index % steps_per_epoch_);
  synchronize();
  return stopwatch.seconds() / kSteps;
}

Checkpoint Learner::checkpoint() const {
  Checkpoint parts{{"model", model_.state_dict()},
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

void Learner::restore(const Checkpoint& checkpoint, const std::string& path, bool is_extended) try {
  const auto part = [&](const char* name) -> const StateDict& {
    if (!checkpoint.contains(name)) throw Error(fmt::format("it has no part \"{}\"", name));
    return checkpoint.at(name);
  };
  const StateDict& position = part("position");
  // AMP first: it may pin layers to FP32, and those must load their weights unrounded.
  amp_.load_state_dict(part("amp"));
  model_.load_state_dict(part("model"));
  StateDict moments = part("optimizer");
  if (is_extended) {
    const StateDict fresh = optimizer_.state_dict();
    for (const char* table : {"schedule", "momentum_schedule"}) {
      if (fresh.contains(table)) moments[table] = fresh.at(table);
    }
  }
  optimizer_.load_state_dict(moments);
  if (ema_) ema_->load_state_dict(part("ema"));
  load_random_state_dict(part("random"));
  done_ = detail::read_count("position", position, "steps");
  losses_.copy_(detail::read_entry("position", position, "losses", losses_.shape()));
} catch (const Error& problem) {
  detail::fail(path, "does not fit this run: {}", problem.what());
}

}  // namespace halftone::train
