#pragma once

#include <halftone/data/dataset.h>
#include <halftone/layers/size2d.h>

#include "core/base/check.h"
#include "train/config/task_settings.h"

namespace halftone::train {

/// How to rebuild a run's model and feed it.
struct RunDescription {
  std::string model;
  std::vector<std::string> class_names;
  std::int64_t channels = 0;
  // Of the training images; 0 if their sizes differ.
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t image_size = 0;  ///< As in DatasetOptions.
  Normalization normalization;
  std::vector<std::string> float_layers{};  ///< Layers that were kept in FP32, which inference must do too.

  // For segmenters.
  bool auxiliary = false;
  std::optional<Size2d> window{};  ///< The default sliding window for scoring.
  // As in DatasetOptions.
  std::optional<std::int64_t> given_classes{};
  std::optional<std::int64_t> void_label{};

  std::optional<FewShot> few_shot{};
  std::optional<Detecting> detector{};

  void require_same_images(const Dataset& data, const std::string& path) const {
    const bool takes_any_size = data.has_masks() || data.has_objects();
    if (data.channels() != channels || (!takes_any_size && (data.height() != height || data.width() != width))) {
      detail::fail(path, "the images are {}x{}x{}, but the run was trained on {}x{}x{}", data.channels(), data.height(),
                   data.width(), channels, height, width);
    }
  }
  void require_same_kind(const Dataset& data, const std::string& path) const {
    require_same_images(data, path);
    if (data.class_names().size() != class_names.size()) {
      detail::fail(path, "the data has {} classes, but the run was trained on {}", data.class_names().size(),
                   class_names.size());
    }
  }
};

}  // namespace halftone::train
