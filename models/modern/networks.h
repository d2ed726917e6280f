// Networks with depthwise convolutions, layer norms and attention, which `halftone bench` times.
#pragma once

#include <halftone/models/classifiers.h>

namespace halftone::models {

// These two have torchvision's parameter names and initialisation.
std::unique_ptr<Module> efficientnet_b0(const ClassifierOptions& options);
std::unique_ptr<Module> convnext_tiny(const ClassifierOptions& options);

/// timm's vit_small_patch16_224, with its parameter names. It takes images of the size in `options` only.
std::unique_ptr<Module> vit_small(const ClassifierOptions& options);

/// MiT-B0 and the all-MLP decoder. It gives [N, classes, H, W] scores at the size of the images, 32x32 or more.
std::unique_ptr<Module> segformer_b0(const ClassifierOptions& options);

}  // namespace halftone::models
