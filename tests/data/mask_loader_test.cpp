#include "tests/support/compare.h"

namespace halftone::test {
namespace {

constexpr int kFrameHeight = 6;
constexpr int kFrameWidth = 10;

int frame_byte_at(int sample, int channel, int y, int x) {
  return (sample * 37 + channel * 50 + y * y * 13 + x * 29) % 251;
}

/// A pixel's label is its position, so a mask shows where its pixels came from.
Dataset make_masked_set(int count, int channels = 3) {
  std::vector<std::uint8_t> bytes;
  for (int i = 0; i < count * channels * kFrameHeight * kFrameWidth; ++i) {
    const int plane = i / (kFrameHeight * kFrameWidth);
    bytes.push_back(frame_byte_at(plane / channels, plane % channels, i / kFrameWidth % kFrameHeight, i % kFrameWidth));
  }
  return {from_memory(bytes.data(), DType::UInt8, {count, channels, kFrameHeight, kFrameWidth}),
          arange(kFrameHeight * kFrameWidth).reshape({1, kFrameHeight, kFrameWidth}).expand({count, -1, -1}),
          kFrameHeight * kFrameWidth};
}

/// Of the first image, at a point where pixel centres are whole numbers.
double bilinear(int channel, double y, double x) {
  double value = 0;
  for (int row = 0; row < kFrameHeight; ++row) {
    for (int column = 0; column < kFrameWidth; ++column) {
      value += std::max(1 - std::abs(std::clamp<double>(y, 0, kFrameHeight - 1) - row), 0.0) *
               std::max(1 - std::abs(std::clamp<double>(x, 0, kFrameWidth - 1) - column), 0.0) *
               frame_byte_at(0, channel, row, column);
    }
  }
  return value;
}

const LoaderOptions kAugmenting{
    .batch_size = 3,
    .shuffle = true,
    .flip = true,
    .seed = 5,
    .crop = {.height = 8, .width = 7, .min_scale = 0.5, .max_scale = 2, .color_jitter = 0.4}};

}  // namespace

TEST_CASE("images are scaled bilinearly and masks by the nearest pixel, and padding is ignored", "[data][device]") {
  constexpr int kSide = 25;
  const double scale = GENERATE(0.5, 1.0, 1.5, 2.3);
  const int channels = GENERATE(1, 3);
  DataLoader loader(make_masked_set(1, channels),
                    {.normalization = {std::vector(channels, 0.5), std::vector(channels, 0.25)},
                     .crop = {kSide, kSide, scale, scale}});
  const auto [images, labels] = loader.batch(0, 0);
  CHECK(labels.dtype() == DType::UInt8);
  CHECK(images.permute({0, 2, 3, 1}).is_contiguous());

  const double height = std::round(kFrameHeight * scale);
  const double width = std::round(kFrameWidth * scale);
  std::vector<double> pixels(channels * kSide * kSide, 0);
  std::vector<double> mask(kSide * kSide, 255);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      const double row = (y + 0.5) * kFrameHeight / height;
      const double column = (x + 0.5) * kFrameWidth / width;
      mask[y * kSide + x] = std::floor(row) * kFrameWidth + std::floor(column);
      for (int c = 0; c < channels; ++c)
        pixels[(c * kSide + y) * kSide + x] = (bilinear(c, row - 0.5, column - 0.5) / 255 - 0.5) / 0.25;
    }
  }
  require_values(labels, mask);
  require_values(images, pixels, {0, 0.75 / 255 / 0.25});
}

TEST_CASE("crops and flips keep image and mask together, and reach every position", "[data][device]") {
  constexpr int kCount = 400;
  DataLoader loader(make_masked_set(kCount), {.batch_size = kCount, .flip = true, .crop = {4, 7}});
  const auto [images, labels] = loader.batch(0, 0);
  const std::vector<int> origins = labels.to_vector<int>();
  std::vector<double> expected;
  std::set<std::pair<int, int>> first_two;
  for (int i = 0; i < std::ssize(origins); ++i) {
    for (int c = 0; c < 3; ++c)
      expected.push_back(frame_byte_at(i / 28, c, origins[i] / kFrameWidth, origins[i] % kFrameWidth) / 255.0);
    if (i % 28 == 0) first_two.emplace(origins[i], origins[i + 1]);
  }
  require_values(images.permute({0, 2, 3, 1}), expected, 1e-6);
  CHECK(first_two.size() == (kFrameHeight - 4 + 1) * (kFrameWidth - 7 + 1) * 2);
}

