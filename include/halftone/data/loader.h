#pragma once

#include <halftone/core/module.h>
#include <halftone/data/augment.h>
#include <halftone/data/dataset.h>

namespace halftone {

struct Batch {
  Tensor images;  ///< FP32 [N, C, H, W], channels-last. Inputs that are not 8-bit images keep their shape and type.
  /// Int64 [N], masks as UInt8 [N, H, W], the probabilities of mixed labels, or the first of any other targets.
  Tensor labels;
};

/// For sets with masks or objects. An image is scaled bilinearly and its mask by the nearest pixel, then both are
/// cropped at a random place. Where they do not fill the crop, the image is 0 after normalising and the mask is
/// kIgnoredLabel.
struct CropOptions {
  // With 0, a batch has the size of its largest image.
  std::int64_t height = 0;
  std::int64_t width = 0;
  // The factor is uniform between these.
  double min_scale = 1;
  double max_scale = 1;
  /// Brightness, contrast and saturation are each multiplied by a factor within so much of 1.
  double color_jitter = 0;
};

struct LoaderOptions {
  std::int64_t batch_size = 1;  ///< Of all ranks together, if the loader is sharded.
  bool shuffle = false;
  bool drop_last = false;
  /// 8-bit pixels are scaled to [0, 1]. They, and floating inputs, are then normalised by this unless it is empty.
  Normalization normalization{};
  bool flip = false;       ///< Mirrors half of the images, left to right.
  std::int64_t shift = 0;  ///< Moves each image by up to so many pixels each way, filling with 0 after normalising.
  /// Order and augmentation depend only on the seed, the epoch and the sample.
  std::uint64_t seed = 0;
  std::optional<Device> device{};
  /// A set of at most so many bytes is decoded once and stays on the device; a larger one is decoded batch by
  /// batch. If unset, a quarter of the device's free memory, and for a set with masks at most 2 GiB.
  std::optional<std::int64_t> resident_bytes{};
  /// Once the process has joined a job, each rank gets its own part of every batch, which may be empty: no sample is
  /// repeated or left out. If unset, a loader that shuffles is sharded.
  std::optional<bool> sharded{};
  CropOptions crop{};
  /// A set of image files or with masks that is not resident keeps decoded images on the host, while those of all
  /// loaders and ranks on this machine take at most so many bytes. If unset, half of the memory that the process may
  /// use, and at most 32 GiB.
  std::optional<std::int64_t> cache_bytes{};

  // For sets with a label for each image.
  /// With `flip`, an image is mirrored in every other epoch and not by chance, so that a short run sees it both ways.
  bool alternate_flips = false;
  bool reflect = false;  ///< `shift` fills with the image's reflection, and must be less than its sides.
  /// After normalising, up to so much is added to an image or taken away, and it is then multiplied by a factor within
  /// so much of 1.
  double jitter = 0;

  /// For 8-bit images with labels or other targets, but not masks. With any of it, the set is not resident or cached.
  AugmentOptions augment{};
};

/// `for (auto [images, labels] : loader)` runs one epoch; the next loop runs the next.
class DataLoader {
 public:
  DataLoader(const Dataset& dataset, const LoaderOptions& options);

  /// Batches in an epoch.
  std::int64_t size() const;
  Batch batch(std::int64_t epoch, std::int64_t index);
  /// The same as a list: the inputs, and then all of their targets.
  std::vector<Tensor> tensors(std::int64_t epoch, std::int64_t index);

  // batch(epoch, index) in two parts, of which the second can be inside a captured step. The set must be resident and
  // have a label for each image.
  /// Int64 [N]: which of the set's images.
  Tensor samples(std::int64_t epoch, std::int64_t index);
  /// `epoch` is an Int64 scalar on the device.
  Batch assemble(const Tensor& samples, const Tensor& epoch) const;

  class Iterator {
   public:
    Iterator(DataLoader& loader, std::int64_t epoch, std::int64_t index)
        : loader_(&loader), epoch_(epoch), index_(index) {}
    Batch operator*() const { return loader_->batch(epoch_, index_); }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }

   private:
    DataLoader* loader_;
    std::int64_t epoch_;
    std::int64_t index_;
  };
  Iterator begin();
  Iterator end() { return {*this, 0, size()}; }

  /// The position after the latest batch that was handed out. After loading it, the next loop goes on from there.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);
  /// That of the next loop, from 0.
  std::int64_t next_epoch() const { return next_epoch_; }

 private:
  struct State;
  std::shared_ptr<State> state_;
  std::int64_t next_epoch_ = 0;
  std::int64_t first_index_ = 0;  ///< Of the next loop.
  std::int64_t position_ = 0;     ///< In batches, over all epochs.
};

}  // namespace halftone
