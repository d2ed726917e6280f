#include "data/open_dataset.h"

#include <algorithm>

#include "core/check.h"
#include "data/cifar.h"
#include "data/idx.h"
#include "data/image_folder.h"

namespace halftone {
namespace detail {

DataSplits open_detected(const Detected& detected, const DatasetOptions& options) {
  if (detected.format == Format::Cifar10) return open_cifar10(detected.folder);
  if (detected.format == Format::Cifar100) return open_cifar100(detected.folder);
  if (detected.format == Format::Idx) return open_idx(detected.folder);
  return open_image_folder(detected.folder, options);
}

std::vector<std::int64_t> count_classes(const std::vector<std::int64_t>& labels, std::size_t classes) {
  std::vector<std::int64_t> counts(classes);
  for (const std::int64_t label : labels) ++counts[label];
  return counts;
}

void warn_of_gaps(const std::vector<std::string>& class_names, const std::vector<std::int64_t>& train_labels,
                  bool has_test, std::vector<std::string>& warnings) {
  const std::vector<std::int64_t> counts = count_classes(train_labels, class_names.size());
  if (const auto empty = std::count(counts.begin(), counts.end(), 0); empty > 0) {
    const std::string& first = class_names[std::find(counts.begin(), counts.end(), 0) - counts.begin()];
    warnings.push_back(fmt::format("no training images in class '{}'{}", first,
                                   empty > 1 ? fmt::format(" and {} more", empty - 1) : ""));
  }
  if (!has_test) warnings.emplace_back("there is no test split");
}

}  // namespace detail

DataSplits open_dataset(const std::string& path, const DatasetOptions& options) {
  constexpr std::int64_t kMaxImageSize = 16'384;
  if (options.image_size < 0 || options.image_size > kMaxImageSize) {
    detail::fail("open_dataset", "image_size is {}; it must be 0 to {}", options.image_size, kMaxImageSize);
  }
  DataSplits splits = detail::open_detected(detail::detect_dataset(path), options);
  detail::warn_of_gaps(splits.train.class_names(), splits.train.labels(), splits.test.size() > 0, splits.warnings);
  return splits;
}

}  // namespace halftone
