#include "train/tasks/segmentation/predictor.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "data/codecs/image_file.h"
#include "data/formats/cityscapes.h"
#include "data/loading/sampler.h"
#include "train/tasks/prediction_input.h"

namespace halftone::train {
namespace {

using detail::fail;
using detail::Image;
using std::int64_t;

Image overlay_of(const Image& image, const Image& labels, bool is_cityscapes) {
  std::vector<Color> colors;
  if (is_cityscapes) {
    for (const detail::CityscapesClass& each : detail::cityscapes_classes()) colors.push_back(each.color);
  }
  while (colors.size() < kIgnoredLabel) colors.push_back(distinct_color(colors.size()));
  Image overlay = in_rgb(image);
  for (int64_t pixel = 0; pixel < image.shape.pixels(); ++pixel) tint(overlay, pixel, colors[labels.pixels[pixel]]);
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
      folder_(wanted.out),
      is_cityscapes_(run.class_names == detail::cityscapes_class_names()) {
  if (wanted.logits) fail("--logits", "is for classifiers, and {} is a segmenter", run.model);
}

Record MaskPredictor::operator()(const std::string& path) {
  const Image image = detail::read_image(path, detail::Reading::Pixels);
  const std::string name = folder_.claim_name(path);
  const Tensor logits = scanner_(as_input(image, run_));
  require_finite(logits, path);
  Image labels{{1, image.shape.height, image.shape.width}, argmax(logits, 1).to_vector<std::uint8_t>()};

  const std::string overlay_path = folder_.overlay_path(name);
  const std::string labels_path = folder_.path_of(name + (is_cityscapes_ ? "_labelIds.png" : "_labels.png"));
  detail::write_png(overlay_path, overlay_of(image, labels, is_cityscapes_));
  Record record{
      {"classes", largest_classes(labels, run_.class_names, top_)}, {"labels", labels_path}, {"overlay", overlay_path}};
  if (is_cityscapes_) {
    for (std::uint8_t& label : labels.pixels) label = detail::cityscapes_classes()[label].id;
  }
  detail::write_png(labels_path, labels);
  return record;
}

}  // namespace halftone::train
