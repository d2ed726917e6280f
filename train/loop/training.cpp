// Starts or resumes a run: opens the data, builds the model and prepares the folder.
#include "train/loop/training.h"

#include "core/comm/collective.h"
#include "train/loop/trainer.h"

namespace halftone::train {

Outcome train_model(const TrainOptions& options, const TrainObserver& observer) {
  const Execution& execution = options.execution;
  recipe_for(options.model);
  execution.activate();
  RunFolder folder(options.out);
  std::optional<Checkpoint> checkpoint;
  if (options.resume) {
    if (is_leader()) folder.claim();
    if (std::filesystem::exists(folder.checkpoint_path())) checkpoint = load_checkpoint(folder.checkpoint_path());
  } else if (!options.out.empty() && is_leader()) {
    folder.require_available(options.overwrite);
  }

  RunConfig config(options, observer.warn);
  const Record settings = settings_of(options, config.recipe, config.steps);
  if (options.resume) {
    config.run = folder.description();
    config.run.require_same_kind(config.data.train, options.data);
    require_same_run(options.out, folder.settings(), settings);
  }
  TrainOptions start = options;
  if (checkpoint) start.weights.clear();
  Learner learner(start, config, observer.warn);

  if (!options.resume && is_leader()) {
    if (options.out.empty()) folder = RunFolder::fresh(options.model);
    folder.require_available(options.overwrite);
    folder.create(config.run, settings);
  }
  // Each rank scores whole batches, so a batch size that was meant for many ranks is capped at the recipe's.
  const std::unique_ptr<Evaluator> evaluator =
      config.task.evaluator(learner.model(), scored_split(config.data).dataset, config.run,
                            {.batch_size = std::min(config.recipe.batch_size, recipe_for(options.model).batch_size),
                             .cache_bytes = options.cache_bytes});
  RunState state(learner, folder, settings, observer.warn);
  state.outcome.result = result_heading(options.model, execution);
  state.outcome.result.update({{"data", options.data},
                               {"split", scored_split(config.data).name},
                               {"parameters", parameter_count(learner.model())},
                               {"batch_size", config.recipe.batch_size},
                               {"peak_lr", config.recipe.lr},
                               {"seed", options.seed},
                               {"epochs", (config.steps + config.steps_per_epoch - 1) / config.steps_per_epoch},
                               {"run", folder.path().string()}});
  if (checkpoint) state.restore(*checkpoint);
  checkpoint.reset();
  const auto positions = all_gather({learner.steps_done()});
  if (positions.front() != learner.steps_done()) {
    detail::fail(options.out, "rank 0 resumes after step {}, and rank {} after step {}. All must see the same folder",
                 positions.front(), detail::joined_rank(), learner.steps_done());
  }
  if (options.resume && is_leader() && folder.settings() != settings) folder.describe(config.run, settings);

  const RunDescription& run = config.run;
  observer.note(
      fmt::format("{} {} at {} ({}) on {}{}: {} images of {} in {} classes, {} steps of {}{}, into {}",
                  options.resume ? fmt::format("Resuming after step {} of", learner.steps_done()) : "Training",
                  options.model, name_of(execution.level), execution.dtype_name(), hardware_name(execution.device),
                  positions.size() > 1 ? fmt::format(", {} ranks", positions.size()) : "", config.data.train.size(),
                  run.height > 0 ? fmt::format("{}x{}x{}", run.channels, run.height, run.width) : "mixed sizes",
                  run.class_names.size() - (run.detector ? 1 : 0), config.steps, config.recipe.batch_size,
                  run.few_shot ? fmt::format(" {}-way {}-shot episodes", run.few_shot->ways, run.few_shot->shots) : "",
                  folder.path().string()));
  run_steps(options, config, learner, *evaluator, state, observer);
  return std::move(state.outcome);
}

}  // namespace halftone::train
