// Which scenes make up a SceneLoader's batches, and at which size.
#pragma once

#include <halftone/data/scenes.h>

#include "data/loading/sampler.h"
#include "data/sources/scene.h"

namespace halftone::detail {

/// The size that torchvision's detectors would scale the image to.
ImageShape scaled_shape(const ImageShape& shape, const SceneOptions& options);
/// Rounds the sides up to the backbone's stride.
ImageShape padded_shape(const ImageShape& scaled);

class SceneSampler final : public BatchOrder {
 public:
  /// Throws if an option is out of range, or the set has no objects.
  SceneSampler(const Dataset& dataset, const SceneOptions& options);

  struct Draw {
    ImageShape padded;
    std::vector<int64_t> samples;  ///< This rank's part of the batch.
  };

  const char* loader() const override { return "SceneLoader"; }
  bool shuffles() const override { return options_.shuffle; }
  int64_t batches() const override { return batches_; }
  std::vector<int64_t> samples(int64_t number, int64_t index) override { return epoch(number)[index].samples; }
  /// Valid until the next call.
  const std::vector<Draw>& epoch(int64_t number);
  /// The size of the batches that hold this sample. Any thread may ask.
  const ImageShape& padded_for(int64_t sample) const { return buckets_[bucket_of_[sample]]; }

 private:
  std::vector<Draw> draw_epoch(int64_t number);

  SceneOptions options_;
  Sampler shuffler_;
  std::vector<ImageShape> buckets_;
  std::vector<std::size_t> bucket_of_;  ///< For each sample.
  int64_t batches_ = 0;
  std::map<int64_t, std::vector<Draw>> epochs_;  ///< Prefetching needs the next epoch's draws too.
};

}  // namespace halftone::detail
