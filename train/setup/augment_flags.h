// The flags that change a recipe's augmentation.
#pragma once

#include "train/base/record.h"
#include "train/config/recipe.h"

namespace halftone::train {

/// What is unset or empty stays as the recipe has it.
struct AugmentFlags {
  std::optional<double> min_area;
  std::optional<double> center_crop;
  std::string interpolation;         ///< "bilinear" or "bicubic".
  std::vector<double> color_jitter;  ///< One for brightness, contrast and saturation, or those three and the hue.
  std::string policy;                ///< "none", "rand" or "trivial".
  std::optional<std::int64_t> magnitude;
  std::optional<std::int64_t> shift;
  std::optional<double> erase;
  std::optional<double> mixup;
  std::optional<double> cutmix;
  std::vector<std::int64_t> grow;
  std::vector<double> scale_jitter;  ///< The least and the largest factor.
};

/// Throws for a flag that is not for this kind of model.
void apply_flags(const AugmentFlags& flags, Recipe& recipe);

/// The flags, by name, that turn the `usual` recipe's augmentation into that of `recipe`.
Record augment_settings(const Recipe& recipe, const Recipe& usual);

/// For a run of fit(), which has no flags. The keys are the members' names.
Record all_fields(const AugmentOptions& augment);

/// AugmentOptions::growth for `--grow`. The epochs are shared equally among the `heights` and the full one.
std::vector<double> growth_through(const std::vector<std::int64_t>& heights, std::int64_t full, std::int64_t epochs);

}  // namespace halftone::train
