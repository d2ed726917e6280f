// Pretrained weights from huggingface.co, which a user names as hf:OWNER/NAME or hf:OWNER/NAME@REVISION.
#pragma once

#include <halftone/data/loader.h>

namespace halftone::train {

inline bool is_hub_name(const std::string& weights) { return weights.starts_with("hf:"); }

struct HubModel {
  std::string path;  ///< Of the weights in the cache.
  // What the model's config says about its images, if anything.
  std::optional<Normalization> normalization{};
  std::optional<AugmentOptions> framing{};  ///< The size, `center_crop` and `bicubic`.
};

/// Downloads the model unless the cache has a sound copy, and then tells `note` first.
const HubModel& hub_model(const std::string& name, const std::function<void(const std::string&)>& note = {});

}  // namespace halftone::train
