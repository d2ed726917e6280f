#include "data/augment/draws.h"
#include "data/loading/sampler.h"
#include "data/sources/scene.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

using detail::Scene;

int level_at(int64_t sample, int64_t byte) { return static_cast<int>((byte * 37 + sample * 11) % 256); }

class PatternedScenes final : public detail::SceneSource {
 public:
  using SceneSource::SceneSource;

  void read(int64_t index, std::uint8_t* pixels) const override {
    for (int64_t byte = 0; byte < shape_of(index).bytes(); ++byte) pixels[byte] = level_at(index, byte);
  }
};

Dataset set_of(std::vector<Scene> scenes) {
  detail::Categories categories;
  for (int id = 1; id <= 3; ++id) categories.add(std::to_string(id), id);
  return detail::ImageSource::to_dataset(std::make_shared<PatternedScenes>(std::move(scenes), categories));
}

detail::SceneObject filled(int64_t label, double x, double y, double width, double height) {
  const std::array corners{x, y, x + width, y, x + width, y + height, x, y + height};
  return {.label = label, .box = {x, y, width, height}, .polygons = {detail::Polygon(corners)}};
}

Tensor stored_image(int64_t sample, int64_t height, int64_t width) {
  std::vector<float> levels;
  for (int64_t byte = 0; byte < 3 * height * width; ++byte) levels.push_back(level_at(sample, byte) / 255.0F);
  return tensor(levels).reshape({1, height, width, 3}).permute({0, 3, 1, 2});
}

Tensor mirrored(const Tensor& maps) {
  return gather(maps, 3, (maps.size(3) - 1 - arange(maps.size(3))).expand(maps.shape()));
}

Dataset mixed_sizes(int64_t count) {
  std::vector<Scene> scenes;
  for (int64_t i = 0; i < count; ++i) scenes.push_back({"", i, {3, 20 + i * 7 % 31, 20 + i * 13 % 29}});
  return set_of(std::move(scenes));
}

}  // namespace

TEST_CASE("A scene's image, boxes and masks are scaled and mirrored alike", "[data][scenes][device]") {
  Scene scene{"", 0, {3, 10, 21}};
  const Tensor masks = zeros({1, 9, 20, 42});
  std::vector<double> boxes;
  for (int i = 0; i < 9; ++i) {
    scene.objects.push_back(filled(1 + i % 3, 2 * i, i, 7, 2));
    const int right = std::min(4 * i + 14, 42);
    masks.select(1, i).slice(1, 2 * i, 2 * i + 4).slice(2, 4 * i, right).fill_(1);
    boxes.insert(boxes.end(), {4.0 * i, 2.0 * i, 1.0 * right, 2.0 * i + 4});
  }
  scene.objects.insert(scene.objects.begin() + 2,
                       {filled(1, 30, 0, 5, 5), filled(1, 3, 3, 0, 5), filled(2, 0, 0, 9, 9)});
  scene.objects[4].is_crowd = true;
  // The empty one puts the other at an odd place in the batch's bytes.
  SceneLoader loader(set_of({{"", 0, {3, 11, 23}}, scene}),
                     {.batch_size = 2, .flip = true, .min_size = 20, .max_size = 50, .buckets = 1});

  const Tensor image = interpolate(stored_image(1, 10, 21), {20, 42}, {.mode = Interpolation::Bilinear});
  const Tensor upright = tensor(boxes).reshape({9, 4});
  const auto column = [&](int i) { return upright.select(1, i); };
  const auto padded = [](const Tensor& maps) { return pad(maps, {0, 22, 0, 12}); };
  std::set<bool> seen;
  for (int epoch = 0; epoch < 6; ++epoch) {
    const SceneBatch batch = loader.batch(epoch, 0);
    const bool is_mirrored = batch.boxes.to_vector().at(16 * 4) > 0;
    seen.insert(is_mirrored);
    require_values(batch.sizes, {20, 41, 20, 42});
    require_close(batch.images.slice(0, 1, 2), padded(is_mirrored ? mirrored(image) : image), {0, 0.51 / 255});
    require_equal(batch.boxes.select(0, 1).slice(0, 0, 9),
                  is_mirrored ? stack({42 - column(2), column(1), 42 - column(0), column(3)}, 1) : upright);
    require_values(batch.labels.select(0, 1), {1, 2, 3, 1, 2, 3, 1, 2, 3, 0, 0, 0, 0, 0, 0, 0});
    require_equal(batch.masks.slice(0, 1, 2), pack_masks(padded(is_mirrored ? mirrored(masks) : masks)));
    REQUIRE((sum(batch.labels.select(0, 0)) + sum(batch.masks.select(0, 0))).item() == 0);
  }
  REQUIRE(seen.size() == 2);
}

