// What `predict` gives a model.
#pragma once

#include "data/codecs/image.h"
#include "train/config/run_description.h"

namespace halftone::train {

/// An image file, or one sample of a file of tensors.
struct PredictionInput {
  std::string path;
  std::optional<std::int64_t> sample{};  ///< Its place in a file of tensors.
  detail::Image image{};                 ///< Decoded once. Empty for a tensor.
  detail::Image picture{};               ///< The image before it was scaled and cropped, if it is to be drawn on.
  Tensor values{};                       ///< On the CPU. Undefined for an image.
  /// The folders between the one that was given and the file, each followed by a slash.
  std::string subfolder{};
};

/// Scales and crops the image as the run's training images were.
detail::Image at_run_size(const detail::Image& image, const RunDescription& run, const std::string& path);

/// A batch of these inputs of one size, in the run's channels and normalised as the run's were.
Tensor as_batch(std::span<const PredictionInput> inputs, const RunDescription& run);

/// Throws unless all are finite.
void require_finite(const Tensor& scores);

}  // namespace halftone::train
