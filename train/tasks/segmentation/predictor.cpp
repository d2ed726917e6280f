#include "train/tasks/segmentation/predictor.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "data/codecs/image_file.h"
#include "data/formats/cityscapes.h"
#include "data/loading/sampler.h"
#include "train/tasks/prediction/lettering.h"

namespace halftone::train {
namespace {

using detail::Image;
using std::int64_t;

Color class_color(std::size_t label, bool is_cityscapes) {
  return is_cityscapes ? detail::cityscapes_classes()[label].color : distinct_color(label);
}

/// Under it is a legend of the `classes`, each with its share of the pixels.
Image overlay_of(const Image& image, const Image& labels, const Record& classes, bool is_cityscapes) {
  std::array<Color, kIgnoredLabel> colors{};
  std::vector<Caption> legend;
  for (const Record& each : classes) {
    const std::size_t label = each.at("index");
    legend.push_back({caption_text(each), colors[label] = class_color(label, is_cityscapes)});
  }
  Image overlay = in_rgb(image);
  for (int64_t pixel = 0; pixel < image.shape.pixels(); ++pixel) tint(overlay, pixel, colors[labels.pixels[pixel]]);
  return with_legend(overlay, legend);
}

/// A class's `score` is its share of the pixels.
Record largest_classes(const Image& labels, const std::vector<std::string>& names) {
  const detail::LabelCounts counts = detail::count_labels(labels);
  std::vector<int64_t> order = detail::in_order(std::ssize(names));
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return counts[a] > counts[b]; });
  Record classes = Record::array();
  for (const int64_t index : order) {
    if (counts[index] == 0) break;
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
      is_cityscapes_(run.class_names == detail::cityscapes_class_names()) {}

Record MaskPredictor::operator()(const PredictionInput& input) {
  const std::string name = folder_.claim_name(input);
  const Tensor logits = scanner_(as_batch({&input, 1}, run_));
  require_finite(logits);
  Image labels{{1, logits.size(2), logits.size(3)}, argmax(logits, 1).to_vector<std::uint8_t>()};

  const std::string overlay_path = folder_.overlay_path(name);
  const std::string labels_path = folder_.path_of(name + (is_cityscapes_ ? "_labelIds.png" : "_labels.png"));
  Record classes = largest_classes(labels, run_.class_names);
  // A tensor's labels are drawn over grey.
  const Image image =
      input.values.defined() ? Image{labels.shape, std::vector<std::uint8_t>(labels.pixels.size(), 128)} : input.image;
  detail::write_png(overlay_path, overlay_of(image, labels, classes, is_cityscapes_));
  classes.erase(classes.begin() + std::min(top_, std::ssize(classes)), classes.end());
  Record record{{"classes", classes}, {"labels", labels_path}, {"overlay", overlay_path}};
  if (is_cityscapes_) {
    for (std::uint8_t& label : labels.pixels) label = detail::cityscapes_classes()[label].id;
  }
  detail::write_png(labels_path, labels);
  return record;
}

}  // namespace halftone::train
