#include "train/tasks/custom/evaluator.h"

#include <fmt/ranges.h>
#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/autograd/loss_kind.h"

namespace halftone::train {
namespace {

using std::int64_t;

void require_sample_values(const std::string& name, const Tensor& values, int64_t samples) {
  if (!values.defined()) detail::fail(name, "gave an undefined tensor");
  if (values.dim() > 0 && values.size(0) != samples && values.numel() != 1) {
    detail::fail(name, "gave {} for {} samples. It must give their mean, or values for each: [{}, ...]", values.shape(),
                 samples, samples);
  }
}

/// A count, followed by the sums that it divides: one, unless the metric takes each of a sample's values.
Tensor count_and_sums(const Metric& metric, const Tensor& values, int64_t samples) {
  require_sample_values(metric.name, values, samples);
  const Tensor all = full({1}, static_cast<double>(samples));
  if (metric.from_means && values.dim() > 0 && values.size(0) == samples)
    return cat({all, sum(values.to(DType::Float32).reshape({samples, -1}), {0})});
  const Tensor mean = batch_mean(metric.name, values, samples);
  const detail::LossKind kind = detail::loss_kind(mean);
  if (kind.is_sum) return cat({all, mean.reshape({1})});
  return stack({kind.mean_count, mean * kind.mean_count});
}

class MetricEvaluator final : public Evaluator {
 public:
  MetricEvaluator(const Task& task, std::unique_ptr<Evaluator> base, Module& model, const Dataset& dataset,
                  const LoaderOptions& loading)
      : Evaluator(model),
        network_(model),
        task_(task),
        metrics_(task.metrics),
        base_(std::move(base)),
        loader_(dataset, loading),
        samples_(dataset.size()) {
    if (task.loss) metrics_.insert(metrics_.begin(), {"loss", task.loss});
  }

 private:
  std::vector<Tensor> score_batch(const std::vector<Tensor>& batch) const {
    const NoGrad no_grad;
    const std::vector<Tensor> outputs = outputs_for(task_, network_, batch);
    std::vector<Tensor> sums;
    for (const Metric& metric : metrics_)
      sums.push_back(
          count_and_sums(metric, metric.values(outputs, {batch.begin() + 1, batch.end()}), batch[0].size(0)));
    return sums;
  }

  /// From this rank's count_and_sums() of each batch. They are added on the host, in doubles and in the batches' order.
  double total_of(const Metric& metric, const std::vector<Tensor>& own) const {
    const std::vector<double> rows =
        from_all_ranks("the scores", own.empty() ? std::vector<double>() : stack(own).to_vector<double>());
    std::vector<double> sums(rows.size() / loader_.size());
    for (std::size_t i = 0; i < rows.size(); ++i) sums[i % sums.size()] += rows[i];
    std::vector<double> means(sums.begin() + 1, sums.end());
    for (double& each : means) each /= sums.front();
    return metric.from_means ? metric.from_means(means) : means.front();
  }

  Record score() override {
    std::vector<std::vector<Tensor>> by_metric(metrics_.size());
    for_own_batches(loader_.size(), [&](int64_t index) {
      const std::vector<Tensor> sums = plans_.run(
          loader_.tensors(0, index), [this](const std::vector<Tensor>& batch) { return score_batch(batch); });
      for (std::size_t i = 0; i < sums.size(); ++i) by_metric[i].push_back(sums[i]);
    });
    Record result = base_ ? base_->run(progress()) : Record{{"samples", samples_}};
    // Not rounded, since nothing says how small a user's scores are.
    for (std::size_t i = 0; i < metrics_.size(); ++i) result[metrics_[i].name] = total_of(metrics_[i], by_metric[i]);
    return result;
  }

  Module& network_;
  Task task_;
  std::vector<Metric> metrics_;
  std::unique_ptr<Evaluator> base_;
  DataLoader loader_;
  int64_t samples_;
  detail::PlanCache plans_;
};

}  // namespace

std::vector<Tensor> outputs_for(const Task& task, Module& model, const std::vector<Tensor>& batch) {
  if (!task.forward) return {model(batch[0])};
  std::vector<Tensor> outputs = task.forward(model, batch[0], {batch.begin() + 1, batch.end()});
  if (outputs.empty()) detail::fail("Task::forward", "gave no outputs");
  return outputs;
}

Tensor batch_mean(const std::string& name, const Tensor& values, int64_t samples) {
  require_sample_values(name, values, samples);
  if (const detail::LossKind kind = detail::loss_kind(values); kind.is_sum || kind.mean_count.defined()) return values;
  // A rank's part of a batch may be empty.
  return as_mean(sum(values.to(DType::Float32)) / std::max<int64_t>(values.numel(), 1), samples);
}

std::unique_ptr<Evaluator> metric_evaluator(const Task& task, std::unique_ptr<Evaluator> base, Module& model,
                                            const Dataset& dataset, const RunDescription& run, const Scoring& scoring) {
  LoaderOptions loading = scoring.loader_options(run);
  // Padding an image to the size of others in its batch would change its scores.
  if (dataset.height() == 0) loading.batch_size = 1;
  return std::make_unique<MetricEvaluator>(task, std::move(base), model, dataset, loading);
}

}  // namespace halftone::train
