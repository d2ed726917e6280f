#include "tests/support/compare.h"

namespace halftone::test {
namespace {

constexpr int kHeight = 5;
constexpr int kWidth = 7;

using Order = std::vector<std::int64_t>;
using Pixels = std::vector<float>;

/// Distinct within one channel of an image, so that no two augmentations look alike.
std::uint8_t byte_at(int sample, int channel, int y, int x) {
  return static_cast<std::uint8_t>(sample * 11 + channel * 50 + (y * kWidth + x) * 7);
}

/// Each image's label is its index.
Dataset make_set(int count, int channels) {
  std::vector<std::uint8_t> bytes;
  for (int sample = 0; sample < count; ++sample) {
    for (int i = 0; i < channels * kHeight * kWidth; ++i) {
      bytes.push_back(byte_at(sample, i / (kHeight * kWidth), i / kWidth % kHeight, i % kWidth));
    }
  }
  return {from_memory(bytes.data(), DType::UInt8, {count, channels, kHeight, kWidth}), arange(count), count};
}

/// The textbook way, in C, H, W order: normalise, mirror, pad with zeros, then crop at (top, left).
Pixels reference(int sample, const Normalization& normalization, bool mirror, int pad, int top, int left) {
  Pixels image;
  for (int c = 0; c < std::ssize(normalization.mean); ++c) {
    std::vector<Pixels> padded(kHeight + 2 * pad, Pixels(kWidth + 2 * pad));
    for (int y = 0; y < kHeight; ++y) {
      for (int x = 0; x < kWidth; ++x) {
        const double scaled = byte_at(sample, c, y, mirror ? kWidth - 1 - x : x) / 255.0;
        padded[y + pad][x + pad] = static_cast<float>((scaled - normalization.mean[c]) / normalization.std[c]);
      }
    }
    for (int y = top; y < top + kHeight; ++y) {
      image.insert(image.end(), padded[y].begin() + left, padded[y].begin() + left + kWidth);
    }
  }
  return image;
}

bool nearly_equal(const Pixels& a, const Pixels& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](float x, float y) { return std::abs(x - y) < 1e-6F; });
}

struct Epoch {
  Order order;
  Order batch_sizes;
  std::map<std::int64_t, Pixels> images;  ///< By sample.

  void add(const Batch& batch) {
    const Pixels values = batch.images.to_vector();
    const std::int64_t length = batch.images.numel() / batch.images.size(0);
    auto next = values.begin();
    for (const std::int64_t sample : batch.labels.to_vector<std::int64_t>()) {
      order.push_back(sample);
      images[sample].assign(next, next + length);
      next += length;
    }
    batch_sizes.push_back(batch.images.size(0));
  }
};

Epoch next_epoch(DataLoader& loader) {
  Epoch epoch;
  for (const Batch& batch : loader) epoch.add(batch);
  return epoch;
}

Epoch first_epoch(const Dataset& dataset, const LoaderOptions& options) {
  DataLoader loader(dataset, options);
  return next_epoch(loader);
}

/// Image i holds 12 i, 12 i + 1, and so on.
DatasetSource counting_source() {
  return {.size = 5,
          .channels = 3,
          .height = 2,
          .width = 2,
          .classes = 9,
          .read_image = [](std::int64_t index, std::span<std::uint8_t> pixels) {
            std::iota(pixels.begin(), pixels.end(), 12 * index);
          }};
}

}  // namespace

TEST_CASE("a plain epoch gives every image in order, normalised", "[data][device]") {
  const int channels = GENERATE(1, 3, 19);
  const bool normalise = GENERATE(false, true);
  Normalization normalization;
  for (int c = 0; c < channels; ++c) {
    normalization.mean.push_back(normalise ? 0.4 + 0.01 * c : 0);
    normalization.std.push_back(normalise ? 0.2 + 0.03 * c : 1);
  }
  DataLoader loader(make_set(7, channels),
                    {.batch_size = 3, .normalization = normalise ? normalization : Normalization{}});
  const Epoch epoch = next_epoch(loader);
  CHECK(epoch.order == Order{0, 1, 2, 3, 4, 5, 6});
  CHECK(epoch.batch_sizes == Order{3, 3, 1});
  for (int sample = 0; sample < 7; ++sample) {
    CHECK(nearly_equal(epoch.images.at(sample), reference(sample, normalization, false, 0, 0, 0)));
  }

  const Batch batch = loader.batch(0, 1);
  CHECK(batch.images.shape() == Shape{3, channels, kHeight, kWidth});
  CHECK(batch.images.permute({0, 2, 3, 1}).is_contiguous());
  CHECK(batch.images.dtype() == DType::Float32);
  CHECK(batch.labels.dtype() == DType::Int64);
  CHECK(batch.images.device() == default_device());
}

