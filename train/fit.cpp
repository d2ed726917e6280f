// fit(): the training loop for a model, an optimizer and data that its caller has made.
#include <halftone/train/trainer.h>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "optim/optimizer_impl.h"
#include "train/console/console.h"
#include "train/registry/registry.h"
#include "train/tasks/task.h"

namespace halftone {
namespace train {
namespace {

constexpr const char* kFit = "fit";

/// With the process's switches as they are.
Execution execution_for(const FitOptions& options) {
  const detail::Settings& switches = detail::settings();
  const Device device = default_device();
  if (options.fp8 && options.level == Level::O0) detail::warn(kFit, "fp8 has no effect at O0, which runs in fp32");
  return {device,
          options.level.value_or(device == Device::CUDA || options.fp8 ? Level::O2 : Level::O0),
          options.half,
          switches.tf32,
          switches.conv_kernels,
          switches.memory_mode,
          switches.deterministic,
          {},
          options.fp8};
}

Recipe fit_recipe(const Optimizer& optimizer, const Dataset& train, const FitOptions& options) {
  if (train.has_objects()) detail::fail(kFit, "takes no objects. Use register_detector() and main() for a detector");
  const TaskKind usual = train.has_masks()         ? TaskKind::Segmentation
                         : !train.labels().empty() ? TaskKind::Classification
                                                   : TaskKind::Custom;
  if (usual == TaskKind::Custom && !options.task.kind && !options.task.loss) {
    detail::fail(
        kFit,
        "the targets are neither labels nor masks, so task needs a loss, or a kind such as TaskKind::Regression. "
        "For class labels, make the set with Dataset(inputs, labels, classes)");
  }
  Recipe recipe = recipe_from(options.name, options.task, usual,
                              {.batch_size = options.batch_size,
                               .epochs = options.epochs,
                               .flip = options.flip,
                               .augment = options.augment,
                               .transform = options.transform});
  recipe.lr = detail::OptimizerImpl::of(optimizer)->base_lr(0);
  recipe.schedule = options.schedule;
  recipe.accumulate = options.accumulate;
  return recipe;
}

TrainOptions fit_options(const FitOptions& given) {
  detail::require_range(kFit, "accumulate", given.accumulate, 1, 1 << 20);
  detail::require_range(kFit, "eval_every", given.eval_every, 1, 1 << 20);
  detail::require_range(kFit, "patience", given.patience, 0, 1 << 20);
  if (!(given.val_fraction >= 0 && given.val_fraction < 1))
    detail::fail(kFit, "val_fraction is {}; it must be at least 0 and below 1", given.val_fraction);
  if (given.resume && given.out.empty()) detail::fail(kFit, "resume needs the run's folder in out");
  if (given.resume && given.overwrite)
    detail::fail(kFit, "resume continues a run, and overwrite replaces it. Set only one");
  TrainOptions options;
  options.model = given.name;
  options.data = "the data given to fit";
  options.execution = execution_for(given);
  options.seed = given.seed;
  options.val_fraction = given.val_fraction;
  options.eval_every = given.eval_every;
  options.patience = given.patience;
  options.out = given.out;
  options.overwrite = given.overwrite;
  // Rank 0 decides, since it may make the folder before another rank has looked.
  options.resume = all_gather({given.resume && RunFolder(given.out).holds_run()}).front() != 0;
  return options;
}

/// A score that was not finite is null in a record that has been saved.
Scores scores_in(const Record& record) {
  Scores scores;
  for (const auto& [key, value] : record.items()) {
    if (value.is_number() || value.is_null()) scores[key] = value.is_null() ? NAN : value.get<double>();
  }
  return scores;
}

Epoch epoch_in(const Record& record) { return {record.at("epoch"), scores_in(record)}; }

Result result_of(const Outcome& outcome) {
  const Record& record = outcome.result;
  Result result;
  result.scores = scores_in(record);
  for (const Record& epoch : outcome.history.epochs) result.epochs.push_back(epoch_in(epoch));
  result.best_epoch = record.value("best_epoch", std::int64_t{0});
  result.class_accuracy = scores_in(record.value("class_accuracy", Record::object()));
  result.confusion = record.value("confusion", result.confusion);
  result.finished = record.at("finished");
  result.signal = record.value("signal", 0);
  result.run = record.at("run");
  return result;
}

}  // namespace
}  // namespace train

Result fit(Module& model, Optimizer& optimizer, const DataSplits& data, const FitOptions& options) {
  using namespace train;
  if (world_size() > 1) join_job();
  TrainOptions run = fit_options(options);
  if (!options.schedule.empty() && optimizer.steps() > 0 && !run.resume) {
    detail::fail(kFit, "a schedule starts at step 0, and the optimizer has taken {} steps. Give it a new optimizer",
                 optimizer.steps());
  }
  Supplied supplied{model, optimizer, fit_recipe(optimizer, data.train, options), data};
  run.supplied = &supplied;

  Console console;
  TrainObserver observer = console.observer(false);
  observer.warn = [&](const std::string& text) {
    console.clear_bar();
    if (is_leader()) detail::warn(kFit, printable(text));
  };
  if (options.quiet) {
    const auto ignore = [](const auto&... /*arguments*/) {};
    observer = {ignore, observer.warn, ignore, ignore, ignore};
  }
  if (options.callback) {
    observer.wants_stop = [&](const Record& record) {
      Epoch epoch = epoch_in(record);
      options.callback(epoch);
      model.train();
      return epoch.stop;
    };
  }
  return result_of(train_model(run, observer));
}

Result fit(Module& model, Optimizer& optimizer, const Dataset& data, const FitOptions& options) {
  return fit(model, optimizer, DataSplits{.train = data}, options);
}

}  // namespace halftone
