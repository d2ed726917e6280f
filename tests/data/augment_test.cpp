// AugmentOptions, against torchvision's results in scripts/fixtures/augment.py.
#include "data/augment/photo_passes.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

using detail::BatchSize;
using detail::Edit;
using detail::EditKind;
using detail::PhotoRecord;
using detail::ResizeAxis;

const Tensor& from_torchvision(const std::string& name) { return fixture("augment").at(name); }

Tensor as_interleaved(const Tensor& planes) { return planes.permute({1, 2, 0}).contiguous(); }

Tensor block_of(const std::vector<PhotoRecord>& records) {
  return from_memory(records.data(), DType::UInt8, {static_cast<int64_t>(records.size() * sizeof(PhotoRecord))});
}

/// Each of the `edits` on a copy of `image`, as [N, C, H, W].
Tensor after_edits(const Tensor& image, const std::vector<Edit>& edits) {
  std::vector<PhotoRecord> records(edits.size());
  for (std::size_t i = 0; i < edits.size(); ++i) records[i].edits[1] = edits[i];
  const Shape& shape = image.shape();
  const BatchSize size{static_cast<int>(shape[0]), static_cast<int>(shape[1]), static_cast<int>(shape[2])};
  const detail::PhotoPasses passes{std::ssize(edits), size, block_of(records), sizeof(PhotoRecord)};
  const Tensor copies = stack(std::vector(edits.size(), as_interleaved(image).to(default_device())));
  return passes.edited(copies, 2).permute({0, 3, 1, 2});
}

/// A result on the edge between two levels, or between two pixels, may fall either way.
void require_like_torchvision(const Tensor& actual, const Tensor& expected, bool moves_pixels) {
  const Tensor apart = abs(actual.to(Device::CPU).to(DType::Float32) - expected.to(DType::Float32));
  REQUIRE(mean((apart > 0).to(DType::Float32)).item() <= (moves_pixels ? 0.01 : 0.1));
  if (!moves_pixels) REQUIRE(amax(apart).item() <= 1);
}

/// Each column of `draw`'s results must have torchvision's deciles, to within `slack` and the error of sampling.
void require_distribution(const std::string& name, double slack,
                          const std::function<std::vector<double>(const detail::SampleRandom&)>& draw) {
  constexpr int kDraws = 4000;
  const Tensor& deciles = from_torchvision("draws." + name);
  const std::vector<double> expected = deciles.to_vector<double>();
  std::vector<double> below(expected.size());
  std::vector<double> not_above(expected.size());
  for (int sample = 0; sample < kDraws; ++sample) {
    const std::vector<double> values = draw({{7, 3}, sample});
    for (std::size_t i = 0; i < expected.size(); ++i) {
      below[i] += values[i / 9] < expected[i] - slack ? 1.0 / kDraws : 0;
      not_above[i] += values[i / 9] <= expected[i] + slack ? 1.0 / kDraws : 0;
    }
  }
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(name, i);
    const double share = static_cast<double>(i % 9 + 1) / 10;
    REQUIRE((below[i] < share + 0.03 && not_above[i] > share - 0.03));
  }
}

Tensor varied_images(int64_t count, int64_t channels) {
  manual_seed(5);
  return (1 + 254 * rand({count, channels, 10, 14})).to(DType::UInt8);
}

}  // namespace

TEST_CASE("Resized crops are torchvision's, on the host and on the device", "[data][augment][device]") {
  const Tensor& large = from_torchvision("large");
  const detail::Image image{{3, large.size(1), large.size(2)}, as_interleaved(large).to_vector<std::uint8_t>()};
  for (int64_t i = 0; i < from_torchvision("crops").size(0); ++i) {
    const std::vector<int> box = from_torchvision("crops").select(0, i).to_vector<int>();
    const Tensor expected = as_interleaved(from_torchvision("crop." + std::to_string(i)));
    const detail::Image on_host =
        resized(image, {ResizeAxis::of_crop(box[0], box[2], box[4]), ResizeAxis::of_crop(box[1], box[3], box[5])});
    require_close(from_memory(on_host.pixels.data(), DType::UInt8, expected.shape()), expected, {0, 1});

    const auto axis = [](int inputs, int outputs) { return detail::AxisView{0, 1.0F * inputs / outputs, inputs}; };
    const int64_t pitch = 3 * image.shape.width;
    const PhotoRecord record{{box[0] * pitch + 3 * box[1], pitch, 3, 1, axis(box[2], box[4]), axis(box[3], box[5])}};
    const detail::PhotoPasses passes{1, {3, box[4], box[5]}, block_of({record}), sizeof(record)};
    require_close(passes.resized(as_interleaved(large).to(default_device())).select(0, 0), expected, {0, 1});
  }
  const Dataset set(large.unsqueeze(0), arange(1), 1);
  for (int64_t i = 0; i < from_torchvision("center_crops").size(0); ++i) {
    const int64_t side = from_torchvision("center_crops").select(0, i).to_vector<int64_t>()[0];
    DataLoader loader(set, {.augment = {.height = side, .width = side, .center_crop = 0.875}});
    require_close(loader.batch(0, 0).images.select(0, 0) * 255, from_torchvision("center_crop." + std::to_string(i)),
                  {0, 1.001});
  }
}

