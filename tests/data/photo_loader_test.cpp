// Loading crops of image files through each decoder, and the stream that all loaders share.
#include <atomic>

#include "core/base/parallel.h"
#include "data/augment/draws.h"
#include "data/codecs/image_file.h"
#include "data/codecs/jpeg_file.h"
#include "data/loading/device_images.h"
#include "data/loading/image_batches.h"
#include "tests/data/sample_files.h"

namespace halftone::test {
namespace {

using samples::Bytes;
using samples::Jpeg;
using samples::JpegColor;

/// Waves that differ in every direction and channel, so that a crop in the wrong place or turned the wrong way shows.
Bytes waves(int height, int width, int channels) {
  Bytes values;
  for (int i = 0; i < height * width * channels; ++i) {
    const int row = i / (width * channels);
    const int column = i / channels % width;
    const double phase = 9.0 * row / height + (5.0 + 4 * (i % channels)) * column / width;
    values.push_back(static_cast<std::uint8_t>(128 + 110 * std::sin(phase + i % channels)));
  }
  return values;
}

Jpeg photo(int height, int width) {
  return {
      .height = height, .width = width, .color = JpegColor::Rgb, .values = waves(height, width, 3), .subsampled = true};
}

/// One file in each class, so that a label is its file's place.
struct PhotoFolder : samples::Scratch {
  PhotoFolder() {
    for (int orientation = 1; orientation <= 8; ++orientation) {
      Jpeg turned = orientation % 3 == 0 ? photo(203, 170) : photo(37, 52);
      turned.app1 = samples::exif(orientation, true);
      add(encode(turned));
    }
    add(encode(Jpeg{30, 41, JpegColor::Grey, waves(30, 41, 1)}));
    baseline = files.size();
    add(encode(photo(5, 3)));
    add(encode(Jpeg{30, 41, JpegColor::Rgb, waves(30, 41, 3), true}));
    add(encode(Jpeg{30, 41, JpegColor::Cmyk, waves(30, 41, 4)}));
    add(samples::without_last(encode(photo(40, 33)), 2));
    add(encode(samples::Png{90, 70, samples::PngColor::Rgb, 8, waves(90, 70, 3)}));
  }
  void add(const Bytes& bytes) { files.push_back(write(std::to_string(10 + files.size()) + "/a.jpg", bytes)); }
  Dataset open() const { return open_dataset(path(), {.image_size = 16}).train; }

  /// In levels, from the whole upright images.
  Tensor expected(const LoaderOptions& options, int64_t epoch) const {
    const detail::BatchSize size = batch_size_in(epoch, options.augment, detail::ImageShape{3, 16, 16});
    std::vector<Tensor> all;
    for (const std::string& name : files) {
      const detail::Image whole = detail::read_image(name, detail::Reading::Pixels);
      const detail::SampleRandom random{detail::augmentation_state(options.seed, epoch), std::ssize(all)};
      const detail::Image crop = resized(whole, draw_crop(whole.shape, size, options.augment, random));
      all.push_back(from_memory(crop.pixels.data(), DType::UInt8, {size.height, size.width, crop.shape.channels})
                        .expand({size.height, size.width, 3}));
    }
    return stack(all).permute({0, 3, 1, 2});
  }

  Names files;
  std::size_t baseline = 0;  ///< So many of the first files are what hardware decodes.
};

/// Stands in for nvJPEG. Like it, it leaves nothing usable of a batch with a file that it refuses.
class PickyDecoder final : public detail::DeviceJpegDecoder {
 public:
  PickyDecoder(std::string refused, std::set<std::string>& offered) : refused_(std::move(refused)), offered_(offered) {}

 private:
  bool try_decode(std::span<const detail::EncodedImage> images, std::uint8_t* pixels,
                  detail::GpuStream stream) override {
    const bool refuses = std::ranges::count(images, refused_, &detail::EncodedImage::path) > 0;
    for (const detail::EncodedImage& image : images) {
      offered_.insert(image.path);
      Bytes rgb(image.shape.bytes(), 0xAB);
      if (!refuses) copy_pixels(detail::JpegFile(image.path, image.bytes).decode(), 3, rgb.data());
      detail::copy_bytes(pixels + image.offset, rgb.data(), std::ssize(rgb), stream);
    }
    return !refuses;
  }

