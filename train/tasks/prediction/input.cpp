#include "train/tasks/prediction/input.h"

#include <halftone/core/ops.h>
#include <halftone/data/loader.h>

#include "data/augment/resize.h"

namespace halftone::train {
namespace {

/// UInt8 [C, H, W] in the run's channels, on the CPU.
Tensor planes_of(const detail::Image& image, const RunDescription& run) {
  const auto [channels, height, width] = image.shape;
  const TensorOptions on_host{.device = Device::CPU};
  Tensor pixels = from_memory(image.pixels.data(), DType::UInt8, {height, width, channels}, on_host);
  if (channels == 3 && run.channels == 1) {
    // Luma, by ITU-R BT.601.
    pixels = (sum(pixels * tensor({0.299, 0.587, 0.114}, on_host), {2}, true) + 0.5).to(DType::UInt8);
  }
  return pixels.expand({height, width, run.channels}).permute({2, 0, 1});
}

Tensor sample_of(const PredictionInput& input, const RunDescription& run) {
  const Tensor& values = input.values;
  if (!values.defined()) return planes_of(input.image, run);
  if (!run.is_framed()) return values;
  const detail::Image image{{values.size(0), values.size(1), values.size(2)},
                            values.permute({1, 2, 0}).to_vector<std::uint8_t>()};
  return planes_of(at_run_size(image, run, input.path), run);
}

}  // namespace

detail::Image at_run_size(const detail::Image& image, const RunDescription& run, const std::string& path) {
  if (run.few_shot && run.few_shot->drawings) return detail::as_drawing(image, run.height, run.width);
  if (run.is_framed())
    return detail::resize_and_crop(image, run.framing.height, run.framing.width, run.framing.center_crop,
                                   run.framing.bicubic);
  if (run.height == 0 || (image.shape.height == run.height && image.shape.width == run.width)) return image;
  if (run.height != run.width)
    detail::fail(path, "is {}, but the run takes {}x{} pixels", image.shape.text(), run.height, run.width);
  return detail::resize_and_crop(image, run.height, run.width);
}

Tensor as_batch(std::span<const PredictionInput> inputs, const RunDescription& run) {
  std::vector<Tensor> samples;
  for (const PredictionInput& input : inputs) samples.push_back(sample_of(input, run));
  const Tensor all = stack(samples);
  const Tensor labels = zeros({all.size(0)}, {.dtype = DType::Int64, .device = Device::CPU});
  return DataLoader(Dataset(all, labels, 1), {.batch_size = all.size(0), .normalization = run.normalization})
      .batch(0, 0)
      .images;
}

void require_finite(const Tensor& scores) {
  if (sum(isfinite(scores)).item<std::int64_t>() != scores.numel())
    throw Error("the scores are not finite. Try --amp O0 or --dtype bf16");
}

}  // namespace halftone::train
