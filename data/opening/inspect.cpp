#include "data/opening/inspect.h"

#include <algorithm>
#include <mutex>

#include "core/base/check.h"
#include "data/codecs/image_file.h"
#include "data/opening/open_dataset.h"
#include "data/sources/image_source.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {
namespace {

SplitReport count_split(std::string name, const std::vector<std::string>& class_names,
                        const std::vector<std::int64_t>& labels) {
  SplitReport split{std::move(name), std::ssize(labels), {}};
  const std::vector<std::int64_t> counts = count_classes(labels, class_names.size());
  for (std::size_t i = 0; i < counts.size(); ++i) split.class_counts.emplace_back(class_names[i], counts[i]);
  return split;
}

void report_splits(const LabelledFiles& train, const LabelledFiles& val, const LabelledFiles& test,
                   const std::string& test_name, DataReport& report) {
  report.splits.push_back(count_split("train", train.class_names, train.labels));
  if (!val.labels.empty()) report.splits.push_back(count_split("val", val.class_names, val.labels));
  if (!test.labels.empty()) report.splits.push_back(count_split(test_name, test.class_names, test.labels));
  warn_of_gaps(train.class_names, train.labels, !test.labels.empty(), report.warnings);
}

/// Splits that share no class are meant for few-shot learning. If they share some, a class that only the test split has
/// is a mistake, and listing the set again without `separate_classes` reports it.
void check_shared_classes(const Detected& detected, ImageListing& listing) {
  if (listing.test.class_names.empty()) return;
  const std::vector<std::string>& known = listing.train.class_names;
  const auto is_known = [&](const std::string& name) { return std::binary_search(known.begin(), known.end(), name); };
  if (std::any_of(listing.test.class_names.begin(), listing.test.class_names.end(), is_known)) {
    listing = std::get<ImageListing>(list_dataset(detected, {}));
    return;
  }
  listing.warnings.push_back(fmt::format(
      "{} shares no class with the training split, so only a few-shot model can use this set", listing.test.folder));
}

/// Decodes every file, and fills in the shape and the problems.
void report_images(const std::vector<std::string>& paths, DataReport& report) {
  std::vector<ImageShape> shapes(paths.size());
  const auto decode = [&](std::int64_t i) { shapes[i] = read_image(paths[i], Reading::Pixels).shape; };
  read_each(std::ssize(paths), decode, report.problems);

  ImageShape common;
  std::string first_path;
  bool mixed = false;
  for (std::size_t i = 0; i < paths.size(); ++i) {
    if (shapes[i].pixels() == 0) continue;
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
                              std::vector<std::string>& problems) {
  LabelCounts counts{};
  std::mutex mutex;
  const auto decode = [&](std::int64_t i) {
    const ImageShape shape = checked_shape(split.files[i]);
    read_image(split.files[i].image, Reading::Pixels);
    const LabelCounts own = count_labels(read_classes(split.files[i]));
    const std::scoped_lock lock(mutex);
    std::transform(own.begin(), own.end(), counts.begin(), counts.begin(), std::plus());
    shapes.push_back(shape);
  };
  read_each(std::ssize(split.files), decode, problems);
  SplitReport report{split.name, std::ssize(split.files), {}, counts[kIgnoredLabel]};
  for (const std::string& name : listing.class_names)
    report.class_counts.emplace_back(name, counts[report.class_counts.size()]);
  return report;
}

std::string text_of_rgb(const std::vector<ImageShape>& shapes) {
  if (shapes.empty()) return "unknown";
  return common_shape(shapes).height == 0 ? "3 channels, mixed sizes" : shapes.front().text();
}

DataReport report_on(const MaskListing& listing) {
  DataReport report{listing.format, {}, {}, listing.warnings, {}};
  std::vector<ImageShape> shapes;
  for (const MaskSplit& split : listing.splits)
    report.splits.push_back(report_mask_split(listing, split, shapes, report.problems));
  report.image_shape = text_of_rgb(shapes);
  std::vector<std::string> unseen;
  for (const auto& [name, pixels] : report.splits.front().class_counts) {
    if (pixels == 0) unseen.push_back("'" + name + "'");
  }
  warn_of(unseen, "no training pixels in class", report.warnings);
  return report;
}

/// Decodes every image whose header could be read.
DataReport report_on(const SceneListing& listing) {
  DataReport report{listing.format, {}, {}, listing.warnings, listing.problems};
  std::vector<ImageShape> shapes;
  for (const SceneSplit& split : listing.splits) {
    SplitReport& counted = report.splits.emplace_back(SplitReport{split.name, std::ssize(split.scenes), {}});
    const std::vector<std::string>& names = listing.categories.names;
    for (std::size_t label = 1; label < names.size(); ++label) counted.class_counts.emplace_back(names[label], 0);
    std::int64_t crowds = 0;
    for (const Scene& scene : split.scenes) {
      if (scene.shape.pixels() > 0) shapes.push_back(scene.shape);
      for (const SceneObject& each : scene.objects)
        ++(each.is_crowd ? crowds : counted.class_counts[each.label - 1].second);
    }
    counted.crowds = crowds;
    const auto decode = [&](std::int64_t i) {
      if (split.scenes[i].shape.pixels() > 0) read_image(split.scenes[i].path, Reading::Pixels);
    };
    read_each(counted.samples, decode, report.problems);
  }
  report.image_shape = text_of_rgb(shapes);
  return report;
}

DataReport report_on_images(const ImageListing& listing) {
  DataReport report{listing.format, {}, {}, listing.warnings, listing.problems};
  std::vector<std::string> paths = listing.train.paths;
  for (const LabelledFiles* split : {&listing.val, &listing.test})
    paths.insert(paths.end(), split->paths.begin(), split->paths.end());
  report_images(paths, report);
  return report;
}

DataReport report_on(const ImageListing& listing) {
  DataReport report = report_on_images(listing);
  report_splits(listing.train, listing.val, listing.test, listing.test_name, report);
  return report;
}

/// Counts the images that show each class. Numbers have nothing to count, so they are only named.
DataReport report_on(const TargetListing& listing) {
  const ImageListing& images = listing.images;
  const std::vector<std::string>& names = listing.names;
  DataReport report = report_on_images(images);
  if (!listing.is_multi_label) report.numbers = names;
  for (const auto& [name, files] : {std::pair<std::string, const LabelledFiles*>{"train", &images.train},
                                    {"val", &images.val},
                                    {images.test_name, &images.test}}) {
    if (files->labels.empty()) continue;
    SplitReport& split = report.splits.emplace_back(SplitReport{name, std::ssize(files->labels), {}});
    for (std::size_t column = 0; listing.is_multi_label && column < names.size(); ++column) {
      const auto shows = [&](std::int64_t row) { return listing.values[row * names.size() + column] > 0.5; };
      split.class_counts.emplace_back(names[column], std::ranges::count_if(files->labels, shows));
    }
  }
  if (report.splits.size() == 1) report.warnings.emplace_back("there is no test split");
  return report;
}

/// Opening these formats has already read and checked every byte.
DataReport report_on(const DataSplits& splits) {
  DataReport report{splits.format, ImageSource::of(splits.train)->shape().text(), {}, splits.warnings, {}};
  if (const auto tensors = TensorSource::of(splits.train)) report.image_shape = tensors->layout().fields.front().text();
  const auto labels_of = [](const Dataset& split) {
    return LabelledFiles{{}, split.class_names(), {}, split.labels()};
  };
  const std::vector<std::pair<std::string, Dataset>> named{
      {"train", splits.train}, {"val", splits.val}, {splits.test_name, splits.test}};
  for (const auto& [name, split] : named) {
    for (const Expected expected : {Expected::FiniteInputs, Expected::FiniteTargets}) {
      if (const std::string found = first_unexpected(split, expected); !found.empty())
        report.problems.push_back(fmt::format("{} {}", name, found));
    }
  }
  if (!splits.train.labels().empty()) {
    report_splits(labels_of(splits.train), labels_of(splits.val), labels_of(splits.test), splits.test_name, report);
    return report;
  }
  for (const auto& [name, split] : named) {
    if (split.size() > 0) report.splits.push_back({name, split.size(), {}});
  }
  return report;
}

}  // namespace

DataReport inspect_dataset(const std::string& path, DatasetOptions options) {
  const Detected detected = detect_dataset(path, options.objects);
  options.separate_classes = detected.format != Format::Csv;
  Listing listing = list_dataset(detected, options);
  if (detected.format == Format::ImageFolder) check_shared_classes(detected, std::get<ImageListing>(listing));
  return std::visit([](const auto& each) { return report_on(each); }, listing);
}

}  // namespace halftone::detail