TEST_CASE("scale and colour factors fill their ranges", "[data][device]") {
  constexpr int kCount = 500;
  const Tensor colour = tensor({140, 128, 100}).to(DType::UInt8).reshape({1, 3, 1, 1});
  const Dataset set(colour.expand({kCount, 3, 1, 20}), ones({kCount, 1, 20}, {.dtype = DType::Int64}), 2);
  const auto [images, labels] = DataLoader(set, {.batch_size = kCount, .crop = {1, 50, 0.5, 2, 0.25}}).batch(0, 0);
  const Moments widths = moments_of(sum(labels == 1, {1, 2}).to(DType::Float32));
  CHECK(widths.lowest == 10);
  CHECK(widths.highest == 40);
  CHECK(widths.mean == Approx(25).margin(1.2));

  // Green is at the centre of the contrast and at the luma, so mostly brightness moves it. All three factors multiply
  // the distance between red and blue.
  const Tensor corner = images.select(3, 0).select(2, 0) * 255;
  const Moments green = moments_of(corner.select(1, 1));
  CHECK(green.mean == Approx(128).margin(3));
  CHECK(green.deviation == Approx(128 * 0.25 / std::sqrt(3)).epsilon(0.1));
  const Moments spread = moments_of(corner.select(1, 0) - corner.select(1, 2));
  CHECK(spread.mean == Approx(40).margin(1.5));
  CHECK(spread.deviation == Approx(40 * std::sqrt(std::pow(1 + 0.25 * 0.25 / 3, 3) - 1)).epsilon(0.1));
}

TEST_CASE("streamed frames are the resident ones, on any device and in any order of asking", "[data][device]") {
  const Dataset set = make_masked_set(11);
  LoaderOptions options = kAugmenting;
  options.resident_bytes = GENERATE(0, 1 << 20);
  options.cache_bytes = GENERATE(0, 1000);
  DataLoader loader(set, options);
  options = kAugmenting;
  options.device = Device::CPU;
  DataLoader reference(set, options);

  const std::vector<int> positions{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 2, 2, 3, 41, 7, 8, 0};
  // All are queued before any is read, so that a buffer which is reused too early shows.
  std::vector<Batch> batches;
  for (const int position : positions) batches.push_back(loader.batch(position / 4, position % 4));
  for (std::size_t i = 0; i < positions.size(); ++i) {
    const Batch expected = reference.batch(positions[i] / 4, positions[i] % 4);
    require_equal(batches[i].images, expected.images);
    require_equal(batches[i].labels, expected.labels);
  }
}

TEST_CASE("uploads wait for a busy device", "[data][device]") {
  constexpr int kCount = 24;
  const Tensor numbers = arange(kCount).to(DType::UInt8).reshape({kCount, 1, 1});
  const Dataset set(numbers.unsqueeze(1).expand({kCount, 3, 256, 256}), numbers.expand({kCount, 256, 256}), kCount);
  DataLoader loader(set, {.resident_bytes = 0});
  const std::int64_t side = default_device() == Device::CUDA ? 4096 : 8;
  const Tensor ballast = rand({side, side});
  std::vector<Tensor> masks;
  for (const Batch& batch : loader) {
    masks.push_back(batch.labels);
    sum(matmul(ballast, ballast));
  }
  CHECK(sum(cat(masks) != numbers).item<std::int64_t>() == 0);
}

TEST_CASE("a frame's augmentation depends only on the seed, the epoch and the sample", "[data][device]") {
  const Dataset set = make_masked_set(6);
  const auto images_of = [&](std::int64_t batch_size, bool shuffle, std::uint64_t seed, int epoch) {
    LoaderOptions options = kAugmenting;
    options.batch_size = batch_size;
    options.shuffle = shuffle;
    options.seed = seed;
    DataLoader loader(set, options);
    std::set<std::vector<float>> found;
    for (int index = 0; index < loader.size(); ++index) {
      const Tensor images = loader.batch(epoch, index).images;
      for (int i = 0; i < images.size(0); ++i) found.insert(images.select(0, i).to_vector());
    }
    return found;
  };
  const auto first = images_of(6, false, 1, 3);
  CHECK(first.size() == 6);
  CHECK((first == images_of(4, true, 1, 3)));
  CHECK((first != images_of(6, false, 2, 3)));
  CHECK((first != images_of(6, false, 1, 4)));
}

TEST_CASE("bad masks and crop options are refused with their values", "[data][device]") {
  const Dataset set = make_masked_set(2);
  const Tensor images = ones({2, 3, 4, 5}, {.dtype = DType::UInt8});
  const TensorOptions integers{.dtype = DType::Int64};
  throws_with([&] { Dataset(images, ones({2, 5, 4}, integers), 3); }, {"4x5", "5x4"});
  throws_with([&] { Dataset(images, full({2, 4, 5}, 3, integers), 3); }, {"mask 0", "label 3"});
  throws_with([&] { Dataset(images, ones({2, 4, 5}, integers), 256); }, {"256", "at most 255"});
  throws_with([&] { DataLoader({images, ones({2}, integers), 3}, {.crop = {2, 2}}); }, {"with masks"});
  throws_with([&] { DataLoader(set, {.shift = 1}); }, {"shift"});
  throws_with([&] { DataLoader(set, {.crop = {.height = 4}}); }, {"4x0"});
  throws_with([&] { DataLoader(set, {.crop = {.min_scale = 2}}); }, {"2 to 1"});
  throws_with([&] { DataLoader(set, {.crop = {.color_jitter = 1.5}}); }, {"1.5"});
  throws_with([&] { DataLoader(set, {.cache_bytes = -1}); }, {"cache_bytes"});
  DataLoader loader(set, {});
  throws_with([&] { capture([&] { return loader.batch(0, 0).images; })(); }, {"captured step"});
}

}  // namespace halftone::test
