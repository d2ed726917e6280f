#include "train/tasks/segmentation/evaluator.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include <algorithm>
#include <numeric>

#include "core/comm/collective.h"
#include "train/tasks/segmentation/confusion.h"

namespace halftone::train {
namespace {

using std::int64_t;

int64_t batch_size_for(const Dataset& dataset, int64_t most) {
  constexpr int64_t kMostPixels = int64_t{1} << 22;
  // Padding an image to the size of others in its batch would change its scores.
  if (dataset.height() == 0) return 1;
  return std::clamp<int64_t>(kMostPixels / (dataset.height() * dataset.width()), 1, most);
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
  Confusion confusion(std::ssize(class_names_));
  const Tensor losses = zeros({loader_.size()});
  // A rank takes whole batches, so that sums do not depend on the ranks, and consecutive ones, for prefetching.
  const auto [first, end] = detail::share_of(loader_.size());
  for (int64_t index = first; index < end; ++index) {
    const auto [images, labels] = loader_.batch(0, index);
    const Tensor logits = scanner_(images);
    losses.select(0, index).copy_(
        cross_entropy(logits, labels, {.ignore_index = kIgnoredLabel, .reduction = Reduction::Sum}));
    confusion.add(labels, argmax(logits, 1));
  }
  if (detail::world() != nullptr) detail::sum_over(*detail::world(), "the losses", losses, losses);

  const Confusion::Scores scores = confusion.scores();
  const std::vector<double> sums = losses.to_vector<double>();
  const auto percent = [](double share) { return rounded(100 * share, 4); };
  Record by_class = Record::object();
  for (std::size_t i = 0; i < class_names_.size(); ++i) {
    by_class[class_names_[i]] = std::isnan(scores.class_iou[i]) ? Record() : Record(percent(scores.class_iou[i]));
  }
  return {{"samples", samples_},
          {"loss", rounded(std::accumulate(sums.begin(), sums.end(), 0.0) / static_cast<double>(scores.pixels), 6)},
          {"miou", percent(scores.mean_iou)},
          {"pixel_accuracy", percent(scores.pixel_accuracy)},
          {"class_iou", by_class}};
}

}  // namespace halftone::train
