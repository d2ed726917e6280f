// What a model is trained to do: its loss, its scores, and where its data comes from.
#pragma once

#include <halftone/core/module.h>
#include <halftone/data/dataset.h>

namespace halftone {

/// A function of a batch's output and target, or where there are several, of a vector of each. It returns a value for
/// each sample, [N, ...], or their mean as a scalar. It runs inside a captured step, so it cannot read values.
class Criterion {
 public:
  using Tensors = std::vector<Tensor>;

  Criterion() = default;
  template <class Function>
  requires std::is_invocable_v<Function&, const Tensor&, const Tensor&> ||
      std::is_invocable_v<Function&, const Tensors&, const Tensors&>
      Criterion(Function function) {  // NOLINT(google-explicit-constructor)
    if constexpr (std::is_invocable_v<Function&, const Tensor&, const Tensor&>) {
      function_ = [single = std::move(function)](const Tensors& outputs, const Tensors& targets) mutable -> Tensor {
        return single(outputs.at(0), targets.at(0));
      };
    } else {
      function_ = std::move(function);
    }
  }

  explicit operator bool() const { return static_cast<bool>(function_); }
  Tensor operator()(const Tensors& outputs, const Tensors& targets) const { return function_(outputs, targets); }

 private:
  std::function<Tensor(const Tensors&, const Tensors&)> function_;
};

/// A score over a whole split: the mean of `values` over its samples.
struct Metric {
  std::string name;  ///< Its key in the results.
  Criterion values;
  bool higher_is_better = true;
  /// For a score that is not a mean, such as F1 or a root. It gets the mean over the split of each of a sample's
  /// values.
  std::function<double(const std::vector<double>& means)> from_means{};
};

enum class TaskKind : std::uint8_t {
  Classification,  ///< Logits [N, classes] and labels. Cross-entropy; `accuracy`.
  Segmentation,    ///< Logits [N, classes, H, W] and masks. Cross-entropy; `miou`.
  MultiLabel,      ///< Logits, and targets of 0 and 1 in their shape. Binary cross-entropy; `f1` and `exact_match`.
  Regression,      ///< Outputs, and targets in their shape. The mean squared error; `rmse` and `mae`.
  Custom,          ///< Only the loss and the metrics that are given.
};

/// What is unset follows the kind.
struct Task {
  /// If it is unset, fit() takes labels for Classification and masks for Segmentation. All else is Custom.
  std::optional<TaskKind> kind{};
  Criterion loss{};
  /// Scored before the kind's own. The first of all picks the best epoch, and without any the loss does.
  std::vector<Metric> metrics{};
  /// Gives `loss` and `metrics` their outputs, for a model that is not called as `model(inputs)` or has several
  /// outputs. When predicting, there are no targets, and the first output is shown.
  std::function<std::vector<Tensor>(Module& model, const Tensor& inputs, const std::vector<Tensor>& targets)> forward{};
  /// Opens what `--data` names, in place of open_dataset().
  std::function<DataSplits(const std::string& path)> open{};
};

}  // namespace halftone
