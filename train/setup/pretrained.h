// The weights that a run starts from.
#pragma once

#include "train/config/recipe.h"

namespace halftone::train {

struct Pretrained {
  /// `given` is a safetensors file, a model's name on the hub, or a run's folder for its latest weights.
  explicit Pretrained(const std::string& given);

  /// Whether these are for RGB images, where the data described by `run` is grey.
  bool wants_rgb(const Recipe& recipe, RunDescription run) const;
  /// The parameters that must start afresh although they fit: the head, if it is known to be for other classes.
  std::set<std::string> stale_head(const Recipe& recipe, const RunDescription& run) const;
  /// Loads what fits but the `stale` parameters, and tells `warn` about the rest. Throws if most of the model is not in
  /// the file.
  void load_into(Module& model, const Recipe& recipe, const std::set<std::string>& stale, const Warn& warn) const;

  std::string path;
  StateDict weights;
  bool is_folder = false;
  std::optional<RunDescription> source;        ///< The run that made them, if the file is one of a run's own.
  std::optional<Normalization> normalization;  ///< From a hub model's config.
};

}  // namespace halftone::train
