#include "data/loading/photo_reader.h"

#include "data/augment/draws.h"
#include "data/codecs/image_file.h"
#include "data/codecs/jpeg_file.h"
#include "data/files/files.h"
#include "data/sources/tensor_source.h"

namespace halftone::detail {
namespace {

// These two bound a batch's memory, however large the photographs are.
/// The GPU decodes whole images, so a larger one is left to libjpeg, which can reduce it.
constexpr int64_t kMostDevicePixels = 1 << 21;
/// A crop with more pixels for each of the result's is scaled on the host.
constexpr int64_t kMostUploadedPerPixel = 4;

/// libjpeg does not interpolate the colour of a narrower image, and nvJPEG would.
constexpr int64_t kLeastDeviceWidth = 5;

/// libjpeg reduces an image with a cruder filter than ours. That does not show while ours still halves the result.
constexpr double kLeastStepAfterReducing = 2;

/// One sample's crop, on its way from an image as it is stored to the batch's block.
class CropLoader {
 public:
  CropLoader(const SampleSlot& slot, const BatchSize& size, const AugmentOptions& options, const SampleRandom& random)
      : slot_(slot), size_(size), options_(options), random_(random) {}

  PhotoView from_image(const Image& image) {
    choose_crop(image.shape, {});
    if (!is_bicubic()) return from_pixels(image);
    return scaled_already(resize_and_crop(image, size_.height, size_.width, options_.center_crop, true));
  }

  PhotoView from_file(const std::string& path, bool has_device_decoder) {
    std::vector<std::uint8_t> bytes;
    std::optional<JpegFile> jpeg;
    Image image;
    with_skip_hint([&] {
      bytes = read_bytes(path, kMostImageFileBytes);
      if (JpegFile::starts_like_one(bytes) && !is_bicubic()) {
        jpeg.emplace(path, bytes);
      } else {
        image = read_image(path, Reading::Pixels);
      }
    });
    const ImageShape stored = jpeg ? jpeg->shape() : image.shape;
    if (stored.channels > size_.channels)
      fail(path, "has changed to {} since the set was opened as grey", stored.text());
    if (!jpeg) return from_image(image);

    choose_crop(stored, jpeg->orientation());
    const bool has_device_size = stored.pixels() <= kMostDevicePixels && stored.width >= kLeastDeviceWidth;
    if (has_device_decoder && size_.channels == 3 && has_device_size && jpeg->is_baseline()) {
      const int64_t start =
          slot_.decode_on_device({path, std::move(bytes), {3, stored.height, stored.width}, jpeg->sampling()});
      view_.is_on_device = 1;
      return finish(start + 3 * (crop_.rows.first * stored.width + crop_.columns.first), 3, stored.width);
    }
    return with_skip_hint([&] { return from_jpeg(*jpeg); });
  }

 private:
  bool is_bicubic() const { return options_.bicubic && options_.min_area == 1; }

  /// Draws it in the upright image, and turns it to fit the stored one.
  void choose_crop(const ImageShape& stored, const Orientation& orientation) {
    auto [rows, columns] = draw_crop(orientation.upright(stored), size_, options_, random_);
    if (orientation.transpose) std::swap(rows, columns);
    crop_ = {(orientation.mirror_y ? rows.mirrored(stored.height) : rows).tight(),
             (orientation.mirror_x ? columns.mirrored(stored.width) : columns).tight()};
    view_ = {.mirror_x = orientation.mirror_x, .mirror_y = orientation.mirror_y, .transpose = orientation.transpose};
  }

  bool is_small_enough() const {
    return crop_.rows.inputs() * crop_.columns.inputs() <= kMostUploadedPerPixel * size_.pixels();
  }

  PhotoView from_jpeg(JpegFile& jpeg) {
    int reduction = 1;
    while (reduction < 8 && std::min(crop_.rows.step, crop_.columns.step) >= 2 * reduction * kLeastStepAfterReducing)
      reduction *= 2;
    const ResizedCrop reduced{crop_.rows.reduced(reduction), crop_.columns.reduced(reduction)};
    const ImageShape shape{jpeg.shape().channels, reduced.rows.inputs(), reduced.columns.inputs()};
    const PixelWindow window{reduced.rows.first, reduced.columns.first, shape.height, shape.width};
    crop_ = {reduced.rows.from_first(), reduced.columns.from_first()};
    if (is_small_enough()) {
      const SampleSlot::Payload payload = slot_.claim(shape.bytes());
      jpeg.decode(window, reduction, payload.bytes.data());
      return finish(payload.offset, shape.channels, shape.width);
    }
    Image part{shape, std::vector<std::uint8_t>(shape.bytes())};
    jpeg.decode(window, reduction, part.pixels.data());
    return from_pixels(part);
  }