TEST_CASE("Every operation of a policy is torchvision's", "[data][augment][shared-memory][device]") {
  const std::string name = GENERATE("rand", "trivial", "grey");
  const Tensor image = from_torchvision("small").slice(0, 0, name == "grey" ? 1 : 3);
  const BatchSize size{0, static_cast<int>(image.size(1)), static_cast<int>(image.size(2))};
  const AugmentPolicy policy = name == "trivial" ? AugmentPolicy::Trivial : AugmentPolicy::Rand;
  const std::vector<int> strengths = from_torchvision("strengths").to_vector<int>();
  REQUIRE(from_torchvision(name).size(0) == detail::kPolicyOperations);
  for (int operation = 0; operation < detail::kPolicyOperations; ++operation) {
    CAPTURE(name, operation);
    std::vector<Edit> edits;
    for (std::size_t i = 0; i < strengths.size(); i += 2)
      edits.push_back(detail::policy_edit(policy, operation, strengths[i], strengths[i + 1] != 0, size));
    require_like_torchvision(after_edits(image, edits), from_torchvision(name).select(0, operation),
                             edits[0].kind == EditKind::Affine);
  }
}

TEST_CASE("Colour jitter is torchvision's", "[data][augment][device]") {
  for (const auto& [name, kind] : std::map<std::string, EditKind>{{"brightness", EditKind::Brightness},
                                                                  {"contrast", EditKind::Contrast},
                                                                  {"saturation", EditKind::Saturation},
                                                                  {"hue", EditKind::Hue}}) {
    CAPTURE(name);
    std::vector<Edit> edits;
    for (const float amount : from_torchvision(name + ".amounts").to_vector<float>()) edits.push_back({kind, amount});
    require_like_torchvision(after_edits(from_torchvision("small"), edits), from_torchvision(name), false);
  }
  std::set<std::vector<EditKind>> orders;
  std::vector<float> brightness;
  for (int sample = 0; sample < 500; ++sample) {
    PhotoRecord record;
    draw_edits({3, 8, 8}, {.brightness = 1.5, .contrast = 0.1, .saturation = 0.1, .hue = 0.1}, {{1, 2}, sample},
               record);
    std::vector<EditKind> order;
    for (const Edit& edit : record.edits) {
      order.push_back(edit.kind);
      if (edit.kind == EditKind::Brightness) brightness.push_back(edit.amount);
    }
    orders.insert(order);
  }
  REQUIRE(orders.size() == 24);
  const Moments factors = moments_of(tensor(brightness));
  require_values(tensor({factors.lowest, factors.mean, factors.highest}), {0.05, 1.25, 2.45}, {0, 0.1});
}

TEST_CASE("Random crops, erased boxes and mixtures have torchvision's distributions", "[data][augment]") {
  for (const detail::ImageShape& image : {detail::ImageShape{3, 375, 500}, detail::ImageShape{3, 100, 900}}) {
    require_distribution(image.height == 100 ? "strip" : "photo", 0, [&](const detail::SampleRandom& random) {
      const auto [rows, columns] = draw_crop(image, {3, 224, 224}, {.min_area = 0.08}, random);
      return tensor({rows.first, columns.first, rows.inputs(), columns.inputs()}).to_vector<double>();
    });
  }
  const BatchSize size{3, 200, 300};
  require_distribution("erase", 0, [&](const detail::SampleRandom& random) {
    PhotoRecord record;
    draw_edits(size, {.erase = 1}, random, record);
    const auto [top, left, bottom, right] = record.erased;
    return std::vector<double>{1.0 * top, 1.0 * left, 1.0 * (bottom - top), 1.0 * (right - left)};
  });
  require_distribution("mix", 1e-6, [&](const detail::SampleRandom& random) {
    return std::vector{draw_mixing(size, {.mixup = 0.4}, random).own_share,
                       draw_mixing(size, {.cutmix = 2}, random).own_share};
  });
}

