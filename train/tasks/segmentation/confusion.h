#pragma once

#include <halftone/core/tensor.h>

namespace halftone::train {

/// Counts pixels by their true and their predicted class, exactly and on the device.
class Confusion {
 public:
  explicit Confusion(std::int64_t classes);

  /// `truth` is UInt8, and its ignored pixels are left out. `predicted` is Int64, of the same shape.
  void add(const Tensor& truth, const Tensor& predicted);

  /// Shares from 0 to 1, and NaN where there is nothing to divide by.
  struct Scores {
    std::int64_t pixels = 0;
    double pixel_accuracy = 0;
    std::vector<double> class_iou;
    double mean_iou = 0;  ///< Over the classes that are in the truth or in the prediction.
  };
  /// Sums over all ranks. Waits for the device.
  Scores scores() const;

 private:
  Tensor matrix_;
};

}  // namespace halftone::train
