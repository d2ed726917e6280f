// Batches for detectors, from a Dataset with objects.
#pragma once

#include <halftone/data/loader.h>

namespace halftone {

struct SceneOptions {
  std::int64_t batch_size = 1;  ///< Of all ranks together, if the loader is sharded.
  /// A loader that shuffles also fills up each bucket's last batch with other images of that bucket.
  bool shuffle = false;
  bool flip = false;
  /// Images are scaled until their shorter side has the one length, or their longer side the other.
  std::int64_t min_size = 800;
  std::int64_t max_size = 1333;
  std::int64_t buckets = 6;  ///< At most. A captured step has a plan for each.
  bool masks = true;
  // As in LoaderOptions.
  Normalization normalization{};
  std::uint64_t seed = 0;
  std::optional<Device> device{};
  std::optional<bool> sharded{};
  std::optional<std::int64_t> cache_bytes{};
  /// Its factor multiplies the scale that `min_size` and `max_size` give. Its sides must be multiples of 32. Without
  /// them, an image that outgrows its bucket is cropped to that.
  CropOptions crop{};
};

/// What a Detector takes. G has room for the objects of the set's fullest image. Crowds, and boxes with no area inside
/// their image or its crop, are left out.
struct SceneBatch {
  Tensor images;                      ///< FP32 [N, C, H, W], channels-last, and 0 below and to the right of each image.
  Tensor sizes;                       ///< FP32 [N, 2]: the heights and widths after scaling and cropping.
  Tensor boxes;                       ///< FP32 [N, G, 4]
  Tensor labels;                      ///< Int64 [N, G], with 0 for padding.
  Tensor masks;                       ///< As pack_masks() gives them. Undefined unless the options ask for them.
  std::vector<std::int64_t> samples;  ///< The images' places in the set.
};

/// Sorts images of mixed sizes into the few buckets that need the least padding, whose sides are multiples of 32. A
/// batch is of one bucket, on all ranks. Images are decoded ahead on the host, and scaled on the device.
class SceneLoader {
 public:
  SceneLoader(const Dataset& dataset, const SceneOptions& options);

  /// Batches in an epoch.
  std::int64_t size() const;
  SceneBatch batch(std::int64_t epoch, std::int64_t index);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace halftone