TEST_CASE("Erasing and mixing follow the normalisation, and the targets follow the pixels", "[data][augment][device]") {
  constexpr int64_t kCount = 64;
  const Tensor images = varied_images(kCount, 2);
  const Tensor values = randn({kCount, 3});
  const bool has_labels = GENERATE(true, false);
  const Dataset set = has_labels ? Dataset(images, arange(kCount), kCount) : Dataset(images, std::vector{values});
  const Tensor targets = has_labels ? one_hot(arange(kCount), kCount).to(DType::Float32) : values;
  const auto batch_with = [&](const AugmentOptions& augment, int64_t epoch) {
    return DataLoader(set, {.batch_size = kCount, .normalization = {{-1, -2}, {0.5, 2}}, .augment = augment})
        .batch(epoch, 0);
  };
  const Tensor plain = batch_with({}, 0).images;

  std::set<bool> seen;
  for (int64_t epoch = 0; epoch < 8; ++epoch) {
    const Tensor erased = batch_with({.erase = 0.5}, epoch).images;
    require_close(erased, where(erased == 0, 0, plain), 1e-6);
    const double touched = mean(amax((erased == 0).to(DType::Float32), {1, 2, 3})).item();
    REQUIRE((touched > 0.25 && touched < 0.75));

    const auto [mixed, soft] = batch_with({.erase = 0.5, .mixup = 1, .cutmix = 1}, epoch);
    const Tensor other = roll(erased, {1}, {0});
    const Tensor change = targets - roll(targets, {1}, {0});
    const double share = 1 + sum((soft - targets) * change).item() / sum(change * change).item();
    require_close(soft, targets - (1 - share) * change, 1e-5);
    // Where all images show the one before them, a box was pasted.
    const Tensor pasted = amin((mixed == other).to(DType::Float32), {0, 1});
    const bool is_cut = sum(pasted).item() > 0;
    seen.insert(is_cut);
    require_close(mixed, is_cut ? where(pasted > 0, other, erased) : erased * share + other * (1 - share), 1e-5);
    if (is_cut) require_values(mean(pasted), {1 - share}, {0, 1e-5});
  }
  REQUIRE(seen.size() == 2);
}

TEST_CASE("A batch's size may grow, and need not be square", "[data][augment][device]") {
  const Dataset set(varied_images(6, 3), arange(6), 6);
  DataLoader loader(set, {.batch_size = 4, .augment = {.height = 16, .width = 40, .growth = {0.5, 0.75}}});
  for (const auto& [epoch, height] : std::map<int64_t, int64_t>{{0, 8}, {1, 12}, {2, 16}, {9, 16}})
    REQUIRE(loader.batch(epoch, 1).images.shape() == Shape{2, 3, height, height * 5 / 2});
  // Flips and shifts are those of a loader without augment.
  LoaderOptions options{.batch_size = 6, .shuffle = true, .flip = true, .shift = 2};
  const Batch usual = DataLoader(set, options).batch(3, 0);
  options.augment = {.height = 10, .width = 14};
  const Batch resized = DataLoader(set, options).batch(3, 0);
  require_equal(resized.images, usual.images);
  require_equal(resized.labels, usual.labels);
}

TEST_CASE("An augmentation that does not suit its set is refused", "[data][augment]") {
  const Tensor images = varied_images(2, 3);
  const Dataset labelled(images, arange(2), 2);
  const auto refuses = [](const Dataset& set, const AugmentOptions& augment, const Names& parts) {
    throws_with([&] { DataLoader(set, {.augment = augment}); }, parts);
  };
  refuses(labelled, {.height = 8}, {"8x0", "both"});
  refuses(labelled, {.growth = {0}}, {"growth is 0"});
  refuses(labelled, {.min_area = NAN}, {"min_area is nan"});
  refuses(labelled, {.hue = 0.6}, {"hue is 0.6"});
  refuses(labelled, {.policy = AugmentPolicy::Rand, .operations = 5}, {"operations is 5"});
  refuses(Dataset(varied_images(2, 4), arange(2), 2), {.brightness = 0.1}, {"1 or 3 channels", "have 4"});
  refuses(Dataset(images, zeros({2, 10, 14}, {.dtype = DType::Int64}), 2), {.erase = 1}, {"masks", "use crop"});
  refuses(Dataset(images.to(DType::Float32), arange(2), 2), {.mixup = 1}, {"8-bit images", "fp32 [3, 10, 14]"});
  refuses(Dataset(images, std::vector{arange(2)}), {.cutmix = 1}, {"floating targets", "int64"});
  throws_with([&] { DataLoader(labelled, {.augment = {.erase = 1}}).samples(0, 0); }, {"take no augment"});
}

}  // namespace halftone::test
