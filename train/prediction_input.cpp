#include "train/prediction_input.h"

#include <halftone/core/ops.h>
#include <halftone/data/loader.h>

namespace halftone::train {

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

}  // namespace halftone::train
