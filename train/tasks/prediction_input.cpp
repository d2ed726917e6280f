#include "train/tasks/prediction_input.h"

#include <halftone/core/ops.h>
#include <halftone/data/loader.h>

#include "data/augment/resize.h"

namespace halftone::train {

detail::Image at_run_size(const detail::Image& image, const RunDescription& run, const std::string& path) {
  if (image.shape.height == run.height && image.shape.width == run.width) return image;
  if (run.height != run.width)
    detail::fail(path, "is {}, but the run takes {}x{} pixels", image.shape.text(), run.height, run.width);
  return detail::resize_and_crop(image, run.height);
}

Tensor as_input(const detail::Image& image, const RunDescription& run) {
  const auto [channels, height, width] = image.shape;
  const TensorOptions on_host{.device = Device::CPU};
  Tensor pixels = from_memory(image.pixels.data(), DType::UInt8, {1, height, width, channels}, on_host);
  if (channels == 3 && run.channels == 1) {
    // Luma, by ITU-R BT.601.
    pixels = (sum(pixels * tensor({0.299, 0.587, 0.114}, on_host), {3}, true) + 0.5).to(DType::UInt8);
  }
  const Dataset single(pixels.expand({1, height, width, run.channels}).permute({0, 3, 1, 2}), tensor({0}, on_host), 1);
  return DataLoader(single, {.normalization = run.normalization}).batch(0, 0).images;
}

void require_finite(const Tensor& scores, const std::string& path) {
  if (sum(isfinite(scores)).item<std::int64_t>() != scores.numel()) {
    detail::fail(path, "the scores are not finite. Try --amp O0 or --dtype bf16");
  }
}

Record likeliest_classes(const Tensor& logits, const std::vector<std::string>& class_names, const Predicting& wanted,
                         const std::string& path) {
  require_finite(logits, path);
  const TopK best = topk(softmax(logits, 0), std::min(wanted.top, logits.numel()));
  const std::vector<double> shares = best.values.to_vector<double>();
  Record classes = Record::array();
  for (const std::int64_t index : best.indices.to_vector<std::int64_t>()) {
    classes.push_back(
        {{"class", class_names[index]}, {"index", index}, {"score", rounded(100 * shares[classes.size()], 4)}});
  }
  Record record{{"classes", classes}};
  if (wanted.logits) record["logits"] = logits.to_vector<double>();
  return record;
}

}  // namespace halftone::train
