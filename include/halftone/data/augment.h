// The augmentations of 8-bit images that torchvision's and timm's recipes use. They run on the device.
#pragma once

#include <cstdint>
#include <vector>

namespace halftone {

/// torchvision's RandAugment and TrivialAugmentWide.
enum class AugmentPolicy : std::uint8_t { None, Rand, Trivial };

/// In the order in which they apply. They start from a file's whole image, whatever size its set was opened with.
struct AugmentOptions {
  // Of a batch's images. With 0, those of the set.
  std::int64_t height = 0;
  std::int64_t width = 0;
  /// In epoch i, while there is an entry i, the height and the width are multiplied by it.
  std::vector<double> growth{};

  /// Below 1, a RandomResizedCrop takes at least this share of an image's area.
  double min_area = 1;
  /// That crop's aspect ratio is within this factor of the batch's.
  double max_aspect = 4.0 / 3;
  /// Otherwise the image is scaled until the batch's size is this share of it, and its centre is taken.
  double center_crop = 1;
  /// That scaling is Pillow's bicubic one, to the bit, as timm's weights expect. It runs on the host.
  bool bicubic = false;

  // As in ColorJitter.
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
  double hue = 0;

  AugmentPolicy policy = AugmentPolicy::None;
  // For Rand: how many operations an image gets, up to 4, and their strength from 0 to 30.
  std::int64_t operations = 2;
  std::int64_t magnitude = 9;

  double erase = 0;  ///< The probability of RandomErasing.
  // The alphas of MixUp and CutMix. With both, each batch gets one of the two. Labels become FP32 [N, classes].
  double mixup = 0;
  double cutmix = 0;

  bool operator==(const AugmentOptions&) const = default;
};

}  // namespace halftone
