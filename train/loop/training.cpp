// Each of these opens the data, builds the model and prepares the folder. trainer.cpp has the loop itself.
#include "train/loop/training.h"

#include "core/base/files.h"
#include "core/comm/collective.h"
#include "core/device/memory.h"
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

std::string compare_levels(TrainOptions options, const TrainObserver& observer,
                           const std::function<void(const Record&)>& level_done) {
  constexpr std::pair<Level, DType> kLevels[] = {{Level::O0, DType::Float16},
                                                 {Level::O1, DType::Float16},
                                                 {Level::O2, DType::Float16},
                                                 {Level::O3, DType::Float16},
                                                 {Level::O2, DType::BFloat16}};
  recipe_for(options.model);
  const bool is_fresh = options.out.empty() && is_leader();
  const RunFolder folder = is_fresh ? RunFolder::fresh(options.model + "-compare") : RunFolder(options.out);
  if (!options.overwrite && is_leader()) folder.require_available(false);

  std::vector<Outcome> runs;
  Execution& execution = options.execution;
  for (const auto& [level, half] : kLevels) {
    execution.level = level;
    execution.half = half;
    options.out = folder.path() / (name_of(level) + "-" + execution.dtype_name());
    const auto note_failure = [&](const Error& problem) {
      observer.warn(problem.what());
      Record& result = runs.emplace_back().result = result_heading(options.model, execution);
      result.update({{"data", options.data}, {"error", problem.what()}});
    };
    try {
      runs.push_back(train_model(options, observer));
    } catch (const NotFinite& problem) {
      note_failure(problem);
    } catch (const OutOfMemory& problem) {
      note_failure(problem);
    }
    detail::release_cached_memory(execution.device);
    if (is_leader()) {
      std::filesystem::create_directories(folder.path());
      detail::write_file_atomically(folder.report_path(), comparison_report(runs));
    }
    level_done(runs.back().result);
    if (runs.back().result.contains("signal")) break;
  }
  return folder.report_path();
}

NumericsReport inspect_numerics(const TrainOptions& options, const TrainObserver& observer) {
  // Long enough for the loss scale to settle.
  constexpr std::int64_t kUsualSteps = 20;
  constexpr std::int64_t kInspectedSteps = 3;
  options.execution.activate();
  TrainOptions whole_recipe = options;
  whole_recipe.steps.reset();
  const RunConfig config(whole_recipe, observer.warn);
  Learner learner(options, config, observer.warn);
  const std::int64_t steps = options.steps.value_or(kUsualSteps);
  while (learner.steps_done() < steps - kInspectedSteps) learner.step();
  return learner.amp().inspect([&] {
    while (learner.steps_done() < steps) learner.step();
  });
}

}  // namespace halftone::train
