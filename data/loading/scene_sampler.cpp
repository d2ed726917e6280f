#include "data/loading/scene_sampler.h"

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "data/loading/loader_options.h"

namespace halftone::detail {
namespace {

constexpr const char* kSceneLoader = "SceneLoader";
/// The stride of a ResNet's last stage.
constexpr int64_t kSideGrain = 32;

void check_options(const Dataset& dataset, const SceneOptions& options) {
  if (!dataset.has_objects()) fail(kSceneLoader, "the data set has no objects. Open it with the option `objects`");
  constexpr int64_t kLongestSide = 16'384;
  require_range(kSceneLoader, "batch_size", options.batch_size, 1, 1 << 16);
  require_range(kSceneLoader, "min_size", options.min_size, 1, kLongestSide);
  require_range(kSceneLoader, "max_size", options.max_size, options.min_size, kLongestSide);
  require_range(kSceneLoader, "buckets", options.buckets, 1, 64);
  require_range(kSceneLoader, "cache_bytes", options.cache_bytes.value_or(0), 0, INT64_MAX);
  const CropOptions& crop = options.crop;
  check_crop(kSceneLoader, crop);
  if (crop.height % kSideGrain != 0 || crop.width % kSideGrain != 0)
    fail(kSceneLoader, "the crop is {}x{}; its sides must be multiples of {}", crop.height, crop.width, kSideGrain);
}

/// Orders by aspect ratio, which nearly determines the size after scaling, so neighbours need little padding.
struct ByAspect {
  bool operator()(const ImageShape& a, const ImageShape& b) const {
    return std::pair(a.width * b.height, a.width) < std::pair(b.width * a.height, b.width);
  }
};

/// Neighbouring sizes that are padded to one.
struct Bucket {
  std::size_t sizes = 0;
  int64_t images = 0;
  ImageShape shape{};
};

/// Partitions `sizes` (each with its image count) by dynamic programming, for the fewest padded pixels in an epoch.
std::vector<Bucket> cheapest_buckets(const std::vector<std::pair<ImageShape, int64_t>>& sizes,
                                     const SceneOptions& options) {
  struct Cut {
    double pixels = INFINITY;
    std::vector<Bucket> buckets{};
  };
  // best[n] covers the first n sizes. Each round allows one more bucket.
  std::vector<Cut> best(sizes.size() + 1);
  best[0].pixels = 0;
  const int64_t unit = options.shuffle ? options.batch_size : 1;
  for (int64_t round = 0; round < options.buckets; ++round) {
    for (std::size_t end = sizes.size(); end > 0; --end) {
      for (Bucket last; last.sizes < end;) {
        const auto& [shape, images] = sizes[end - ++last.sizes];
        last.images += images;
        last.shape = {shape.channels, std::max(last.shape.height, shape.height),
                      std::max(last.shape.width, shape.width)};
        const Cut& before = best[end - last.sizes];
        const double pixels =
            before.pixels + static_cast<double>(ceil_div(last.images, unit) * unit * last.shape.pixels());
        if (pixels >= best[end].pixels) continue;
        best[end] = {pixels, before.buckets};
        best[end].buckets.push_back(last);
      }
    }
  }
  return best.back().buckets;
}

}  // namespace

ImageShape scaled_shape(const ImageShape& shape, const SceneOptions& options) {
  const auto ratio = [](int64_t a, int64_t b) { return static_cast<double>(a) / static_cast<double>(b); };
  const double scale = std::min(ratio(options.min_size, std::min(shape.height, shape.width)),
                                ratio(options.max_size, std::max(shape.height, shape.width)));
  const auto scaled = [scale](int64_t side) { return std::max<int64_t>(static_cast<double>(side) * scale, 1); };
  return {shape.channels, scaled(shape.height), scaled(shape.width)};
}

ImageShape padded_shape(const ImageShape& scaled) {
  const auto padded = [](int64_t side) { return ceil_div(side, kSideGrain) * kSideGrain; };
  return {scaled.channels, padded(scaled.height), padded(scaled.width)};
}

SceneSampler::SceneSampler(const Dataset& dataset, const SceneOptions& options)
    : options_(options), shuffler_(dataset.size(), {.shuffle = options.shuffle, .seed = options.seed}) {
  check_options(dataset, options);
  std::map<ImageShape, std::vector<int64_t>, ByAspect> by_size;
  for (int64_t sample = 0; sample < dataset.size(); ++sample) {
    const ImageShape& stored = ImageSource::of(dataset)->shape_of(sample);
    const ImageShape cropped{stored.channels, options.crop.height, options.crop.width};
    by_size[cropped.height > 0 ? cropped : padded_shape(scaled_shape(stored, options))].push_back(sample);
  }
  std::vector<std::pair<ImageShape, int64_t>> sizes;
  for (const auto& [shape, samples] : by_size) sizes.emplace_back(shape, samples.size());

  bucket_of_.resize(dataset.size());
  auto size = by_size.begin();
  for (const Bucket& bucket : cheapest_buckets(sizes, options)) {
    for (std::size_t i = 0; i < bucket.sizes; ++i, ++size) {
      for (const int64_t sample : size->second) bucket_of_[sample] = buckets_.size();
    }
    buckets_.push_back(bucket.shape);
    batches_ += ceil_div(bucket.images, options.batch_size);
  }
}

std::vector<SceneSampler::Draw> SceneSampler::draw_epoch(int64_t number) {
  std::vector<Draw> draws;
  std::vector<std::vector<int64_t>> members(buckets_.size());
  std::vector<std::size_t> open(buckets_.size());
  for (const int64_t sample : shuffler_.order(number)) {
    const std::size_t bucket = bucket_of_[sample];
    if (std::ssize(members[bucket]) % options_.batch_size == 0) {
      open[bucket] = draws.size();
      draws.push_back({buckets_[bucket], {}});
    }
    members[bucket].push_back(sample);
    draws[open[bucket]].samples.push_back(sample);
  }
  for (std::size_t bucket = 0; options_.shuffle && bucket < buckets_.size(); ++bucket) {
    std::vector<int64_t>& last = draws[open[bucket]].samples;
    for (std::size_t i = 0; std::ssize(last) < options_.batch_size; ++i) {
      last.push_back(members[bucket][i % members[bucket].size()]);
    }
  }
  if (!options_.sharded.value_or(options_.shuffle)) return draws;
  for (Draw& draw : draws) {
    const auto [first, end] = share_of(std::ssize(draw.samples));
    draw.samples = {draw.samples.begin() + first, draw.samples.begin() + end};
  }
  return draws;
}

const std::vector<SceneSampler::Draw>& SceneSampler::epoch(int64_t number) {
  if (!epochs_.contains(number)) {
    std::erase_if(epochs_, [number](const auto& kept) { return std::abs(kept.first - number) > 1; });
    epochs_[number] = draw_epoch(number);
  }
  return epochs_.at(number);
}

}  // namespace halftone::detail
