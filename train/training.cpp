#include "train/training.h"

#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>
#include <halftone/layers/loss.h>

#include "core/check.h"
#include "core/kernels/portable.h"
#include "train/data_source.h"
#include "train/evaluation.h"
#include "train/run_folder.h"
#include "train/stopwatch.h"

namespace halftone::train {
namespace {

using std::int64_t;

/// Each report waits for the device, which then idles for a moment.
constexpr double kSecondsBetweenReports = 0.25;

Recipe with_overrides(const TrainOptions& options) {
  Recipe recipe = recipe_for(options.model);
  recipe.epochs = options.epochs.value_or(recipe.epochs);
  recipe.batch_size = options.batch_size.value_or(recipe.batch_size);
  recipe.image_size = options.image_size.value_or(recipe.image_size);
  recipe.lr = options.lr.value_or(recipe.lr);
  return recipe;
}

Optimizer make_optimizer(const Module& model, const Recipe& recipe, int64_t steps) {
  Optimizer optimizer =
      recipe.uses_adam
          ? Optimizer(Adam(model.parameters(), {.lr = recipe.lr, .weight_decay = recipe.weight_decay}))
          : Optimizer(SGD(model.parameters(),
                          {.lr = recipe.lr, .momentum = 0.9, .weight_decay = recipe.weight_decay, .nesterov = true}));
  optimizer.set_schedule(Schedule::linear(steps, steps / 10));
  return optimizer;
}

class Trainer {
 public:
  Trainer(const TrainOptions& options, const Recipe& recipe, const DataSplits& data, const RunDescription& run,
          const TrainObserver& observer)
      : observer_(observer),
        batch_size_(recipe.batch_size),
        loader_(data.train, {.batch_size = recipe.batch_size,
                             .shuffle = true,
                             .drop_last = true,
                             .normalization = run.normalization,
                             .flip = recipe.flip,
                             .shift = recipe.shift,
                             .seed = options.seed}),
        steps_(options.steps.value_or(recipe.epochs * loader_.size())),
        model_(recipe.build(run.classifier())),
        optimizer_(make_optimizer(*model_, recipe, steps_)),
        amp_(*model_, optimizer_, options.execution.level, {.half = options.execution.half}),
        evaluator_(*model_, data.test.size() > 0 ? data.test : data.train, run.normalization, recipe.batch_size),
        step_(capture([this](const Tensor& images, const Tensor& labels) {
          const Tensor loss = cross_entropy((*model_)(images), labels);
          amp_.backward(loss);
          amp_.step();
          const Tensor finite = isfinite(loss);
          finite_losses_.add_(stack({where(finite, loss.detach(), 0), finite}));
        })) {}

  int64_t steps() const { return steps_; }
  int64_t epochs() const { return detail::ceil_div(steps_, loader_.size()); }
  const Module& model() const { return *model_; }

  /// `epoch` counts from 0.
  Record run_epoch(int64_t epoch) {
    const Stopwatch training;
    finite_losses_.fill_(0);
    const int64_t batches = std::min(loader_.size(), steps_ - done_);
    int64_t next_report = epoch == 0 ? 1 : steps_per_report();
    last_report_ = {clock_.seconds(), done_};
    for (int64_t index = 1; index <= batches; ++index) {
      const auto [images, labels] = loader_.batch(epoch, index - 1);
      step_(images, labels);
      ++done_;
      if (index == next_report || index == batches) {
        report(epoch);
        next_report = index + steps_per_report();
      }
    }
    const double train_seconds = training.seconds();

    const Stopwatch evaluation;
    const AmpStatus status = amp_.status();
    Record record{{"epoch", epoch + 1}, {"steps", done_}, {"train_loss", rounded(mean_loss(), 6)}};
    record.update(evaluator_.run());
    record.update({{"lr", optimizer_.lr()},
                   {"loss_scale", status.loss_scale},
                   {"skipped_steps", status.skipped_steps},
                   {"train_seconds", rounded(train_seconds, 4)},
                   {"eval_seconds", rounded(evaluation.seconds(), 4)}});
    return record;
  }

 private:
  struct Moment {
    double seconds = 0;
    int64_t step = 0;
  };

