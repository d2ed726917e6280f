#include "data/inspect.h"

#include <algorithm>
#include <mutex>

#include "core/check.h"
#include "core/parallel.h"
#include "data/image_file.h"
#include "data/image_folder.h"
#include "data/image_source.h"
#include "data/open_dataset.h"

namespace halftone::detail {
namespace {

SplitReport count_split(std::string name, const std::vector<std::string>& class_names,
                        const std::vector<std::int64_t>& labels) {
  SplitReport split{std::move(name), std::ssize(labels), {}};
  const std::vector<std::int64_t> counts = count_classes(labels, class_names.size());
  for (std::size_t i = 0; i < counts.size(); ++i) split.class_counts.emplace_back(class_names[i], counts[i]);
  return split;
}

void report_splits(const std::vector<std::string>& class_names, const std::vector<std::int64_t>& train_labels,
                   const std::vector<std::int64_t>& test_labels, DataReport& report) {
  report.splits.push_back(count_split("train", class_names, train_labels));
  if (!test_labels.empty()) report.splits.push_back(count_split("test", class_names, test_labels));
  warn_of_gaps(class_names, train_labels, !test_labels.empty(), report.warnings);
}

/// Decodes every file, and fills in the shape and the problems.
void report_images(const std::vector<std::string>& paths, DataReport& report) {
  std::vector<ImageShape> shapes(paths.size());
  std::vector<std::string> problems(paths.size());
  parallel_for(std::ssize(paths), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      try {
        shapes[i] = read_image(paths[i], Reading::Pixels).shape;
      } catch (const Error& error) {
        problems[i] = error.what();
      }
    }
  });

  ImageShape common;
  std::string first_path;
  bool mixed = false;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (!problems[i].empty()) {
      report.problems.push_back(std::move(problems[i]));
      continue;
    }
    if (first_path.empty()) {
      first_path = paths[i];
      common = shapes[i];
    }
    common.channels = std::max(common.channels, shapes[i].channels);
    if (!mixed && (shapes[i].height != common.height || shapes[i].width != common.width)) {
      mixed = true;
      report.warnings.push_back(
          fmt::format("sizes are mixed, so training needs an image size: {} is {}x{}, and {} is {}x{}", first_path,
                      common.height, common.width, paths[i], shapes[i].height, shapes[i].width));
    }
  }
  if (first_path.empty()) {
    report.image_shape = "unknown";
  } else if (mixed) {
    report.image_shape = common.channels == 1 ? "1 channel, mixed sizes" : "3 channels, mixed sizes";
  } else {
    report.image_shape = common.text();
  }
}

/// Decodes every image and mask. Adds the shapes of those that can be read to `shapes`.
SplitReport report_mask_split(const MaskListing& listing, const MaskSplit& split, std::vector<ImageShape>& shapes,
                              std::vector<std::string>& all_problems) {
  std::vector<std::string> problems(split.files.size());
  LabelCounts counts{};
  std::mutex mutex;
  parallel_for(std::ssize(split.files), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      try {
        const ImageShape shape = checked_shape(split.files[i]);
        read_image(split.files[i].image, Reading::Pixels);
        const LabelCounts own = count_labels(read_classes(split.files[i]));
        const std::scoped_lock lock(mutex);
        std::transform(own.begin(), own.end(), counts.begin(), counts.begin(), std::plus());
        shapes.push_back(shape);
      } catch (const Error& error) {
        problems[i] = error.what();
      }
    }
  });
  std::erase(problems, "");
  all_problems.insert(all_problems.end(), problems.begin(), problems.end());
  SplitReport report{split.name, std::ssize(split.files), {}, counts[kIgnoredLabel]};
  for (const std::string& name : listing.class_names)
    report.class_counts.emplace_back(name, counts[report.class_counts.size()]);
  return report;
}

DataReport report_masks(const MaskListing& listing) {
  DataReport report{listing.format, "unknown", {}, listing.warnings, {}};
  std::vector<ImageShape> shapes;
  for (const MaskSplit& split : listing.splits)
    report.splits.push_back(report_mask_split(listing, split, shapes, report.problems));
  if (!shapes.empty()) {
    const bool mixed = std::count(shapes.begin(), shapes.end(), shapes.front()) != std::ssize(shapes);
    report.image_shape = mixed ? "3 channels, mixed sizes" : shapes.front().text();
  }
  std::vector<std::string> unseen;
  for (const auto& [name, pixels] : report.splits.front().class_counts) {
    if (pixels == 0) unseen.push_back("'" + name + "'");
  }
  warn_of(unseen, "no training pixels in class", report.warnings);
  return report;
}

}  // namespace

DataReport inspect_dataset(const std::string& path, const DatasetOptions& options) {
  const Detected detected = detect_dataset(path);
  check_dataset_options(detected, options);
  if (detected.has_masks()) return report_masks(list_masks(detected, options));
  DataReport report;
  if (detected.format == Format::ImageFolder) {
    ImageListing listing = list_images(detected.folder);
    report.format = "image_folder";
    report.warnings = std::move(listing.warnings);
    report_splits(listing.class_names, listing.train.labels, listing.test.labels, report);
    std::vector<std::string> paths = std::move(listing.train.paths);
    paths.insert(paths.end(), listing.test.paths.begin(), listing.test.paths.end());
    report_images(paths, report);
  } else {
    // Opening these formats reads and checks every byte.
    const DataSplits splits = open_detected(detected, {});
    report.format = splits.format;
    report.image_shape = ImageSource::of(splits.train)->shape().text();
    report.warnings = splits.warnings;
    report_splits(splits.train.class_names(), splits.train.labels(), splits.test.labels(), report);
  }
  return report;
}

}  // namespace halftone::detail
