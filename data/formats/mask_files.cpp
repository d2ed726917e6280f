#include "data/formats/mask_files.h"

#include <filesystem>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "data/codecs/image_file.h"
#include "data/sources/frame_source.h"

namespace halftone::detail {
namespace {

Dataset open_split(const std::vector<MaskedFile>& files, const std::vector<std::string>& class_names) {
  std::vector<ImageShape> shapes(files.size());
  parallel_for(std::ssize(files), 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) shapes[i] = with_skip_hint([&] { return checked_shape(files[i]); });
  });
  const auto read_pixels = [files, shapes](std::int64_t index, std::span<std::uint8_t> pixels) {
    const Image image = read_sample_image(files[index].image, Reading::Pixels);
    require_unchanged(files[index].image, image.shape, shapes[index]);
    copy_pixels(image, shapes[index].channels, pixels.data());
  };
  const auto read_mask = [files, shapes](std::int64_t index, std::span<std::uint8_t> labels) {
    const Image mask = with_skip_hint([&] { return read_classes(files[index]); });
    require_unchanged(files[index].mask, mask.shape, shapes[index]);
    copy_pixels(mask, 1, labels.data());
  };
  const auto source = std::make_shared<FrameSource>(std::move(shapes), class_names, read_pixels, read_mask);
  std::vector<std::string> names;
  for (const MaskedFile& file : files) names.push_back(std::filesystem::path(file.image).filename());
  source->set_origin({[all = std::move(names)](std::int64_t index) { return all[index]; }});
  return ImageSource::to_dataset(source);
}

}  // namespace

LabelCode LabelCode::plain(std::int64_t classes) {
  LabelCode code;
  for (int value = 0; value < kIgnoredLabel; ++value) code.meaning[value] = value < classes ? value : kInvalid;
  code.meaning[kIgnoredLabel] = kIgnoredLabel;
  code.valid = fmt::format("the classes are 0 to {}, and {} is ignored", classes - 1, kIgnoredLabel);
  return code;
}

ImageShape checked_shape(const MaskedFile& file) {
  std::error_code error;
  if (!std::filesystem::exists(file.mask, error)) fail(file.image, "has no mask: {} is missing", file.mask);
  const ImageShape image = read_image(file.image, Reading::Header).shape;
  const ImageShape mask = read_labels(file.mask, Reading::Header).shape;
  if (mask.height != image.height || mask.width != image.width) {
    fail(file.mask, "is {} wide and {} high, but its image {} is {} wide and {} high", mask.width, mask.height,
         file.image, image.width, image.height);
  }
  // Only the pixels tell a colour picture from labels that are repeated in three channels.
  if (mask.channels == 3 && !(file.code && file.code->colors)) read_numbers(file.mask);
  return {3, image.height, image.width};
}

Image read_values(const MaskedFile& file) {
  if (file.code && file.code->colors) return file.code->colors->read_labels_of(file.mask);
  return read_labels(file.mask, Reading::Pixels);
}

Image read_classes(const MaskedFile& file) {
  Image mask = read_values(file);
  const LabelCode& code = *file.code;
  for (std::uint8_t& value : mask.pixels) {
    const int meaning = code.meaning[value];
    if (meaning == LabelCode::kInvalid) {
      const std::int64_t pixel = &value - mask.pixels.data();
      fail(file.mask, "has label {} at row {}, column {}, but {}", int{value}, pixel / mask.shape.width,
           pixel % mask.shape.width, code.valid);
    }
    value = static_cast<std::uint8_t>(meaning);
  }
  return mask;
}

LabelCounts count_labels(const Image& mask) {
  LabelCounts counts{};
  for (const std::uint8_t value : mask.pixels) ++counts[value];
  return counts;
}

DataSplits open_masks(MaskListing listing) {
  DataSplits data{
      listing.format, open_split(listing.splits.front().files, listing.class_names), {}, std::move(listing.warnings)};
  if (listing.splits.size() > 1) {
    data.test = open_split(listing.splits.back().files, listing.class_names);
    data.test_name = listing.splits.back().name;
  }
  if (listing.splits.size() > 2) data.val = open_split(listing.splits[1].files, listing.class_names);
  return data;
}

}  // namespace halftone::detail
