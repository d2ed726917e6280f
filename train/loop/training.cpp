// Each of these opens the data, builds the model and prepares the folder. trainer.cpp has the loop itself.
#include "train/loop/training.h"

#include "core/base/files.h"
#include "core/comm/collective.h"
#include "core/device/memory.h"
#include "core/io/state.h"
#include "optim/optimizer_impl.h"
#include "train/loop/trainer.h"
#include "train/run/requeue.h"
#include "train/run/run_weights.h"
#include "train/setup/settings.h"

namespace halftone::train {
namespace {

Resumed resumed_from(const RunFolder& folder, const std::optional<Checkpoint>& checkpoint) {
  Resumed resumed{folder.description(), folder.settings().value("batch-size", std::int64_t{0}), {}};
  if (!checkpoint) return resumed;
  const std::string path = folder.checkpoint_path();
  if (!checkpoint->contains("position")) detail::fail(path, "was not written by halftone train");
  resumed.steps_per_epoch =
      std::max<std::int64_t>(detail::read_count(path, checkpoint->at("position"), "steps_per_epoch"), 1);
  return resumed;
}

/// run.json has the settings of the latest start, and the checkpoint those that its weights were trained with.
void require_resumable(const RunFolder& folder, const std::optional<Checkpoint>& checkpoint, const Record& settings,
                       const RunConfig& config) {
  if (!checkpoint) return require_same_run(folder.path(), folder.settings(), settings, config, false);
  const std::string path = folder.checkpoint_path();
  const Record state = trainer_state_in(*checkpoint, path);
  const bool is_finished =
      state.value("stopped_early", false) ||
      state.at("settings").at("steps") == detail::read_count(path, checkpoint->at("position"), "steps");
  require_same_run(folder.path(), folder.settings(), settings, config, is_finished);
  require_same_run(path, state.at("settings"), settings, config, is_finished);
}

/// Rank 0 decides for all, since it may mark the run as resumed before another rank has looked.
bool resume_if_requeued(const Record& job, TrainOptions& options) {
  if (options.resume) return false;
  const std::string own_run = all_gather_bytes(
      "the run to resume", is_leader() ? run_from_before_requeue(job, options.out, options.model) : "");
  if (own_run.empty()) return false;
  options.out = own_run;
  options.resume = true;
  options.overwrite = false;
  return true;
}

std::string opening_note(const TrainOptions& options, const RunConfig& config, std::int64_t steps_done,
                         const RunFolder& folder) {
  const RunDescription& run = config.run;
  const Execution& execution = options.execution;
  const int ranks = detail::joined_size();
  const std::string shape = !run.takes_images() ? run.fields.front().text()
                            : run.height > 0
                                ? fmt::format("{}x{}x{}", run.channels, run.shape().height, run.shape().width)
                                : "mixed sizes";
  const std::size_t classes = run.class_names.size() - (run.detector ? 1 : 0);
  return fmt::format(
      "{} {}{} at {} ({}) on {}{}: {} {} of {}{}, {} steps of {}{}{}, into {}",
      options.resume ? fmt::format("Resuming after step {} of", steps_done) : "Training", options.model,
      options.recipe.empty() ? "" : fmt::format(" by the {} recipe", options.recipe), name_of(execution.level),
      execution.dtype_name(), hardware_name(execution.device), ranks > 1 ? fmt::format(", {} ranks", ranks) : "",
      config.data.train.size(), samples_noun(run), shape, classes > 0 ? fmt::format(" in {} classes", classes) : "",
      config.steps, config.recipe.accumulate > 1 ? fmt::format("{} x ", config.recipe.accumulate) : "",
      config.recipe.batch_size,
      run.few_shot ? fmt::format(" {}-way {}-shot episodes", run.few_shot->ways, run.few_shot->shots) : "",
      folder.path().string());
}

}  // namespace

Outcome train_model(TrainOptions options, const TrainObserver& observer) {
  options.model_recipe();
  options.execution.activate();
  const Record job = next_slurm_job();
  const bool is_requeued = resume_if_requeued(job, options);
  RunFolder folder(options.out);
  std::optional<Checkpoint> checkpoint;
  std::optional<Resumed> resumed;
  if (options.resume) {
    // Not an error, since release 0.1.0 took both flags.
    if (options.overwrite) observer.warn("--overwrite is ignored, since --resume continues the run");
    if (is_leader()) folder.claim();
    if (std::filesystem::exists(folder.checkpoint_path())) checkpoint = load_checkpoint(folder.checkpoint_path());
    resumed = resumed_from(folder, checkpoint);
    if (resumed->run.model != options.model)
      detail::fail(options.out, "was started with model {}, and cannot resume with {}", resumed->run.model,
                   options.model);
  } else if (!options.out.empty() && is_leader()) {
    folder.require_available(options.overwrite, options.supplied != nullptr);
  }

  RunConfig config(options, observer.warn, resumed);
  Record settings = settings_of(options, config);
  if (options.resume) require_resumable(folder, checkpoint, settings, config);
  config.warn_of_scores(options, observer.warn);
  // The checkpoint's rates replace those of the optimizer that fit() is given.
  const bool restores_rate = checkpoint && options.supplied != nullptr;
  if (restores_rate) settings[kFirstRate] = folder.settings().value(kFirstRate, config.recipe.lr);
  const double peak_lr = settings.value(kFirstRate, config.recipe.lr);
  Learner learner(options, config, observer.warn);
  config.pretrained.reset();
  Scorer scorer(options, config, learner.model(), observer.scoring);

  const bool starts = !options.resume && is_leader();
  if (starts && options.out.empty()) folder = RunFolder::fresh(options.model);
  // Resuming by hand leaves the run to its job, which would otherwise overwrite it once it is requeued.
  folder.set_slurm_job(options.resume && !is_requeued ? folder.slurm_job() : job);
  if (starts) folder.require_available(options.overwrite, options.supplied != nullptr);
  std::function<void()> take_folder = [&] {
    if (starts) folder.create(config.run, settings);
  };
  if (all_gather({starts && folder.holds_run()}).front() != 0) {
    // The run that is there stays until this one has read every scored sample and taken a step.
    if (starts) folder.claim();
    scorer.run();
  } else {
    std::exchange(take_folder, {})();
  }

  RunState state(learner, folder, config, settings, observer.warn);
  Record& result = state.outcome.result = result_heading(options.model, options.execution);
  result.update({{"data", options.data},
                 {"split", scored_split(config.data).name},
                 {"best_split", scorer.deciding_split()},
                 {"parameters", parameter_count(learner.model())},
                 {"batch_size", config.recipe.batch_size},
                 {"peak_lr", peak_lr},
                 {"seed", options.seed},
                 {"epochs", (config.steps + config.steps_per_epoch - 1) / config.steps_per_epoch},
                 {"run", folder.path().string()}});
  if (options.skip_unreadable) result["unreadable"] = config.data.unreadable;
  if (checkpoint) state.restore(*checkpoint);
  checkpoint.reset();
  if (restores_rate && config.recipe.lr != peak_lr) {
    // A callback may have set the rate that the optimizer came with.
    if (const double kept = detail::OptimizerImpl::of(options.supplied->optimizer)->base_lr(0);
        kept != config.recipe.lr)
      observer.warn(fmt::format("the run resumes with its own rate of {:g}, and not the optimizer's {:g}", kept,
                                config.recipe.lr));
  }
  const auto positions = all_gather({learner.steps_done()});
  if (positions.front() != learner.steps_done()) {
    detail::fail(options.out, "rank 0 resumes after step {}, and rank {} after step {}. All must see the same folder",
                 positions.front(), detail::joined_rank(), learner.steps_done());
  }
  if (options.resume && is_leader() && (is_requeued || folder.settings() != settings))
    folder.describe(config.run, settings);

  observer.note(opening_note(options, config, learner.steps_done(), folder));
  run_steps(options, config, learner, scorer, state, observer, std::move(take_folder));
  if (options.execution.dtype_name() == "fp8" && state.outcome.memory.peak_bytes > 0) {
    observer.note(
        fmt::format("The last step stored {:.0f}% of its activations in FP8", 100 * state.outcome.memory.fp8_share));
  }
  return std::move(state.outcome);
}

std::string compare_levels(TrainOptions options, const TrainObserver& observer,
                           const std::function<void(const Record&)>& level_done) {
  constexpr std::tuple<Level, DType, bool> kLevels[] = {
      {Level::O0, DType::Float16, false}, {Level::O1, DType::Float16, false},  {Level::O2, DType::Float16, false},
      {Level::O3, DType::Float16, false}, {Level::O2, DType::BFloat16, false}, {Level::O2, DType::Float16, true}};
  const Headline headline = options.model_recipe().task->headline();
  const bool is_fresh = options.out.empty() && is_leader();
  const RunFolder folder = is_fresh ? RunFolder::fresh(options.model + "-compare") : RunFolder(options.out);
  if (!options.overwrite && is_leader()) folder.require_available(false);

  // Every level opens the same data, and would repeat the warnings about it.
  std::set<std::string> warned;
  TrainObserver each_level = observer;
  each_level.warn = [&](const std::string& text) {
    if (warned.insert(text).second) observer.warn(text);
  };

  std::vector<Outcome> runs;
  Execution& execution = options.execution;
  for (const auto& [level, half, fp8] : kLevels) {
    execution.level = level;
    execution.half = half;
    execution.fp8 = fp8;
    options.out = folder.path() / (name_of(level) + "-" + execution.dtype_name());
    const auto note_failure = [&](const Error& problem) {
      observer.warn(problem.what());
      runs.emplace_back().headline = headline;
      Record& result = runs.back().result = result_heading(options.model, execution);
      result.update({{"data", options.data}, {"error", problem.what()}});
    };
    try {
      runs.push_back(train_model(options, each_level));
    } catch (const NotFinite& problem) {
      note_failure(problem);
    } catch (const OutOfMemory& problem) {
      note_failure(problem);
    } catch (const UnsupportedType& problem) {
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
  whole_recipe.controls.augment.grow.clear();
  const RunConfig config(whole_recipe, observer.warn);
  Learner learner(options, config, observer.warn);
  const std::int64_t steps = options.steps.value_or(kUsualSteps);
  while (learner.steps_done() < steps - kInspectedSteps) learner.step();
  return learner.amp().inspect([&] {
    while (learner.steps_done() < steps) learner.step();
  });
}

}  // namespace halftone::train