  PhotoView from_pixels(const Image& image) {
    return is_small_enough() ? uploaded(image) : scaled_already(resized(image, crop_));
  }

  PhotoView scaled_already(const Image& small) {
    crop_ = {ResizeAxis::of_crop(0, small.shape.height, small.shape.height),
             ResizeAxis::of_crop(0, small.shape.width, small.shape.width)};
    return uploaded(small);
  }

  PhotoView uploaded(const Image& image) {
    const int64_t channels = image.shape.channels;
    const int64_t row_bytes = crop_.columns.inputs() * channels;
    const SampleSlot::Payload payload = slot_.claim(crop_.rows.inputs() * row_bytes);
    std::uint8_t* target = payload.bytes.data();
    for (int64_t y = crop_.rows.first; y < crop_.rows.end; ++y)
      target = std::copy_n(&image.pixels[(y * image.shape.width + crop_.columns.first) * channels], row_bytes, target);
    return finish(payload.offset, channels, crop_.columns.inputs());
  }

  /// The crop's first pixel is at `offset`, in an image of this width.
  PhotoView finish(int64_t offset, int64_t channels, int64_t width) {
    const auto view_of_axis = [](const ResizeAxis& axis) {
      return AxisView{static_cast<float>(axis.from_first().offset * axis.step), static_cast<float>(axis.step),
                      static_cast<int>(axis.inputs())};
    };
    view_.offset = offset;
    view_.pitch = width * channels;
    view_.channels = static_cast<int>(channels);
    view_.rows = view_of_axis(crop_.rows);
    view_.columns = view_of_axis(crop_.columns);
    return view_;
  }

  const SampleSlot& slot_;
  BatchSize size_;
  const AugmentOptions& options_;
  SampleRandom random_;
  ResizedCrop crop_;
  PhotoView view_;
};

/// A sample is read once for both, since a user's reader may augment them together.
Image image_and_targets(const TensorSource& source, int64_t sample, std::span<std::uint8_t> targets) {
  std::vector<std::uint8_t> frame(source.layout().bytes());
  source.read_frame(sample, frame.data());
  Image image{source.shape(), std::vector<std::uint8_t>(source.shape().bytes())};
  source.interleave(frame.data(), image.pixels.data());
  std::copy(frame.begin() + image.shape.bytes(), frame.end(), targets.begin());
  return image;
}

}  // namespace

SampleReader photo_reader(const std::shared_ptr<const ImageSource>& source, const LoaderOptions& options,
                          bool has_device_decoder) {
  const auto* with_targets = source->labels().empty() ? dynamic_cast<const TensorSource*>(source.get()) : nullptr;
  const int64_t target_bytes = with_targets != nullptr ? with_targets->layout().bytes() - source->shape().bytes() : 0;
  constexpr int64_t kAlignment = alignof(PhotoRecord);
  const auto read = [source, with_targets, has_device_decoder, augment = options.augment,
                     seed = options.seed](const SampleSlot& slot) {
    const int64_t sample = slot.sample();
    const SampleRandom random{augmentation_state(seed, slot.epoch()), sample};
    const BatchSize size = batch_size_in(slot.epoch(), augment, source->shape());
    CropLoader crop(slot, size, augment, random);
    PhotoRecord record;
    const std::span<std::uint8_t> targets = slot.record().subspan(sizeof(record));
    if (const SampleOrigin& origin = source->origin(); origin.file) {
      record.view = crop.from_file(origin.file(sample), has_device_decoder);
      if (origin.targets) origin.targets(sample, targets);
    } else if (with_targets != nullptr) {
      record.view = crop.from_image(image_and_targets(*with_targets, sample, targets));
    } else {
      Image image{source->shape(), std::vector<std::uint8_t>(source->shape().bytes())};
      source->read(sample, image.pixels.data());
      record.view = crop.from_image(image);
    }
    draw_edits(size, augment, random, record);
    slot.store(record);
  };
  return {ceil_div<int64_t>(sizeof(PhotoRecord) + target_bytes, kAlignment) * kAlignment, read};
}

}  // namespace halftone::detail
