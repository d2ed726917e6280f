#include "train/tasks/segmentation/confusion.h"

#include <halftone/core/ops.h>

#include "core/comm/collective.h"
#include "core/launch/kernel_launch.h"
#include "train/tasks/segmentation/kernels.h"

namespace halftone::train {

using detail::CountConfusion;
using std::int64_t;

Confusion::Confusion(int64_t classes) : matrix_(zeros({classes, classes}, {.dtype = DType::Int64})) {}

void Confusion::add(const Tensor& truth, const Tensor& predicted) {
  detail::Launch<CountConfusion> launch("count_confusion",
                                        {.count = detail::ceil_div<int64_t>(truth.numel(), CountConfusion::kStretch),
                                         .pixels = truth.numel(),
                                         .classes = matrix_.size(0)});
  launch.read(launch->truth, truth.contiguous());
  launch.read(launch->predicted, predicted.contiguous());
  launch.write(launch->matrix, matrix_);
  launch.run();
}

Confusion::Scores Confusion::scores() const {
  const Tensor whole =
      detail::world() != nullptr ? detail::sum_over(*detail::world(), "the confusion matrix", matrix_) : matrix_;
  const std::vector<int64_t> cells = whole.to_vector<int64_t>();
  const int64_t classes = matrix_.size(0);
  const auto ratio = [](auto part, int64_t all) {
    return all > 0 ? static_cast<double>(part) / static_cast<double>(all) : NAN;
  };

  Scores scores;
  int64_t correct = 0;
  int64_t present = 0;
  double iou_sum = 0;
  for (int64_t own = 0; own < classes; ++own) {
    int64_t in_truth = 0;
    int64_t in_prediction = 0;
    for (int64_t other = 0; other < classes; ++other) {
      in_truth += cells[own * classes + other];
      in_prediction += cells[other * classes + own];
    }
    const int64_t in_both = cells[own * classes + own];
    scores.pixels += in_truth;
    correct += in_both;
    scores.class_iou.push_back(ratio(in_both, in_truth + in_prediction - in_both));
    if (in_truth + in_prediction == 0) continue;
    iou_sum += scores.class_iou.back();
    ++present;
  }
  scores.pixel_accuracy = ratio(correct, scores.pixels);
  scores.mean_iou = ratio(iou_sum, present);
  return scores;
}

}  // namespace halftone::train
