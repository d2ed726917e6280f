#include "train/config/data_source.h"

#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/kernels/philox.h"
#include "data/opening/open_dataset.h"
#include "data/sources/frame_source.h"
#include "data/sources/scene.h"

namespace halftone::train {
namespace {

constexpr int kChannels = 3;
constexpr const char* kWarning =
    "the data is synthetic: the images are made up, and the scores say nothing about real data";

/// Noise over a colour that depends on the class, so that there is something to learn.
void paint(const detail::RandomBits& colour, const detail::RandomBits& noise, std::uint8_t* pixel) {
  for (int channel = 0; channel < kChannels; ++channel) {
    pixel[channel] = static_cast<std::uint8_t>(colour.word[channel] % 64 + noise.word[channel] % 192);
  }
}

Dataset synthetic_split(std::uint64_t split, std::int64_t samples, std::int64_t size) {
  constexpr std::int64_t kClasses = 10;
  const std::int64_t pixels = size * size;
  std::vector<std::uint8_t> images(samples * pixels * kChannels);
  std::vector<std::int64_t> labels(samples);
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    labels[sample] = sample % kClasses;
    const detail::RandomBits colour = detail::philox(0, 0, labels[sample]);
    for (std::int64_t pixel = sample * pixels; pixel < (sample + 1) * pixels; ++pixel) {
      paint(colour, detail::philox(1, split, pixel), &images[pixel * kChannels]);
    }
  }
  const TensorOptions on_host{.device = Device::CPU};
  return {from_memory(images.data(), DType::UInt8, {samples, size, size, kChannels}, on_host).permute({0, 3, 1, 2}),
          tensor(labels, on_host), kClasses};
}

/// Each image is a grid of tiles, and each tile is of one class.
Dataset synthetic_frames(std::uint64_t split, std::int64_t samples, Size2d size, std::int64_t classes) {
  constexpr int kTiles = 4;
  const detail::ImageShape shape{kChannels, size.height, size.width};
  std::vector<detail::RandomBits> colours;
  for (std::int64_t label = 0; label < classes; ++label) colours.push_back(detail::philox(0, 0, label));
  const auto read_mask = [=](std::int64_t index, std::span<std::uint8_t> labels) {
    for (std::int64_t y = 0; y < shape.height; ++y) {
      const detail::RandomBits row = detail::philox(2, split, index * kTiles + y * kTiles / shape.height);
      for (std::int64_t x = 0; x < shape.width; ++x) {
        labels[y * shape.width + x] = static_cast<std::uint8_t>(row.word[x * kTiles / shape.width] % colours.size());
      }
    }
  };
  const auto read_pixels = [=](std::int64_t index, std::span<std::uint8_t> pixels) {
    std::vector<std::uint8_t> labels(shape.pixels());
    read_mask(index, labels);
    for (std::int64_t pixel = 0; pixel < shape.pixels(); ++pixel) {
      paint(colours[labels[pixel]], detail::philox(1, split, index * shape.pixels() + pixel),
            &pixels[pixel * kChannels]);
    }
  };
  return detail::ImageSource::to_dataset(std::make_shared<detail::FrameSource>(
      std::vector(samples, shape), detail::numbered_classes(classes), read_pixels, read_mask));
}

/// One to four diamonds.
detail::Scene synthetic_scene(std::uint64_t split, std::int64_t number, std::int64_t classes) {
  detail::Scene scene{fmt::format("{}.png", number), number, {kChannels, 480, 640}};
  if (number % 3 == 0) std::swap(scene.shape.height, scene.shape.width);
  for (std::int64_t i = 0; i <= number % 4; ++i) {
    const detail::RandomBits bits = detail::philox(2, split, 4 * number + i);
    const double x = bits.word[0] % 240;
    const double y = bits.word[1] % 240;
    const double width = 60 + bits.word[2] % 180;
    const double height = 60 + bits.word[3] % 180;
    const std::array corners{x + width / 2, y, x + width, y + height / 2, x + width / 2, y + height, x, y + height / 2};
    scene.objects.push_back({.label = 1 + (number + i) % classes,
                             .box = {x, y, width, height},
                             .area = width * height / 2,
                             .polygons = {detail::Polygon(corners)}});
  }
  return scene;
}

class SyntheticScenes final : public detail::SceneSource {
 public:
  using SceneSource::SceneSource;

  void read(std::int64_t index, std::uint8_t* pixels) const override {
    const detail::Scene& scene = scenes()[index];
    const auto paint_as = [&](const detail::RandomBits& colour, std::int64_t pixel) {
      paint(colour, detail::philox(1, index, pixel), pixels + pixel * kChannels);
    };
    for (std::int64_t pixel = 0; pixel < scene.shape.pixels(); ++pixel) paint_as({}, pixel);
    for (const detail::SceneObject& object : scene.objects) {
      const detail::RandomBits colour = detail::philox(0, 0, object.label);
      object.mask(scene.shape).for_each_pixel(scene.shape.height, scene.shape.width, [&](std::int64_t pixel) {
        paint_as(colour, pixel);
      });
    }
  }
};

}  // namespace

DataSplits DataRequest::open() const {
  return detail::open_dataset(path, options,
                              as_first_release ? detail::ImageTypes::PngAndJpeg : detail::ImageTypes::All);
}

DataSplits synthetic_scenes() {
  constexpr std::int64_t kClasses = 3;
  detail::Categories categories;
  for (std::int64_t label = 1; label <= kClasses; ++label) categories.add(std::to_string(label), label);
  const auto split = [&](std::uint64_t number, std::int64_t samples) {
    std::vector<detail::Scene> scenes;
    for (std::int64_t i = 0; i < samples; ++i) scenes.push_back(synthetic_scene(number, i, kClasses));
    return detail::ImageSource::to_dataset(std::make_shared<SyntheticScenes>(std::move(scenes), categories));
  };
  return {"synthetic", split(0, 96), split(1, 4), {kWarning}};
}

DataSplits synthetic_images(const DataRequest& request) {
  const std::int64_t size = request.options.image_size > 0 ? request.options.image_size : 32;
  return {"synthetic", synthetic_split(0, 2048, size), synthetic_split(1, 256, size), {kWarning}};
}

DataSplits synthetic_masks(const DataRequest& request) {
  const Size2d size = request.synthetic_size.value_or(Size2d(128, 256));
  const std::int64_t classes = request.options.classes.value_or(19);
  return {"synthetic", synthetic_frames(0, 512, size, classes), synthetic_frames(1, 8, size, classes), {kWarning}};
}

}  // namespace halftone::train
