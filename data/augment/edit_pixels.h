// The kernel behind ColorJitter, RandAugment and TrivialAugment.
#pragma once

#include "data/augment/tone_tables.h"

namespace halftone::detail {

/// Applies each image's edit of one round. One call makes one 8-bit pixel, of one channel or three.
struct EditPixels {
  int64_t count = 0;
  BatchSize size{};
  int round = 0;
  PhotoRecords records{};
  const std::uint8_t* tables = nullptr;  ///< From ToneTables.
  const std::uint8_t* before = nullptr;
  std::uint8_t* after = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / size.pixels();
    const auto pixel = static_cast<int>(index - image * size.pixels());
    const int y = pixel / size.width;
    const int x = pixel % size.width;
    const Edit& edit = records[image].edits[round];
    const std::uint8_t* source = before + index * size.channels;
    std::uint8_t* target = after + index * size.channels;
    const auto each_channel = [&](const auto& result) {
      for (int c = 0; c < size.channels; ++c) target[c] = static_cast<std::uint8_t>(result(c, source[c]));
    };
    const auto unchanged = [](int /*channel*/, int level) { return level; };
    const auto blended = [&](int level, int other) {
      return to_level(static_cast<float>(level) * edit.amount + static_cast<float>(other) * (1 - edit.amount));
    };

    switch (edit.kind) {
      case EditKind::None: return each_channel(unchanged);
      case EditKind::Affine: {
        const std::uint8_t* moved = nearest(edit.matrix, before + image * size.pixels() * size.channels, y, x);
        return each_channel([&](int c, int /*level*/) { return moved != nullptr ? moved[c] : 0; });
      }
      case EditKind::Brightness: return each_channel([&](int /*channel*/, int level) { return blended(level, 0); });
      case EditKind::Saturation: {
        if (size.channels == 1) return each_channel(unchanged);
        const int grey = grey_level(source);
        return each_channel([&](int /*channel*/, int level) { return blended(level, grey); });
      }
      case EditKind::Hue: return size.channels == 1 ? each_channel(unchanged) : turn_hue(source, edit.amount, target);
      case EditKind::Sharpness:
        if (y == 0 || x == 0 || y == size.height - 1 || x == size.width - 1) return each_channel(unchanged);
        return each_channel([&](int c, int level) {
          return to_level(static_cast<float>(level) +
                          static_cast<float>(blurred(source + c) - level) * (1 - edit.amount));
        });
      case EditKind::Posterize:
        return each_channel(
            [&](int /*channel*/, int level) { return level & 0xFF00 >> static_cast<int>(edit.amount); });
      case EditKind::Solarize:
        return each_channel(
            [&](int /*channel*/, int level) { return static_cast<float>(level) >= edit.amount ? 255 - level : level; });
      case EditKind::Contrast:
      case EditKind::AutoContrast:
      case EditKind::Equalize:
        return each_channel(
            [&](int c, int level) { return tables[(image * size.channels + c) * ToneTables::kLevels + level]; });
    }
  }

 private:
  /// Null outside the image.
  HT_PORTABLE const std::uint8_t* nearest(const float* matrix, const std::uint8_t* image, int y, int x) const {
    const float across = static_cast<float>(x) + 0.5F;
    const float down = static_cast<float>(y) + 0.5F;
    const auto column = static_cast<int64_t>(rintf(matrix[0] * across + matrix[1] * down + matrix[2] - 0.5F));
    const auto row = static_cast<int64_t>(rintf(matrix[3] * across + matrix[4] * down + matrix[5] - 0.5F));
    const bool is_inside = row >= 0 && row < size.height && column >= 0 && column < size.width;
    return is_inside ? image + (row * size.width + column) * size.channels : nullptr;
  }

  /// The mean of a 3x3 square in which the centre counts five times.
  HT_PORTABLE int blurred(const std::uint8_t* centre) const {
    int sum = 4 * *centre;
    for (int dy = -1; dy <= 1; ++dy) {
      for (int dx = -1; dx <= 1; ++dx) sum += centre[(dy * size.width + dx) * size.channels];
    }
    return (sum + 6) / 13;
  }

  /// Keeps the largest and the smallest of the three values, as HSV does.
  HT_PORTABLE static void turn_hue(const std::uint8_t* rgb, float turns, std::uint8_t* target) {
    const float red = rgb[0];
    const float green = rgb[1];
    const float blue = rgb[2];
    const float value = greater(red, greater(green, blue));
    const float chroma = value - lesser(red, lesser(green, blue));
    const float divisor = greater(chroma, 1.0F);
    // In sixths of the circle.
    const float hue = value == red     ? (green - blue) / divisor
                      : value == green ? 2 + (blue - red) / divisor
                                       : 4 + (red - green) / divisor;
    for (int c = 0; c < 3; ++c) {
      const float place = fmodf(static_cast<float>(17 - 2 * c) + hue + 6 * turns, 6);
      const float level = value - chroma * lesser(greater(lesser(place, 4 - place), 0.0F), 1.0F);
      // torchvision leaves [0, 1] by multiplying with just under 256.
      target[c] = to_level(level * (255.999F / 255));
    }
  }
};

}  // namespace halftone::detail
