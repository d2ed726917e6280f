#include "train/tasks/segmentation/evaluator.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include <algorithm>
#include <numeric>

#include "core/comm/collective.h"
#include "core/launch/kernel_launch.h"
#include "train/tasks/confusion.h"
#include "train/tasks/segmentation/kernels.h"

namespace halftone::train {
namespace {

using std::int64_t;

int64_t batch_size_for(const Dataset& dataset, int64_t most) {
  constexpr int64_t kMostPixels = int64_t{1} << 22;
  // Padding an image to the size of others in its batch would change its scores.
  if (dataset.height() == 0) return 1;
  return std::clamp<int64_t>(kMostPixels / (dataset.height() * dataset.width()), 1, most);
}

/// Counts pixels by their true and their predicted class, exactly and on the device. `truth` is UInt8, and its ignored
/// pixels are left out. `predicted` is Int64, of the same shape.
void count_confusion(const Tensor& truth, const Tensor& predicted, const Tensor& matrix) {
  const auto count = detail::ceil_div<int64_t>(truth.numel(), detail::CountConfusion::kStretch);
  detail::Launch<detail::CountConfusion> launch("count_confusion",
                                                {.count = count, .pixels = truth.numel(), .classes = matrix.size(0)});
  launch.read(launch->truth, truth.contiguous());
  launch.read(launch->predicted, predicted.contiguous());
  launch.write(launch->matrix, matrix);
  launch.run();
}

}  // namespace

IouEvaluator::IouEvaluator(Module& model, const Dataset& dataset, const RunDescription& run, const Scoring& scoring)
    : Evaluator(model),
      scanner_(model, run, scoring.scan),
      loader_(dataset, {.batch_size = batch_size_for(dataset, scoring.batch_size),
                        .normalization = run.normalization,
                        .cache_bytes = scoring.cache_bytes}),
      samples_(dataset.size()),
      class_names_(run.class_names) {}

Record IouEvaluator::score() {
  const int64_t classes = std::ssize(class_names_);
  Tensor matrix = zeros({classes, classes}, {.dtype = DType::Int64});
  const Tensor losses = zeros({loader_.size()});
  for_own_batches(loader_.size(), [&](int64_t index) {
    const auto [images, labels] = loader_.batch(0, index);
    const Tensor logits = scanner_(images);
    losses.select(0, index).copy_(
        cross_entropy(logits, labels, {.ignore_index = kIgnoredLabel, .reduction = Reduction::Sum}));
    count_confusion(labels, argmax(logits, 1), matrix);
  });
  if (detail::world() != nullptr) {
    detail::sum_over(*detail::world(), "the losses", losses, losses);
    matrix = detail::sum_over(*detail::world(), "the confusion matrix", matrix);
  }

  const std::vector<int64_t> cells = matrix.to_vector<int64_t>();
  const auto ratio = [](auto part, int64_t all) {
    return all > 0 ? static_cast<double>(part) / static_cast<double>(all) : NAN;
  };
  const auto percent = [](double share) { return rounded(100 * share, 4); };
  Record by_class = Record::object();
  std::vector<std::vector<int64_t>> rows;
  std::vector<int64_t> hits;
  std::vector<int64_t> counts;
  int64_t correct = 0;
  int64_t present = 0;  // The mean IoU is over the classes that are in the truth or in the prediction.
  double iou_sum = 0;
  for (int64_t own = 0; own < classes; ++own) {
    const int64_t in_both = cells[own * classes + own];
    const auto& row = rows.emplace_back(cells.begin() + own * classes, cells.begin() + (own + 1) * classes);
    hits.push_back(in_both);
    counts.push_back(std::accumulate(row.begin(), row.end(), int64_t{0}));
    int64_t in_either = -in_both;
    for (int64_t other = 0; other < classes; ++other)
      in_either += cells[own * classes + other] + cells[other * classes + own];
    by_class[class_names_[own]] = in_either > 0 ? Record(percent(ratio(in_both, in_either))) : Record();
    if (in_either == 0) continue;
    correct += in_both;
    iou_sum += ratio(in_both, in_either);
    ++present;
  }
  const int64_t pixels = std::accumulate(cells.begin(), cells.end(), int64_t{0});
  const std::vector<double> sums = losses.to_vector<double>();
  return {{"samples", samples_},
          {"loss", rounded(std::accumulate(sums.begin(), sums.end(), 0.0) / static_cast<double>(pixels), 6)},
          {"miou", percent(ratio(iou_sum, present))},
          {"pixel_accuracy", percent(ratio(correct, pixels))},
          {"class_iou", by_class},
          {"class_accuracy", class_accuracy(class_names_, hits, counts)},
          {"confusion", rows}};
}

}  // namespace halftone::train