  std::string refused_;
  std::set<std::string>& offered_;
};

Tensor batch_through(const PhotoFolder& folder, const LoaderOptions& options, int64_t epoch,
                     std::unique_ptr<detail::DeviceJpegDecoder> decoder) {
  const Dataset set = folder.open();
  detail::ImageBatches batches(detail::ImageSource::of(set), options,
                               detail::normalized_levels({}, 3, default_device()), std::move(decoder));
  detail::Sampler sampler(set.size(), options);
  return batches.batch(sampler, epoch, 0, arange(set.size()))[0] * 255;
}

}  // namespace

TEST_CASE("A crop comes from the whole upright image, whichever decoder reads it", "[data][photos][device]") {
  const PhotoFolder folder;
  const AugmentOptions augment =
      GENERATE(AugmentOptions{.height = 12, .width = 20, .min_area = 0.08}, AugmentOptions{.center_crop = 0.875});
  const LoaderOptions options{.batch_size = 14, .seed = 3, .augment = augment};
  for (int64_t epoch = 0; epoch < (augment.min_area < 1 ? 4 : 1); ++epoch) {
    const Tensor expected = folder.expected(options, epoch);
    std::set<std::string> offered;
    const Tensor picked =
        batch_through(folder, options, epoch, std::make_unique<PickyDecoder>(folder.files[4], offered));
    require_close(picked, expected, {0, 1.001});
    REQUIRE(offered == std::set(folder.files.begin(), folder.files.begin() + folder.baseline));

    const Tensor on_host = batch_through(folder, options, epoch, nullptr);
    for (int64_t i = 0; i < expected.size(0); ++i) {
      CAPTURE(epoch, i);
      const Tensor apart = abs(on_host.select(0, i) - expected.select(0, i));
      // A reduced image's pixels straddle the crop's edges, and its chroma is coarser.
      const bool may_be_reduced = i == 2 || i == 5;
      REQUIRE((may_be_reduced ? mean(apart) : amax(apart)).item() <= 1.001);
    }
  }
}

TEST_CASE("Batches that are decoded ahead are those that were asked for, in any order", "[data][photos][device]") {
  const PhotoFolder folder;
  const LoaderOptions options{.batch_size = 2, .augment = {.height = 12, .width = 20, .min_area = 0.08}};
  const Tensor expected = folder.expected(options, 0);
  const Dataset set = folder.open();
  std::set<std::string> offered;
  detail::ImageBatches batches(detail::ImageSource::of(set), options,
                               detail::normalized_levels({}, 3, default_device()),
                               std::make_unique<PickyDecoder>(folder.files[4], offered));
  detail::Sampler sampler(set.size(), options);
  for (const int64_t index : {0, 1, 2, 3, 0, 1, 4, 5, 6, 1, 2, 2, 3}) {
    CAPTURE(index);
    const Tensor batch = batches.batch(sampler, 0, index, arange(2) + 2 * index)[0] * 255;
    require_close(batch, expected.slice(0, 2 * index, 2 * index + 2), {0, 1.001});
    // Only a batch that has been read by the next fetch is sent ahead.
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

// Catch2 2 cannot skip one test among others, so these are hidden, and ctest runs them alone.
TEST_CASE("nvJPEG decodes as libjpeg does, the same each time", "[.][nvjpeg][gpu]") {
  if (!detail::open_nvjpeg(detail::Chroma::Repeated)) {
    std::fprintf(stderr, "Skipped: the decoder is %s.\n", detail::describe_jpeg_decoder().c_str());
    std::_Exit(kSkippedStatus);
  }
  const PhotoFolder folder;
  const LoaderOptions options{.batch_size = 14, .augment = {.height = 24, .width = 32, .min_area = 0.3}};
  const Tensor decoded = batch_through(folder, options, 0, detail::open_nvjpeg(detail::Chroma::Interpolated));
  const Tensor errors = mean(abs(decoded - folder.expected(options, 0)), {1, 2, 3});
  CAPTURE(errors.to_vector());
  REQUIRE(amax(errors).item() < 2);
  require_equal(DataLoader(folder.open(), options).batch(0, 0).images * 255, decoded);
}

TEST_CASE("nvJPEG does not overwrite a batch that the GPU has yet to read", "[.][nvjpeg][gpu]") {
  const PhotoFolder folder;
  const LoaderOptions options{.batch_size = 14, .shuffle = true, .augment = {.min_area = 0.3}};
  const Tensor busy = randn({8192, 8192});
  const auto epochs = [&](bool lags) {
    DataLoader loader(folder.open(), options);
    std::vector<Tensor> batches;
    for (int64_t epoch = 0; epoch < 12; ++epoch) {
      batches.push_back(loader.batch(epoch, 0).images);
      if (lags) {
        busy.copy_(matmul(busy, busy) / 90);
      } else {
        synchronize();
      }
    }
    return stack(batches);
  };
  require_equal(epochs(true), epochs(false));
}

TEST_CASE("libjpeg gives a window the pixels that the whole image has there", "[data][photos]") {
  Jpeg jpeg = photo(75, 90);
  for (std::size_t i = 0; i < jpeg.values.size(); ++i) jpeg.values[i] += static_cast<std::uint8_t>(i * i % 17);
  jpeg.progressive = GENERATE(false, true);
  const Bytes bytes = encode(jpeg);
  const std::string name = "photo";
  const int reduction = GENERATE(1, 2, 8);
  const auto decoded = [&](const detail::PixelWindow& window) {
    Bytes pixels(3 * window.height * window.width);
    detail::JpegFile(name, bytes).decode(window, reduction, pixels.data());
    return from_memory(pixels.data(), DType::UInt8, {window.height, window.width, 3});
  };
  const int64_t height = detail::ceil_div(75, reduction);
  const int64_t width = detail::ceil_div(90, reduction);
  const Tensor whole = decoded({0, 0, height, width});
  for (int64_t i = 0; i < 40; ++i) {
    const int64_t top = i * 16 % height;
    const int64_t left = i * 8 % width;
    const int64_t bottom = std::min(top + 1 + i * 5 % 32, height);
    const int64_t right = std::min(left + 1 + i * 3 % 32, width);
    require_equal(decoded({top, left, bottom - top, right - left}), whole.slice(0, top, bottom).slice(1, left, right));
  }
}

TEST_CASE("A JPEG may lack its end marker, but none of its data", "[data][photos]") {
  const samples::Scratch folder;
  Jpeg jpeg = photo(24, 20);
  jpeg.progressive = GENERATE(false, true);
  const Bytes bytes = encode(jpeg);
  const auto read = [&](std::size_t lost) {
    return detail::read_image(folder.write("a.jpg", samples::without_last(bytes, lost)), detail::Reading::Pixels)
        .pixels;
  };
  REQUIRE(read(2) == read(0));
  REQUIRE(read(1) == read(0));
  for (std::size_t lost = 3; lost + 2 < bytes.size(); ++lost) {
    CAPTURE(lost);
    throws_with([&] { read(lost); }, {"a.jpg", "cut short"});
  }
}

TEST_CASE("Augmented batches are the same at any number of threads, and in any order", "[data][photos][device]") {
  const PhotoFolder folder;
  const LoaderOptions options{
      .batch_size = 4,
      .shuffle = true,
      .flip = true,
      .augment = {.min_area = 0.1, .hue = 0.2, .policy = AugmentPolicy::Rand, .erase = 0.5, .mixup = 1, .cutmix = 1}};
  std::vector<Batch> in_order;
  {
    const detail::ScopedValue one(detail::thread_limit(), 1);
    DataLoader loader(folder.open(), options);
    for (int64_t step = 0; step < 12; ++step) in_order.push_back(loader.batch(step / 4, step % 4));
  }
  const detail::ScopedValue several(detail::thread_limit(), 5);
  DataLoader loader(folder.open(), options);
  for (const int64_t step : {7, 8, 9, 2, 3, 4, 4, 11, 0}) {
    const Batch batch = loader.batch(step / 4, step % 4);
    require_equal(batch.images, in_order[step].images);
    require_equal(batch.labels, in_order[step].labels);
  }
}

TEST_CASE("A file that is cut short is named in every epoch, and spoils no other batch", "[data][photos][device]") {
  const PhotoFolder folder;
  const LoaderOptions options{.batch_size = 7, .augment = {.min_area = 0.08}};
  const Tensor intact = DataLoader(folder.open(), options).batch(5, 1).images;
  DataLoader loader(folder.open(), options);
  folder.write("13/a.jpg", samples::without_last(encode(photo(200, 60)), 30));
  for (int64_t epoch = 0; epoch < 6; ++epoch)
    throws_with([&] { loader.batch(epoch, 0); }, {"13/a.jpg", "cut short", "--skip-unreadable"});
  require_equal(loader.batch(5, 1).images, intact);
}

TEST_CASE("F8: a source that varies is read in every epoch", "[data][loader][device]") {
  const bool has_masks = GENERATE(false, true);
  std::array<std::atomic<int>, 6> reads{};
  DatasetSource source{.size = 6, .channels = 1, .height = 2, .width = 2, .classes = 9, .varies = true};
  source.read_image = [&](int64_t index, std::span<std::uint8_t> bytes) {
    std::ranges::fill(bytes, ++reads.at(index));
  };
  if (has_masks) {
    source.read_mask = [&](int64_t index, std::span<std::uint8_t> bytes) { std::ranges::fill(bytes, reads.at(index)); };
  } else {
    source.labels = {0, 1, 2, 3, 4, 5};
  }
  DataLoader loader(Dataset(source).subset({5, 1, 2, 3}), {.batch_size = 2});
  for (int epoch = 1; epoch <= 3; ++epoch) {
    for (const auto [images, labels] : loader) {
      require_values(images * 255, std::vector<double>(8, epoch), 1e-6);
      if (has_masks) require_values(labels, std::vector<double>(8, epoch));
    }
  }
}

}  // namespace halftone::test
