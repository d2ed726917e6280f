#include "train/setup/augment_flags.h"

#include <array>

#include "core/base/check.h"

namespace halftone::train {
namespace {

using detail::fail;

constexpr std::array<std::pair<const char*, AugmentPolicy>, 3> kPolicies{
    {{"none", AugmentPolicy::None}, {"rand", AugmentPolicy::Rand}, {"trivial", AugmentPolicy::Trivial}}};

const char* policy_name(AugmentPolicy policy) {
  return std::ranges::find_if(kPolicies, [policy](const auto& named) { return named.second == policy; })->first;
}

void apply_to_crop(const AugmentFlags& flags, Recipe& recipe) {
  if (const std::vector<double>& jitter = flags.color_jitter; !jitter.empty()) {
    if (jitter.size() != 1 || !(jitter[0] >= 0 && jitter[0] <= 1))
      fail("--color-jitter", "takes one number from 0 to 1 for {}", recipe.model);
    recipe.crop.color_jitter = jitter[0];
  }
  if (const std::vector<double>& range = flags.scale_jitter; !range.empty()) {
    if (range.size() != 2 || !(range[0] > 0 && range[0] <= range[1] && range[1] <= 16))
      fail("--scale-jitter", "takes the least and the largest factor, above 0 and up to 16, such as 0.5,2");
    recipe.crop.min_scale = range[0];
    recipe.crop.max_scale = range[1];
  }
}

void apply_to_images(const AugmentFlags& flags, Recipe& recipe) {
  AugmentOptions& augment = recipe.augment;
  augment.min_area = flags.min_area.value_or(augment.min_area);
  augment.center_crop = flags.center_crop.value_or(augment.center_crop);
  if (!flags.interpolation.empty()) augment.bicubic = flags.interpolation == "bicubic";
  if (const std::vector<double>& jitter = flags.color_jitter; !jitter.empty()) {
    const bool has_four = jitter.size() == 4;
    if (!has_four && jitter.size() != 1)
      fail("--color-jitter", "takes one number, or four: the brightness, the contrast, the saturation and the hue");
    augment.brightness = jitter[0];
    augment.contrast = jitter[has_four ? 1 : 0];
    augment.saturation = jitter[has_four ? 2 : 0];
    augment.hue = has_four ? jitter[3] : 0;
  }
  for (const auto& [name, policy] : kPolicies) {
    if (flags.policy == name) augment.policy = policy;
  }
  if (flags.magnitude && flags.policy.empty() && augment.policy != AugmentPolicy::Rand)
    fail("--magnitude", "needs --auto-augment rand");
  if (augment.policy == AugmentPolicy::Rand) augment.magnitude = flags.magnitude.value_or(augment.magnitude);
  recipe.shift = flags.shift.value_or(recipe.shift);
  augment.erase = flags.erase.value_or(augment.erase);
  augment.mixup = flags.mixup.value_or(augment.mixup);
  augment.cutmix = flags.cutmix.value_or(augment.cutmix);
  recipe.grow = flags.grow;
}

Record all_settings(const Recipe& recipe) {
  if (recipe.segments() || recipe.detector) {
    const CropOptions& crop = recipe.crop;
    return {{"color-jitter", crop.color_jitter}, {"scale-jitter", {crop.min_scale, crop.max_scale}}};
  }
  const AugmentOptions& augment = recipe.augment;
  return {{"min-area", augment.min_area},
          {"center-crop", augment.center_crop},
          {"interpolation", augment.bicubic ? "bicubic" : "bilinear"},
          {"color-jitter", {augment.brightness, augment.contrast, augment.saturation, augment.hue}},
          {"auto-augment", policy_name(augment.policy)},
          {"magnitude", augment.magnitude},
          {"shift", recipe.shift},
          {"erase", augment.erase},
          {"mixup", augment.mixup},
          {"cutmix", augment.cutmix},
          {"grow", recipe.grow}};
}

}  // namespace

void apply_flags(const AugmentFlags& flags, Recipe& recipe) {
  using enum ModelKind;
  refuse_unless({Classifier, MultiLabel, Other}, recipe,
                {{"--min-area", flags.min_area.has_value()},
                 {"--center-crop", flags.center_crop.has_value()},
                 {"--interpolation", !flags.interpolation.empty()},
                 {"--auto-augment", !flags.policy.empty()},
                 {"--magnitude", flags.magnitude.has_value()},
                 {"--shift", flags.shift.has_value()},
                 {"--erase", flags.erase.has_value()},
                 {"--mixup", flags.mixup.has_value()},
                 {"--cutmix", flags.cutmix.has_value()},
                 {"--grow", !flags.grow.empty()}});
  refuse_unless({Segmenter, Detector}, recipe, {{"--scale-jitter", !flags.scale_jitter.empty()}});
  recipe.segments() || recipe.detector ? apply_to_crop(flags, recipe) : apply_to_images(flags, recipe);
}

Record augment_settings(const Recipe& recipe, const Recipe& usual) {
  const Record own = all_settings(recipe);
  const Record unchanged = all_settings(usual);
  Record settings = Record::object();
  for (const auto& [flag, value] : own.items()) {
    if (value != unchanged.at(flag)) settings[flag] = value;
  }
  return settings;
}

Record all_fields(const AugmentOptions& augment) {
  // A new member fails to compile here.
  const auto& [height, width, growth, min_area, max_aspect, center_crop, bicubic, brightness, contrast, saturation, hue,
               policy, operations, magnitude, erase, mixup, cutmix] = augment;
  return {{"height", height},
          {"width", width},
          {"growth", growth},
          {"min_area", min_area},
          {"max_aspect", max_aspect},
          {"center_crop", center_crop},
          {"bicubic", bicubic},
          {"brightness", brightness},
          {"contrast", contrast},
          {"saturation", saturation},
          {"hue", hue},
          {"policy", policy_name(policy)},
          {"operations", operations},
          {"magnitude", magnitude},
          {"erase", erase},
          {"mixup", mixup},
          {"cutmix", cutmix}};
}

std::vector<double> growth_through(const std::vector<std::int64_t>& heights, std::int64_t full, std::int64_t epochs) {
  for (const std::int64_t height : heights) {
    if (height < 1 || height > full) fail("--grow", "{} is not a height from 1 to the images' {}", height, full);
  }
  const std::int64_t stages = std::ssize(heights) + 1;
  if (epochs < stages) fail("--grow", "needs an epoch for each of its {} sizes, and the run has {}", stages, epochs);
  std::vector<double> growth;
  for (std::int64_t epoch = 0; epoch * stages / epochs < stages - 1; ++epoch)
    growth.push_back(static_cast<double>(heights[epoch * stages / epochs]) / static_cast<double>(full));
  return growth;
}

}  // namespace halftone::train
