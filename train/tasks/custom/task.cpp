// A task that is given by the functions of a public Task.
#include "train/tasks/task.h"

#include <fmt/ranges.h>
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>

#include "train/tasks/custom/evaluator.h"
#include "train/tasks/custom/standard.h"
#include "train/tasks/prediction/by_rows.h"
#include "train/tasks/scores.h"

namespace halftone::train {
namespace {

using detail::fail;

void check_metrics(const std::string& model, const std::vector<Metric>& metrics) {
  std::set<std::string> taken{"", "loss"};
  for (const Metric& metric : metrics) {
    const std::string& name = metric.name;
    if (!taken.insert(name).second || is_bookkeeping(name) || name.starts_with("val_") || name.starts_with("best_") ||
        name.starts_with("class_"))
      fail(model, "a metric cannot be named '{}', which the results use already", name);
    if (!metric.values) fail(model, "the metric '{}' has no function", name);
  }
}

/// Such as [N, 1] and [N], which broadcast to [N, N].
bool differ_only_by_ones(Shape a, Shape b) {
  if (a == b || a.empty() || b.empty() || a.front() != b.front()) return false;
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

/// Reshaping the target would not be safe, since a function that reshapes one side itself would then broadcast. Nor
/// would checking its result, which may be a mean already.
void require_no_broadcast(const std::string& model, const std::vector<Tensor>& outputs,
                          const std::vector<Tensor>& targets) {
  for (std::size_t t = 0; t < targets.size(); ++t) {
    // A further target may be weights for the first output, but integers there are more likely labels or indices.
    const bool is_paired = t < outputs.size();
    const Tensor& output = outputs[is_paired ? t : 0];
    if (!output.defined() || !(is_paired || is_floating(targets[t].dtype()))) continue;
    if (differ_only_by_ones(output.shape(), targets[t].shape())) {
      fail(model,
           "gives {} for the targets {}. A loss or a metric of your own would broadcast them against each other. "
           "Give both one shape: reshape the targets in the data, or the output in the model or in Task::forward",
           output.shape(), targets[t].shape());
    }
  }
}

/// Without a `base` it stands alone. With one, its loss replaces the base's, and its metrics are scored too.
class CustomTask final : public TaskImpl {
 public:
  /// `given` is the task as its user wrote it, and `task` has been completed.
  CustomTask(TaskKind kind, const Task& given, Task task, Headline headline, std::shared_ptr<const TaskImpl> base)
      : kind_(kind),
        has_own_loss_(given.loss),
        has_own_forward_(given.forward),
        task_(std::move(task)),
        headline_(std::move(headline)),
        base_(std::move(base)) {}

  Headline headline() const override { return headline_; }
  std::string goal() const override {
    // A loss of one's own leaves a classifier's or a segmenter's scores comparable.
    if (base_ && base_->goal() == TaskImpl::goal()) return base_->goal();
    const char* kind = kind_ == TaskKind::Classification ? "classification"
                       : kind_ == TaskKind::Segmentation ? "segmentation"
                       : kind_ == TaskKind::MultiLabel   ? "multi-label"
                       : kind_ == TaskKind::Regression   ? "regression"
                                                         : "custom";
    return fmt::format("{} of a {} task", TaskImpl::goal(), kind);
  }

  DataSplits open(const DataRequest& request) const override {
    if (base_ || request.is_synthetic()) return (base_ ? base_ : classification())->open(request);
    DataRequest own = request;
    if (kind_ == TaskKind::MultiLabel) own.options.label_kind = LabelKind::MultiLabel;
    if (kind_ == TaskKind::Regression) own.options.label_kind = LabelKind::Numbers;
    return own.open();
  }
  void check(const DataSplits& data, const std::string& path) const override {
    if (base_) return base_->check(data, path);
    if (data.train.has_objects()) fail(path, "has objects in its images, so it needs a detector");
    const auto tensors = detail::TensorSource::of(data.train);
    if (kind_ != TaskKind::Custom && (!tensors || tensors->layout().targets != detail::Targets::Any)) {
      fail(path, "has class labels or masks, and {} needs targets in the shape of the model's output",
           kind_ == TaskKind::Regression ? "regression" : "a multi-label model");
    }
  }
  Normalization normalization(const Dataset& images) const override {
    return base_ ? base_->normalization(images) : measure_normalization(images);
  }
  StateDict with_own_names(StateDict weights, const Module& model) const override {
    return base_ ? base_->with_own_names(std::move(weights), model)
                 : TaskImpl::with_own_names(std::move(weights), model);
  }
  RunDescription describe(const Recipe& recipe, const StateDict& weights, const std::string& path) const override {
    return base_ ? base_->describe(recipe, weights, path) : TaskImpl::describe(recipe, weights, path);
  }

  Tensor loss(Module& model, const std::vector<Tensor>& batch, const LossOptions& options) const override {
    if (!task_.loss) return base_->loss(model, batch, options);
    const std::vector<Tensor> outputs = outputs_for(task_, model, batch);
    if (base_ && !has_own_forward_) base_->check_output(outputs[0], batch[0], options);
    const Tensor values = task_.loss(outputs, {batch.begin() + 1, batch.end()});
    return batch_mean("the loss", values, batch[0].size(0));
  }
  bool has_own_loss() const override { return has_own_loss_; }
  bool takes_loss_options() const override { return !task_.loss; }
  std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                       const Scoring& scoring) const override {
    return metric_evaluator(task_, base_ ? base_->evaluator(model, dataset, run, scoring) : nullptr, model, dataset,
                            run, scoring);
  }

  Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const override {
    if (base_) return base_->predictor(model, run, wanted);
    const auto first_output = [this, &model](const Tensor& inputs) { return outputs_for(task_, model, {inputs})[0]; };
    if (kind_ != TaskKind::MultiLabel) {
      return predictor_by_rows(run, wanted, first_output, [](const Tensor& row) {
        return Record{{"values", row.to_vector<double>()}, {"shape", row.shape()}};
      });
    }
    const auto names = run.class_names.empty() ? detail::numbered_classes(run.shape().classes) : run.class_names;
    return predictor_by_rows(run, wanted, first_output, [names, wanted](const Tensor& row) {
      if (row.numel() != std::ssize(names))
        throw Error(fmt::format("the model gives {} values for {} labels", row.numel(), names.size()));
      const Tensor logits = row.reshape({-1});
      const Tensor probabilities = sigmoid(logits);
      const auto present = sum(probabilities >= wanted.threshold.value_or(50) / 100).item<std::int64_t>();
      return ranked_classes(logits, probabilities, present, names, wanted);
    });
  }

  std::vector<Tensor> outputs(Module& model, const Tensor& inputs) const override {
    return outputs_for(task_, model, {inputs});
  }
  std::vector<std::string> output_names(const RunDescription& /*run*/) const override {
    return {base_ || kind_ == TaskKind::MultiLabel ? "logits" : "output"};
  }

 private:
  TaskKind kind_;
  bool has_own_loss_;
  bool has_own_forward_;
  Task task_;
  Headline headline_;
  std::shared_ptr<const TaskImpl> base_;
};

}  // namespace

std::shared_ptr<const TaskImpl> task_from(const std::string& model, TaskKind kind, const Task& task) {
  check_metrics(model, task.metrics);
  std::shared_ptr<const TaskImpl> base;
  Task standard;
  Headline headline{"loss", "loss", false, false};
  switch (kind) {
    case TaskKind::Classification: base = classification(); break;
    case TaskKind::Segmentation: base = segmentation(); break;
    case TaskKind::MultiLabel:
      standard = multi_label_task();
      headline = {"f1", "F1"};
      break;
    case TaskKind::Regression:
      standard = regression_task();
      headline = {"rmse", "RMSE", false, false};
      break;
    case TaskKind::Custom:
      if (!task.loss)
        fail(model, "its Task needs a loss, or a kind such as TaskKind::Regression or TaskKind::MultiLabel");
      break;
  }
  if (base && task.forward && !task.loss)
    fail(model, "its Task has a forward function, whose outputs need a loss of your own");
  if (base && !task.loss && task.metrics.empty()) return base;
  if (base) headline = base->headline();
  if (!task.metrics.empty())
    headline = {task.metrics[0].name, task.metrics[0].name, false, task.metrics[0].higher_is_better};

  Task whole = task;
  if (task.loss || !task.metrics.empty()) {
    whole.forward = [model, task](Module& network, const Tensor& inputs, const std::vector<Tensor>& targets) {
      std::vector<Tensor> batch{inputs};
      batch.insert(batch.end(), targets.begin(), targets.end());
      std::vector<Tensor> outputs = outputs_for(task, network, batch);
      require_no_broadcast(model, outputs, targets);
      return outputs;
    };
  }
  if (!whole.loss) whole.loss = standard.loss;
  for (const Metric& metric : standard.metrics) {
    if (std::ranges::count(task.metrics, metric.name, &Metric::name) == 0) whole.metrics.push_back(metric);
  }
  return std::make_shared<CustomTask>(kind, task, std::move(whole), std::move(headline), std::move(base));
}

}  // namespace halftone::train
