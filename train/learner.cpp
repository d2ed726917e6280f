#include "train/learner.h"

#include <halftone/core/ops.h>
#include <halftone/core/safetensors.h>

#include "core/check.h"
#include "core/state.h"
#include "data/episode_sampler.h"
#include "data/objects/scene_sampler.h"
#include "train/detection/evaluator.h"
#include "train/stopwatch.h"
#include "train/weights.h"

namespace halftone::train {
namespace {

using std::int64_t;

std::unique_ptr<Module> make_model(const TrainOptions& options, const Assignment& assignment, const Warn& warn) {
  manual_seed(options.seed);
  std::unique_ptr<Module> model = assignment.task.build(assignment.run);
  if (!options.weights.empty()) {
    load_pretrained(*model, assignment.task.with_own_names(load_safetensors(options.weights)), options.weights, warn);
  }
  for (const std::string& layer : options.frozen_layers) model->at(layer).freeze();
  const std::vector<Tensor> parameters = model->parameters();
  if (std::none_of(parameters.begin(), parameters.end(), [](const Tensor& each) { return each.requires_grad(); })) {
    detail::fail("--freeze", "leaves nothing to train");
  }
  options.execution.sharing.apply_to(*model);
  return model;
}

Optimizer scheduled_optimizer(const Module& model, const Assignment& assignment) {
  const Recipe& recipe = assignment.recipe;
  Optimizer optimizer = recipe.optimizer_for(model);
  optimizer.set_schedule(recipe.is_cityscapes ? Schedule::polynomial(assignment.steps, 0.9)
                                              : Schedule::linear(assignment.steps, assignment.steps / 10));
  return optimizer;
}

SceneOptions training_scenes(const TrainOptions& options, const Assignment& assignment, const Detecting& settings) {
  SceneOptions scenes = settings.scenes(assignment.run.normalization);
  scenes.batch_size = assignment.recipe.batch_size;
  scenes.shuffle = true;
  scenes.flip = assignment.recipe.flip;
  scenes.seed = options.seed;
  scenes.cache_bytes = options.cache_bytes;
  return scenes;
}

std::vector<Tensor> step_inputs(const Batch& batch) { return {batch.images, batch.labels}; }

std::function<std::vector<Tensor>(int64_t)> training_batches(const TrainOptions& options,
                                                             const Assignment& assignment) {
  const Recipe& recipe = assignment.recipe;
  if (recipe.detector) {
    SceneLoader loader(assignment.data.train, training_scenes(options, assignment, *recipe.detector));
    return [loader](int64_t step) mutable {
      return train::step_inputs(loader.batch(step / loader.size(), step % loader.size()));
    };
  }
  if (recipe.few_shot) {
    EpisodeOptions episodes = recipe.few_shot->training_episodes();
    episodes.batch_size = recipe.batch_size;
    episodes.normalization = assignment.run.normalization;
    episodes.seed = options.seed;
    return [loader = EpisodeLoader(assignment.data.train, episodes)](int64_t step) {
      return step_inputs(loader.batch(step));
    };
  }
  DataLoader loader(assignment.data.train, {.batch_size = recipe.batch_size,
                                            .shuffle = true,
                                            .drop_last = true,
                                            .normalization = assignment.run.normalization,
                                            .flip = recipe.flip,
                                            .shift = recipe.shift,
                                            .seed = options.seed,
                                            .crop = recipe.crop,
                                            .cache_bytes = options.cache_bytes});
  return
      [loader](int64_t step) mutable { return step_inputs(loader.batch(step / loader.size(), step % loader.size())); };
}

}  // namespace

Assignment::Assignment(const TrainOptions& options, const Warn& warn)
    : task(task_for(options.model)),
      data(task.open(data_request(options))),
      recipe(recipe_with_overrides(options, data)) {
  for (const std::string& warning : data.warnings) warn(warning);
  const Dataset& images = data.train;
  if (recipe.few_shot) {
    detail::require_episodes(images, recipe.few_shot->training_episodes(), options.data);
    detail::require_episodes(scored_split(data).dataset, recipe.few_shot->scored_episodes(), options.data);
  } else if (recipe.batch_size > images.size()) {
    warn(fmt::format("the batch size {} is lowered to the {} training images", recipe.batch_size, images.size()));
    recipe.batch_size = images.size();
  }
  if (data.test.size() == 0) warn("the data has no test split, so the scores are those of the training images");
  run = {recipe.model, images.class_names(), images.channels(), images.height(), images.width(), recipe.image_size, {}};
  // A drawing's paper stays 0, like the padding around it.
  if (!recipe.few_shot || !recipe.few_shot->drawings) run.normalization = task.normalization(images);
  run.few_shot = recipe.few_shot;
  run.detector = recipe.detector;
  run.auxiliary = recipe.auxiliary;
  run.given_classes = options.classes;
  run.void_label = options.void_label;
  // Each size of a whole image would need its own plan and its own search for kernels.
  if (recipe.crop.height > 0 && scored_split(data).dataset.height() == 0)
    run.window = Size2d(recipe.crop.height, recipe.crop.width);
  steps_per_epoch = recipe.few_shot ? FewShot::kStepsPerEpoch : images.size() / recipe.batch_size;
  if (recipe.detector)
    steps_per_epoch = detail::SceneSampler(images, training_scenes(options, *this, *recipe.detector)).batches();
  steps = recipe.steps > 0 ? recipe.steps : recipe.epochs * steps_per_epoch;
}

Learner::Learner(const TrainOptions& options, const Assignment& assignment, const Warn& warn)
    : task_(assignment.task),
      steps_per_epoch_(assignment.steps_per_epoch),
      batch_of_(training_batches(options, assignment)),
      model_(make_model(options, assignment, warn)),
      optimizer_(scheduled_optimizer(*model_, assignment)),
      amp_(*model_, optimizer_, options.execution.level,
           {.half = options.execution.half,
            .float_layers = options.float_layers,
            .growth_interval = options.growth_interval.value_or(AmpOptions().growth_interval),
            .pin_overflows = options.pin_overflows}),
      losses_(zeros({2})) {
  if (options.ema > 0) ema_.emplace(*model_, optimizer_, EmaOptions{.decay = options.ema, .warm_up = true});
}

void Learner::train_on(const std::vector<Tensor>& batch) {
  const Tensor loss = amp_.backward(task_.loss(*model_, batch));
  amp_.step();
  const Tensor finite = isfinite(loss);
  losses_.add_(stack({where(finite, loss, 0), finite}));
}

void Learner::step() {
  plans_.run(batch_of_(done_), [this](const std::vector<Tensor>& batch) {
    train_on(batch);
    return std::vector<Tensor>();
  });
  ++done_;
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
  batch_of_(0);
  synchronize();
  const Stopwatch stopwatch;
  for (int64_t index = 0; index < kBatches; ++index) batch_of_(index % steps_per_epoch_);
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
                     {"losses", losses_}}}};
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
  // First, because a layer that it pins takes the weights in FP32.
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
