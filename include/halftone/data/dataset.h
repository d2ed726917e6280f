#pragma once

#include <halftone/core/tensor.h>

namespace halftone {

namespace detail {
class ImageSource;
}

/// Labelled 8-bit images of one size. Copies share the images.
class Dataset {
 public:
  /// No images.
  Dataset();
  /// From UInt8 images [N, C, H, W] and integer labels [N] in [0, classes).
  Dataset(const Tensor& images, const Tensor& labels, std::int64_t classes);

  std::int64_t size() const;
  std::int64_t channels() const;
  std::int64_t height() const;
  std::int64_t width() const;
  const std::vector<std::string>& class_names() const;
  const std::vector<std::int64_t>& labels() const;

 private:
  friend class detail::ImageSource;
  std::shared_ptr<const detail::ImageSource> source_;
};

struct DatasetOptions {
  /// Images in class folders are scaled and cropped at the centre to this height and width. If it is 0 they keep
  /// their size, which must then be the same for all. CIFAR and IDX files always keep theirs.
  std::int64_t image_size = 0;
};

struct DataSplits {
  std::string format;  ///< "cifar10", "cifar100", "idx" or "image_folder".
  Dataset train;
  Dataset test;  ///< Empty if the folder has none.
  std::vector<std::string> warnings;
};

/// Detects the format of the folder at `path` and opens it.
DataSplits open_dataset(const std::string& path, const DatasetOptions& options = {});

/// For each channel, of pixels scaled to [0, 1].
struct Normalization {
  std::vector<double> mean{};
  std::vector<double> std{};
};

/// Measured on the whole set, or on 10,000 evenly spaced images of a larger one. A constant channel gets std 1.
Normalization measure_normalization(const Dataset& dataset);

}  // namespace halftone