  double mean_loss() const {
    const std::vector<double> sum_and_count = finite_losses_.to_vector<double>();
    return sum_and_count[0] / sum_and_count[1];
  }

  int64_t steps_per_report() const {
    return std::max<int64_t>(std::llround(kSecondsBetweenReports / step_seconds_), 1);
  }

  void report(int64_t epoch) {
    const double loss = mean_loss();
    const Moment now{clock_.seconds(), done_};
    const double latest = (now.seconds - last_report_.seconds) / static_cast<double>(now.step - last_report_.step);
    // The first step also records and tunes, so the second report starts afresh.
    step_seconds_ = last_report_.step <= 1 ? latest : 0.8 * step_seconds_ + 0.2 * latest;
    last_report_ = now;
    if (done_ == 1 && steps_ > 1) return;
    observer_.progress({epoch + 1, epochs(), done_, steps_, loss, static_cast<double>(batch_size_) / step_seconds_,
                        amp_.status().loss_scale, static_cast<double>(steps_ - done_) * step_seconds_});
  }

  const TrainObserver& observer_;
  int64_t batch_size_;
  DataLoader loader_;
  int64_t steps_;
  std::unique_ptr<Module> model_;
  Optimizer optimizer_;
  Amp amp_;
  Evaluator evaluator_;
  Tensor finite_losses_ = zeros({2});  ///< Their sum and count in this epoch.
  std::function<void(const Tensor&, const Tensor&)> step_;

  int64_t done_ = 0;
  Stopwatch clock_;
  Moment last_report_;
  double step_seconds_ = 1;
};

}  // namespace

Record train_model(const TrainOptions& options, const TrainObserver& observer) {
  Recipe recipe = with_overrides(options);
  const Execution& execution = options.execution;
  execution.activate();
  if (!options.out.empty()) RunFolder(options.out).require_unused();

  const DataSplits data = open_data(options.data, recipe.image_size);
  for (const std::string& warning : data.warnings) observer.warn(warning);
  const Dataset& images = data.train;
  if (recipe.batch_size > images.size()) {
    observer.warn(
        fmt::format("the batch size {} is lowered to the {} training images", recipe.batch_size, images.size()));
    recipe.batch_size = images.size();
  }
  const RunDescription run{
      recipe.model,      images.class_names(),         images.channels(), images.height(), images.width(),
      recipe.image_size, measure_normalization(images)};
  manual_seed(options.seed);
  Trainer trainer(options, recipe, data, run, observer);

  Record result{{"model", recipe.model},
                {"amp", name_of(execution.level)},
                {"dtype", execution.dtype_name()},
                {"gpu", hardware_name(execution.device)},
                {"data", options.data},
                {"split", data.test.size() > 0 ? "test" : "train"},
                {"parameters", parameter_count(trainer.model())},
                {"batch_size", recipe.batch_size},
                {"peak_lr", recipe.lr},
                {"seed", options.seed},
                {"epochs", trainer.epochs()},
                {"steps", trainer.steps()}};
  const RunFolder folder = options.out.empty() ? RunFolder::fresh(recipe.model) : RunFolder(options.out);
  folder.create(run, result);
  observer.note(fmt::format(
      "Training {} at {} ({}) on {}: {} images of {}x{}x{} in {} classes, {} steps of {}, into {}", recipe.model,
      name_of(execution.level), execution.dtype_name(), hardware_name(execution.device), images.size(), run.channels,
      run.height, run.width, run.class_names.size(), trainer.steps(), recipe.batch_size, folder.path().string()));

  const Stopwatch stopwatch;
  Record last;
  for (int64_t epoch = 0; epoch < trainer.epochs(); ++epoch) {
    last = trainer.run_epoch(epoch);
    folder.append_metrics(last);
    observer.epoch_done(last);
  }
  for (const char* key : {"samples", "loss", "accuracy", "skipped_steps", "loss_scale"}) result[key] = last[key];
  result["seconds"] = rounded(stopwatch.seconds(), 3);
  result["run"] = folder.path().string();
  folder.save_weights(trainer.model());
  return result;
}

}  // namespace halftone::train