TEST_CASE("Scale jitter and crops move a scene's image, boxes and masks alike", "[data][scenes][device]") {
  const std::vector<detail::Rectangle> boxes{{2, 3, 9, 8}, {30, 20, 18, 20}, {14, 0, 6, 40}};
  Scene scene{"", 0, {3, 40, 48}};
  for (const auto& [x, y, width, height] : boxes)
    scene.objects.push_back(filled(std::ssize(scene.objects) + 1, x, y, width, height));
  const double factor = GENERATE(0.5, 3.0);
  const int64_t side = GENERATE(0, 32);
  const CropOptions crop{.height = side, .width = side, .min_scale = factor, .max_scale = factor};
  SceneLoader loader(set_of({scene}), {.flip = true, .min_size = 40, .max_size = 48, .crop = crop});
  const int64_t window = side > 0 ? side : 64;
  const Size2d size(std::llround(40 * factor), std::llround(48 * factor));
  const Tensor scaled = interpolate(stored_image(0, 40, 48), size, {.mode = Interpolation::Bilinear});

  int dropped = 0;
  for (int epoch = 0; epoch < 6; ++epoch) {
    const SceneBatch batch = loader.batch(epoch, 0);
    const int64_t height = std::min(size.height, window);
    const int64_t width = std::min(size.width, window);
    require_values(batch.sizes, {1.0 * height, 1.0 * width});
    const detail::RandomState random = detail::augmentation_state(0, epoch);
    const detail::FrameView view = draw_view(scene.shape, scene.shape, {3, window, window}, crop, false, {random, 0});
    const bool is_mirrored = (random.bits(0).word[0] & 1) != 0;
    const auto cropped = [&](const Tensor& maps) {
      const Tensor rows = (is_mirrored ? mirrored(maps) : maps).slice(2, view.top, view.top + height);
      return pad(rows.slice(3, view.left, view.left + width), {0, window - width, 0, window - height});
    };
    require_close(batch.images, cropped(scaled), {0, 0.7 / 255});
    for (int64_t i = 0; i < std::ssize(boxes); ++i) {
      const double left = is_mirrored ? 48 - boxes[i].left - boxes[i].width : boxes[i].left;
      const auto [x, y, across, down] = detail::Rectangle{left * factor - view.left, boxes[i].top * factor - view.top,
                                                          boxes[i].width * factor, boxes[i].height * factor}
                                            .common_with({0, 0, 1.0 * width, 1.0 * height});
      const bool is_left = across * down > 0;
      dropped += is_left ? 0 : 1;
      REQUIRE(batch.labels.to_vector<int64_t>()[i] == (is_left ? i + 1 : 0));
      if (is_left) require_values(batch.boxes.select(0, 0).select(0, i), {x, y, x + across, y + down}, {0, 1e-4});
      int64_t area = 0;
      for (const int bits : batch.masks.to_vector<int>()) area += bits >> i & 1;
      // Halving a side of odd length gains or loses half a pixel.
      REQUIRE(std::abs(static_cast<double>(area) - across * down) <= (factor < 1 ? (across + down) / 2 : 0));
    }
  }
  REQUIRE((dropped > 0) == (factor > 1));
  throws_with([&] { SceneLoader(set_of({scene}), {.crop = {.height = 40, .width = 64}}); }, {"multiples of 32"});
}

