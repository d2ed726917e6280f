// How to rebuild a run's model and feed it. run.json holds it.
#pragma once

#include <halftone/layers/size2d.h>
#include <halftone/train/trainer.h>

#include "data/sources/tensor_source.h"
#include "train/config/task_settings.h"

namespace halftone::train {

/// The steps after which the weights in model.safetensors and best.safetensors were taken.
struct Published {
  std::int64_t steps = 0;
  std::int64_t best_steps = 0;  ///< 0 if no epoch has been scored.
};

struct RunDescription {
  std::string model;
  std::vector<std::string> class_names;
  std::int64_t channels = 0;
  // Of the training images; 0 if their sizes differ.
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t image_size = 0;  ///< As in DatasetOptions.
  Normalization normalization{};
  std::vector<std::string> float_layers{};  ///< Layers that were kept in FP32, which inference must do too.
  std::optional<double> norm_eps{};
  std::vector<detail::Field> fields{};  ///< A sample's input and targets, if the data is a set of tensors.

  std::int64_t training_samples = 0;    ///< When the run began. Release 0.1.0 did not record it.
  std::vector<std::string> held_out{};  ///< The names of the training split's samples that validate instead.
  std::string held_out_digest{};        ///< Tells those samples from others of their names, wherever the data is.
  std::string goal{};                   ///< TaskImpl::goal() when the run began. Release 0.1.0 did not record it.
  /// Set only while no checkpoint is newer than those files: from when a run stops until it is resumed.
  std::optional<Published> published{};
  /// The size, `center_crop` and `bicubic` with which the model is given an image, unless it takes the set's images as
  /// they are.
  AugmentOptions framing{};
  std::optional<std::int64_t> views{};  ///< A classifier's test-time views, where they are not its model's usual ones.

  std::string backbone{};  ///< Empty for the model's usual one.

  // For segmenters.
  bool auxiliary = false;
  std::optional<Size2d> window{};  ///< The default sliding window for scoring.
  // As in DatasetOptions.
  std::optional<std::int64_t> given_classes{};
  std::optional<std::int64_t> void_label{};

  std::optional<FewShot> few_shot{};
  std::optional<Detecting> detector{};

  /// Whether its inputs are 8-bit images, so that image files can stand for them.
  bool takes_images() const { return fields.empty() || fields.front().is_image(); }
  bool is_of_first_release() const { return training_samples == 0; }
  bool is_framed() const { return framing.height > 0; }
  /// As the model sees it.
  DataShape shape() const;
};

/// The part that follows from the training data alone.
RunDescription describe_data(const std::string& model, const Dataset& data);

}  // namespace halftone::train
