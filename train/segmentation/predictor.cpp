#include "train/segmentation/predictor.h"

#include <halftone/core/ops.h>

#include <algorithm>
#include <numbers>

#include "data/cityscapes.h"
#include "data/image_file.h"
#include "data/sampler.h"
#include "train/prediction_input.h"

namespace halftone::train {
namespace {

using detail::fail;
using detail::Image;
using std::int64_t;
using Colors = std::vector<std::array<std::uint8_t, 3>>;

/// Steps of the golden ratio around the circle of hues keep any number of them apart.
Colors distinct_colors(std::size_t count) {
  Colors colors(count);
  for (std::size_t label = 0; label < count; ++label) {
    for (int c = 0; c < 3; ++c) {
      const double turns = static_cast<double>(label) * std::numbers::phi + c / 3.0;
      colors[label][c] = static_cast<std::uint8_t>(128 + 127 * std::cos(2 * std::numbers::pi * turns));
    }
  }
  return colors;
}

Colors cityscapes_colors() {
  Colors colors;
  for (const detail::CityscapesClass& each : detail::cityscapes_classes()) colors.push_back(each.color);
  return colors;
}

Image overlay_of(const Image& image, const Image& labels, const Colors& colors) {
  Image overlay{{3, image.shape.height, image.shape.width}, std::vector<std::uint8_t>(3 * image.shape.pixels())};
  detail::copy_pixels(image, 3, overlay.pixels.data());
  for (std::size_t i = 0; i < overlay.pixels.size(); ++i) {
    overlay.pixels[i] = static_cast<std::uint8_t>((overlay.pixels[i] + colors[labels.pixels[i / 3]][i % 3]) / 2);
  }
  return overlay;
}

/// A class's `score` is its share of the pixels.
Record largest_classes(const Image& labels, const std::vector<std::string>& names, int64_t most) {
  const detail::LabelCounts counts = detail::count_labels(labels);
  std::vector<int64_t> order = detail::in_order(std::ssize(names));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return counts[a] > counts[b]; });
  Record classes = Record::array();
  for (const int64_t index : order) {
    if (counts[index] == 0 || std::ssize(classes) == most) break;
    const double share = static_cast<double>(counts[index]) / static_cast<double>(labels.shape.pixels());
    classes.push_back({{"class", names[index]}, {"index", index}, {"score", rounded(100 * share, 4)}});
  }
  return classes;
}

}  // namespace

MaskPredictor::MaskPredictor(Module& model, const RunDescription& run, const Predicting& wanted)
    : run_(run),
      scanner_(model, run, wanted.scan),
      top_(wanted.top),
      folder_(wanted.out.empty() ? "predictions" : wanted.out),
      is_cityscapes_(run.class_names == detail::cityscapes_class_names()) {
  if (wanted.logits) fail("--logits", "is for classifiers, and {} is a segmenter", run.model);
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail(folder_.string(), "cannot be created: {}", error.message());
}

std::string MaskPredictor::claim_name(const std::string& path) {
  std::string name = std::filesystem::path(path).stem();
  if (name.ends_with(detail::kCityscapesImageSuffix)) name.resize(name.size() - detail::kCityscapesImageSuffix.size());
  const std::string& owner = path_by_name_.try_emplace(name, path).first->second;
  if (owner != path) fail(path, "its files would replace those of {}. Give it another --out", owner);
  return name;
}

Record MaskPredictor::operator()(const std::string& path) {
  const Image image = detail::read_image(path, detail::Reading::Pixels);
  const std::string name = claim_name(path);
  const Tensor logits = scanner_(as_input(image, run_));
  require_finite(logits, path);
  Image labels{{1, image.shape.height, image.shape.width}, argmax(logits, 1).to_vector<std::uint8_t>()};

  // Cityscapes' evaluator wants exactly one file whose name starts with the frame's, so the overlay's does not.
  const std::string overlay_path = folder_ / ("overlay_" + name + ".png");
  const std::string labels_path = folder_ / (name + (is_cityscapes_ ? "_labelIds.png" : "_labels.png"));
  const Colors colors = is_cityscapes_ ? cityscapes_colors() : distinct_colors(run_.class_names.size());
  detail::write_png(overlay_path, overlay_of(image, labels, colors));
  Record record{
      {"classes", largest_classes(labels, run_.class_names, top_)}, {"labels", labels_path}, {"overlay", overlay_path}};
  if (is_cityscapes_) {
    for (std::uint8_t& label : labels.pixels) label = detail::cityscapes_classes()[label].id;
  }
  detail::write_png(labels_path, labels);
  return record;
}

}  // namespace halftone::train
