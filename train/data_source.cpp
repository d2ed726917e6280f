#include "train/data_source.h"

#include <halftone/core/ops.h>

#include "core/kernels/philox.h"

namespace halftone::train {
namespace {

/// Noise over a colour that depends on the class, so that there is something to learn. The same for every seed.
Dataset synthetic_split(std::uint64_t split, std::int64_t samples, std::int64_t size) {
  constexpr std::int64_t kClasses = 10;
  constexpr int kChannels = 3;
  const std::int64_t pixels = size * size;
  std::vector<std::uint8_t> images(samples * pixels * kChannels);
  std::vector<std::int64_t> labels(samples);
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    labels[sample] = sample % kClasses;
    const detail::RandomBits colour = detail::philox(0, 0, labels[sample]);
    for (std::int64_t pixel = sample * pixels; pixel < (sample + 1) * pixels; ++pixel) {
      const detail::RandomBits noise = detail::philox(1, split, pixel);
      for (int channel = 0; channel < kChannels; ++channel) {
        images[pixel * kChannels + channel] =
            static_cast<std::uint8_t>(colour.word[channel] % 64 + noise.word[channel] % 192);
      }
    }
  }
  const TensorOptions on_host{.device = Device::CPU};
  return {from_memory(images.data(), DType::UInt8, {samples, size, size, kChannels}, on_host).permute({0, 3, 1, 2}),
          tensor(labels, on_host), kClasses};
}

}  // namespace

DataSplits open_data(const std::string& path, std::int64_t image_size) {
  if (path != "synthetic") return open_dataset(path, {.image_size = image_size});
  const std::int64_t size = image_size > 0 ? image_size : 32;
  return {"synthetic",
          synthetic_split(0, 2048, size),
          synthetic_split(1, 256, size),
          {"the data is synthetic: the images are made up, and the scores say nothing about real data"}};
}

}  // namespace halftone::train