TEST_CASE("Mixed sizes fall into a few buckets, and an epoch has every image", "[data][scenes][device]") {
  const bool shuffle = GENERATE(false, true);
  const Dataset set = mixed_sizes(41);
  const auto padding_with = [&](int64_t buckets) {
    SceneLoader loader(set, {.batch_size = 3, .shuffle = shuffle, .min_size = 96, .max_size = 160, .buckets = buckets});
    std::set<Shape> shapes;
    std::multiset<int64_t> samples;
    double padding = 0;
    for (int64_t index = 0; index < loader.size(); ++index) {
      const SceneBatch batch = loader.batch(1, index);
      const Shape shape{batch.images.size(2), batch.images.size(3)};
      shapes.insert(shape);
      samples.insert(batch.samples.begin(), batch.samples.end());
      REQUIRE((batch.samples.size() == 3 || !shuffle));
      REQUIRE((shape[0] % 32 == 0 && shape[1] % 32 == 0));
      REQUIRE(amin(tensor(shape) - batch.sizes).item() >= 0);
      padding += sum(shape[0] * shape[1] - batch.sizes.select(1, 0) * batch.sizes.select(1, 1)).item();
    }
    REQUIRE(std::ssize(shapes) <= buckets);
    REQUIRE(std::set(samples.begin(), samples.end()).size() == 41);
    REQUIRE(std::ssize(samples) <= 41 + (shuffle ? 2 * buckets : 0));
    return padding;
  };
  REQUIRE(padding_with(4) < 0.4 * padding_with(1));
}

TEST_CASE("A scene batch depends only on the seed, the epoch and its number", "[data][scenes][device]") {
  const Dataset set = mixed_sizes(12);
  SceneOptions options{.batch_size = 2, .shuffle = true, .flip = true, .min_size = 40, .max_size = 70, .seed = 4};
  SceneLoader in_order(set, options);
  std::vector<SceneBatch> batches;
  for (int64_t step = 0; step < 3 * in_order.size(); ++step) {
    batches.push_back(in_order.batch(step / in_order.size(), step % in_order.size()));
  }
  options.cache_bytes = 0;
  SceneLoader backwards(set, options);
  for (int64_t step = std::ssize(batches) - 1; step >= 0; --step) {
    require_equal(backwards.batch(step / backwards.size(), step % backwards.size()).images, batches[step].images);
  }
  REQUIRE(batches[0].samples != batches[in_order.size()].samples);
}

TEST_CASE("The scene loader refuses what it cannot do", "[data][scenes][device]") {
  const Dataset set = mixed_sizes(2);
  throws_with([&] { DataLoader(set, {}); }, {"SceneLoader"});
  throws_with([] { SceneLoader(Dataset(), {}); }, {"no objects"});
  throws_with([&] { SceneLoader(set, {.min_size = 100, .max_size = 50}); }, {"max_size is 50"});
  SceneLoader loader(set, {.min_size = 20});
  throws_with([&] { loader.batch(0, 2); }, {"no batch 2"});
  throws_with([&] { capture([&] { return loader.batch(0, 0).images; })(); }, {"captured step"});
  const Dataset boxes = set_of({{"b.png", 0, {3, 9, 9}, {{.label = 2, .box = {1, 1, 3, 3}, .has_mask = false}}}});
  throws_with([&] { SceneLoader(boxes, {}); }, {"b.png", "no segmentation"});
  REQUIRE(!SceneLoader(boxes, {.min_size = 9, .masks = false}).batch(0, 0).masks.defined());
}

}  // namespace halftone::test
