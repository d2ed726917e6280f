#include "data/loading/loader_options.h"

#include <algorithm>

#include "core/base/check.h"
#include "data/augment/draws.h"
#include "data/loading/device_images.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {
namespace {

constexpr const char* kDataLoader = "DataLoader";
constexpr int64_t kLongestBatchSide = 16'384;

void check_sides(const char* loader, const char* what, int64_t height, int64_t width) {
  if (std::min(height, width) < 0 || std::max(height, width) > kLongestBatchSide || (height == 0) != (width == 0))
    fail(loader, "{} is {}x{}; both sides must be 1 to {}, or both 0", what, height, width, kLongestBatchSide);
}

void check_augment(const Dataset& dataset, const AugmentOptions& augment) {
  check_augment_ranges(augment);
  if (dataset.has_masks()) fail(kDataLoader, "augment is not for a data set with masks; use crop");
  if (edit_rounds(augment) > 0 && dataset.channels() != 1 && dataset.channels() != 3)
    fail(kDataLoader, "colour jitter and policies need 1 or 3 channels, and the images have {}", dataset.channels());
  const auto tensors = TensorSource::of(dataset);
  if (!tensors) return;
  const std::vector<Field>& fields = tensors->layout().fields;
  if (!fields[0].is_image()) {
    fail(kDataLoader, "augment is for 8-bit images, and the inputs are {}. Change them in the step, or in a transform",
         fields[0].text());
  }
  if (!mixes(augment) || !dataset.labels().empty()) return;
  for (const Field& target : std::span(fields).subspan(1)) {
    if (!is_floating(target.dtype))
      fail(kDataLoader, "mixup and cutmix blend labels or floating targets, and one is {}", target.text());
  }
}

void check_moves(const Dataset& dataset, const LoaderOptions& options) {
  require_range(kDataLoader, "shift", options.shift, 0, 1 << 20);
  require_range(kDataLoader, "jitter", options.jitter, 0, 1);
  const auto& [height, width, min_scale, max_scale, color_jitter] = options.crop;
  if (dataset.has_masks()) {
    if (options.shift != 0) fail(kDataLoader, "shift is not for a data set with masks; use crop");
    if (options.alternate_flips || options.reflect || options.jitter != 0)
      fail(kDataLoader, "alternate_flips, reflect and jitter are not for a data set with masks");
    return check_crop(kDataLoader, options.crop);
  }
  if (height != 0 || width != 0 || min_scale != 1 || max_scale != 1 || color_jitter != 0)
    fail(kDataLoader, "crop is for a data set with masks, and this one has a label for each image; use augment");
  for (int64_t epoch = 0; options.reflect && epoch <= std::ssize(options.augment.growth); ++epoch) {
    const BatchSize size = batch_size_in(epoch, options.augment, ImageSource::of(dataset)->shape());
    if (options.shift >= std::min(size.height, size.width)) {
      fail(kDataLoader, "a shift of {} cannot be filled by reflecting images of {}x{}", options.shift, size.height,
           size.width);
    }
  }
}

}  // namespace

void check_loader_options(const Dataset& dataset, const LoaderOptions& options) {
  if (dataset.size() == 0) fail(kDataLoader, "the data set has no images");
  if (dataset.has_objects()) fail(kDataLoader, "the data set has objects, so it needs a SceneLoader");
  if (options.batch_size < 1) fail(kDataLoader, "batch_size is {}; it must be at least 1", options.batch_size);
  if (options.drop_last && options.batch_size > dataset.size()) {
    fail(kDataLoader, "drop_last leaves no batch: batch_size is {} and the data set has {} images", options.batch_size,
         dataset.size());
  }
  if (const int64_t bytes = options.resident_bytes.value_or(0); bytes < 0)
    fail(kDataLoader, "resident_bytes is {}; it must not be negative", bytes);
  if (const int64_t bytes = options.cache_bytes.value_or(0); bytes < 0)
    fail(kDataLoader, "cache_bytes is {}; it must not be negative", bytes);
  check_normalization(kDataLoader, options.normalization, dataset.channels());
  if (augments(options.augment)) check_augment(dataset, options.augment);
  check_moves(dataset, options);
}

void check_augment_ranges(const AugmentOptions& augment) {
  const auto require_share = [](const char* name, double value) {
    if (!(value > 0 && value <= 1)) fail(kDataLoader, "{} is {}; it must be above 0 and at most 1", name, value);
  };
  check_sides(kDataLoader, "augment's size", augment.height, augment.width);
  for (const double factor : augment.growth) require_share("an entry of growth", factor);
  require_share("min_area", augment.min_area);
  require_range(kDataLoader, "max_aspect", augment.max_aspect, 1, 100);
  if (!(augment.center_crop >= 0.01 && augment.center_crop <= 1))
    fail(kDataLoader, "center_crop is {}; it must be a share from 0.01 to 1", augment.center_crop);
  require_range(kDataLoader, "brightness", augment.brightness, 0, 10);
  require_range(kDataLoader, "contrast", augment.contrast, 0, 10);
  require_range(kDataLoader, "saturation", augment.saturation, 0, 10);
  if (!(augment.hue >= 0 && augment.hue <= 0.5)) fail(kDataLoader, "hue is {}; it must be 0 to 0.5", augment.hue);
  require_range(kDataLoader, "operations", augment.operations, 1, PhotoRecord::kMostPolicyEdits);
  require_range(kDataLoader, "magnitude", augment.magnitude, 0, kPolicyMagnitudes - 1);
  require_range(kDataLoader, "erase", augment.erase, 0, 1);
  require_range(kDataLoader, "mixup", augment.mixup, 0, 8);
  require_range(kDataLoader, "cutmix", augment.cutmix, 0, 8);
}

void check_crop(const char* loader, const CropOptions& crop) {
  constexpr double kMaxScale = 16;
  check_sides(loader, "the crop", crop.height, crop.width);
  if (!(crop.min_scale > 0 && crop.min_scale <= crop.max_scale && crop.max_scale <= kMaxScale)) {
    fail(loader, "the scale is {} to {}; it must be a range above 0 and up to {}", crop.min_scale, crop.max_scale,
         kMaxScale);
  }
  require_range(loader, "color_jitter", crop.color_jitter, 0, 1);
}

}  // namespace halftone::detail