TEST_CASE("drop_last drops only a short batch", "[data][device]") {
  CHECK(first_epoch(make_set(7, 1), {.batch_size = 3, .drop_last = true}).batch_sizes == Order{3, 3});
  CHECK(first_epoch(make_set(6, 1), {.batch_size = 3, .drop_last = true}).batch_sizes == Order{3, 3});
  CHECK(first_epoch(make_set(2, 1), {.batch_size = 3}).batch_sizes == Order{2});
}

TEST_CASE("augmented images are crops of the padded image, all equally likely", "[data][device]") {
  const bool flip = GENERATE(false, true);
  const int shift = GENERATE(0, 1);
  constexpr int kSamples = 900;
  const Normalization normalization{{0.5, 0.3}, {0.25, 0.5}};
  const Epoch epoch =
      first_epoch(make_set(kSamples, 2),
                  {.batch_size = 128, .shuffle = true, .normalization = normalization, .flip = flip, .shift = shift});

  const int side = 2 * shift + 1;
  const int choices = (flip ? 2 : 1) * side * side;
  std::vector<int> counts(choices);
  for (int sample = 0; sample < kSamples; ++sample) {
    for (int choice = 0; choice < choices; ++choice) {
      const Pixels expected =
          reference(sample, normalization, choice >= side * side, shift, choice / side % side, choice % side);
      counts[choice] += nearly_equal(epoch.images.at(sample), expected) ? 1 : 0;
    }
  }
  CHECK(std::accumulate(counts.begin(), counts.end(), 0) == kSamples);
  const double share = static_cast<double>(kSamples) / choices;
  for (const int count : counts) CHECK(count == Approx(share).margin(4 * std::sqrt(share)));
}

TEST_CASE("order and augmentation depend only on the seed, the epoch and the sample", "[data][device]") {
  const Dataset dataset = make_set(64, 3);
  const LoaderOptions options{.batch_size = 10, .shuffle = true, .flip = true, .shift = 9, .seed = 5};
  DataLoader loader(dataset, options);
  const Epoch first = next_epoch(loader);
  const Epoch second = next_epoch(loader);
  CHECK(first.order.size() == 64);
  CHECK(first.images.size() == 64);
  CHECK(first.order != second.order);
  CHECK((first.images != second.images));

  LoaderOptions changed = options;
  SECTION("resuming in the middle of an epoch") {
    Epoch resumed;
    resumed.add(DataLoader(dataset, options).batch(1, 4));
    CHECK(resumed.order == Order(second.order.begin() + 40, second.order.begin() + 50));
    for (const std::int64_t sample : resumed.order) CHECK(resumed.images.at(sample) == second.images.at(sample));
  }
  SECTION("another batch size, device or residence") {
    const int change = GENERATE(0, 1, 2);
    if (change == 0) changed.batch_size = 7;
    if (change == 1) changed.device = Device::CPU;
    if (change == 2) changed.resident_bytes = 0;
    const Epoch again = first_epoch(dataset, changed);
    CHECK(again.order == first.order);
    CHECK((again.images == first.images));
  }
  SECTION("no shuffling") {
    changed.shuffle = false;
    CHECK((first_epoch(dataset, changed).images == first.images));
  }
  SECTION("another seed") {
    changed.seed = 6;
    const Epoch other = first_epoch(dataset, changed);
    CHECK(other.order != first.order);
    CHECK((other.images != first.images));
  }
}

TEST_CASE("shuffling reaches every order equally often", "[data][device]") {
  DataLoader loader(make_set(3, 1), {.batch_size = 3, .shuffle = true});
  std::map<Order, int> counts;
  for (int epoch = 0; epoch < 600; ++epoch) ++counts[loader.batch(epoch, 0).labels.to_vector<std::int64_t>()];
  CHECK(counts.size() == 6);
  for (const auto& entry : counts) CHECK(entry.second == Approx(100).margin(40));
}

TEST_CASE("a batch keeps its values while later ones are made", "[data][device]") {
  DataLoader loader(make_set(8, 1), {.batch_size = 4, .shuffle = true});
  const Batch kept = loader.batch(0, 0);
  loader.batch(1, 0);
  loader.batch(1, 1);
  CHECK(kept.images.to_vector() == loader.batch(0, 0).images.to_vector());
}

TEST_CASE("normalization is measured for each channel", "[data][device]") {
  const std::vector<std::uint8_t> bytes{0, 255, 51, 51, 255, 255, 51, 51};
  const Normalization small =
      measure_normalization({from_memory(bytes.data(), DType::UInt8, {2, 2, 1, 2}), tensor({0, 0}), 1});
  CHECK(small.mean.at(0) == Approx(0.75));
  CHECK(small.std.at(0) == Approx(std::sqrt(0.75 * 0.25)));
  CHECK(small.mean.at(1) == Approx(0.2));
  CHECK(small.std.at(1) == 1);

  // A set sorted by class: its first 10,000 images are all black.
  std::vector<std::uint8_t> sorted(40'000, 255);
  std::fill_n(sorted.begin(), 10'000, 0);
  const Dataset large(from_memory(sorted.data(), DType::UInt8, {40'000, 1, 1, 1}),
                      zeros({40'000}, {.dtype = DType::Int32}), 1);
  CHECK(measure_normalization(large).mean.at(0) == Approx(0.75));
}

TEST_CASE("bad data sets and loader options are refused with their values", "[data][device]") {
  const Tensor images = zeros({2, 1, 2, 2}, {.dtype = DType::UInt8});
  const Tensor labels = tensor({0, 3});
  CHECK_THROWS_WITH(Dataset(zeros({2}), labels, 4), Contains("1 dimension"));
  CHECK_THROWS_WITH(Dataset(images, zeros({2}), 4), Contains("labels must be integers"));
  CHECK_THROWS_WITH(Dataset(images, tensor({0, 1, 2}), 4), Contains("2 images but 3 labels"));
  CHECK_THROWS_WITH(Dataset(images, labels, 3), Contains("image 1 has label 3"));
  CHECK_THROWS_WITH(Dataset(images, labels, 0), Contains("classes is 0"));
  CHECK_THROWS_WITH(DataLoader(Dataset(), {}), Contains("no images"));
  CHECK_THROWS_WITH(measure_normalization(Dataset()), Contains("no images"));

  const Dataset dataset(images, labels, 4);
  const auto check_refused = [&](const LoaderOptions& options, const std::string& cause) {
    CHECK_THROWS_WITH(DataLoader(dataset, options), Contains("DataLoader: ") && Contains(cause));
  };
  check_refused({.batch_size = 0}, "batch_size is 0");
  check_refused({.batch_size = 3, .drop_last = true}, "drop_last leaves no batch");
  check_refused({.normalization = {{0.5, 0.5}, {1, 1}}}, "2 means");
  check_refused({.normalization = {{0.5}, {}}}, "0 standard deviations");
  check_refused({.normalization = {{0.5}, {0}}}, "std 0");
  check_refused({.normalization = {{NAN}, {1}}}, "mean nan");
  check_refused({.shift = -1}, "shift is -1");
  check_refused({.resident_bytes = -1}, "resident_bytes is -1");
  CHECK_THROWS_WITH(DataLoader(dataset, {}).batch(0, 2), Contains("no batch 2"));
  CHECK_THROWS_WITH(DataLoader(dataset, {}).batch(-1, 0), Contains("epoch -1"));
}

TEST_CASE("alternating flips show each image both ways in any two epochs", "[data][device]") {
  constexpr int kSamples = 200;
  DataLoader loader(make_set(kSamples, 1), {.batch_size = 64, .shuffle = true, .flip = true, .alternate_flips = true});
  const Epoch epochs[] = {next_epoch(loader), next_epoch(loader), next_epoch(loader)};
  int mirrored_first = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const bool first = nearly_equal(epochs[0].images.at(sample), reference(sample, {{0}, {1}}, true, 0, 0, 0));
    mirrored_first += first ? 1 : 0;
    REQUIRE(nearly_equal(epochs[1].images.at(sample), reference(sample, {{0}, {1}}, !first, 0, 0, 0)));
    REQUIRE(nearly_equal(epochs[2].images.at(sample), reference(sample, {{0}, {1}}, first, 0, 0, 0)));
  }
  CHECK(std::abs(mirrored_first - kSamples / 2) < 30);
}

TEST_CASE("a shift can fill with the image's reflection", "[data][device]") {
  constexpr int kShift = 2;
  const auto reflected = [](int place, int side) { return place < 0 ? -place : std::min(place, 2 * side - 2 - place); };
  std::map<int, int> seen;
  for (const auto& [sample, image] : first_epoch(make_set(400, 1), {.shift = kShift, .reflect = true}).images) {
    int matches = 0;
    for (int move = 0; move < 25; ++move) {
      Pixels expected;
      for (int i = 0; i < kHeight * kWidth; ++i) {
        const int y = reflected(i / kWidth + move / 5 - kShift, kHeight);
        const int x = reflected(i % kWidth + move % 5 - kShift, kWidth);
        expected.push_back(static_cast<float>(byte_at(static_cast<int>(sample), 0, y, x)) / 255);
      }
      if (nearly_equal(image, expected)) matches += std::min(++seen[move], 1);
    }
    REQUIRE(matches == 1);
  }
  CHECK(seen.size() == 25);
  CHECK_THROWS_WITH(DataLoader(make_set(2, 1), {.shift = kHeight, .reflect = true}), Contains("5x7"));
}

TEST_CASE("jitter gives each image one brightness and one contrast", "[data][device]") {
  float widest[2] = {};
  for (const auto& [sample, image] : first_epoch(make_set(200, 2), {.jitter = 0.25}).images) {
    const Pixels plain = reference(static_cast<int>(sample), {{0, 0}, {1, 1}}, false, 0, 0, 0);
    const float contrast = (image[17] - image[0]) / (plain[17] - plain[0]);
    const float brightness = image[0] / contrast - plain[0];
    for (std::size_t i = 0; i < image.size(); ++i)
      REQUIRE(std::abs((plain[i] + brightness) * contrast - image[i]) < 1e-5);
    widest[0] = std::max(widest[0], std::abs(contrast - 1));
    widest[1] = std::max(widest[1], std::abs(brightness));
  }
  for (const float width : widest) CHECK(width == Approx(0.24).margin(0.0101));
}

TEST_CASE("a batch assembled inside a captured step is the same", "[data][device]") {
  const LoaderOptions options{
      .batch_size = 4, .shuffle = true, .flip = true, .shift = 1, .alternate_flips = true, .jitter = 0.1};
  DataLoader loader(make_set(12, 3), options);
  auto assemble = capture([&](const Tensor& samples, const Tensor& epoch) {
    const Batch batch = loader.assemble(samples, epoch);
    return std::vector{batch.images, batch.labels};
  });
  const Tensor epochs = arange(3);
  for (int step = 0; step < 9; ++step) {
    const std::vector<Tensor> made = assemble(loader.samples(step / 3, step % 3), epochs.select(0, step / 3));
    const Batch expected = loader.batch(step / 3, step % 3);
    REQUIRE(made[0].to_vector() == expected.images.to_vector());
    REQUIRE(made[1].to_vector() == expected.labels.to_vector());
  }
  CHECK_THROWS_WITH(loader.assemble(tensor({3, 12}), epochs.select(0, 0)).images.to_vector(),
                    Contains("no sample 12 among 12"));
  CHECK_THROWS_WITH(DataLoader(make_set(2, 1), {.resident_bytes = 0}).samples(0, 0), Contains("resident_bytes"));
}

TEST_CASE("A user's readers feed the loader, resident or not", "[data][device]") {
  const std::int64_t resident_bytes = GENERATE(0, 1 << 20);
  const bool with_masks = GENERATE(false, true);
  DatasetSource source = counting_source();
  if (with_masks) {
    source.read_mask = [](std::int64_t index, std::span<std::uint8_t> mask) {
      std::iota(mask.begin(), mask.end(), index);
      mask[3] = kIgnoredLabel;
    };
  } else {
    source.labels = {8, 7, 6, 5, 4};
  }
  const Batch batch = DataLoader(Dataset(source), {.batch_size = 3, .resident_bytes = resident_bytes}).batch(0, 1);
  require_close(batch.images * 255, (arange(24) + 36).reshape({2, 2, 2, 3}).permute({0, 3, 1, 2}), 1e-6);
  require_values(batch.labels,
                 with_masks ? std::vector<double>{3, 4, 5, 255, 4, 5, 6, 255} : std::vector<double>{5, 4});
}

TEST_CASE("A user's source is checked, and its errors reach the loop", "[data][device]") {
  DatasetSource source = counting_source();
  const auto load = [&] { DataLoader(Dataset(source), {.batch_size = 5, .resident_bytes = 0}).batch(0, 0); };
  throws_with(load, {"5 images have 0 labels"});
  source.labels = {0, 1, 2, 9, 4};
  throws_with(load, {"image 3 has label 9"});
  source.labels.clear();
  source.read_mask = [](std::int64_t index, std::span<std::uint8_t> mask) {
    std::ranges::fill(mask, index == 2 ? 9 : 0);
  };
  throws_with(load, {"mask 2 has label 9"});
  source.read_mask = [](std::int64_t /*index*/, std::span<std::uint8_t> /*mask*/) { throw Error("the disk is gone"); };
  throws_with(load, {"the disk is gone"});
  source.width = 0;
  throws_with(load, {"3x2x0"});
}

}  // namespace halftone::test
