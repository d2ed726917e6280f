// Reference image classifiers, written with the public API alone.
#pragma once

#include <halftone/core/module.h>

namespace halftone::models {

struct ClassifierOptions {
  std::int64_t classes = 10;
  std::int64_t channels = 3;
  // Only small_cnn, speedrun and vit_small depend on the image size.
  std::int64_t height = 32;
  std::int64_t width = 32;
};

/// Four conv-ReLU-BN layers, a max pool and two linear layers, with dropout.
std::unique_ptr<Module> small_cnn(const ClassifierOptions& options = {});

/// The network of Keller Jordan's airbench, for images of at least 9x9: a 2x2 convolution named `whiten`, whose frozen
/// weight is for init::whiten_, three stages of two convolutions around a max pool, and a linear `head`.
std::unique_ptr<Module> speedrun(const ClassifierOptions& options = {});

// The ResNets use torchvision's parameter names and initialisation.

/// Three stages of 16, 32 and 64 channels for small images, with one block each or three.
std::unique_ptr<Module> resnet8(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnet20(const ClassifierOptions& options = {});
/// ResNet-18 with a 3x3 stem and no pooling after it.
std::unique_ptr<Module> resnet18_cifar(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnet18(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnet34(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnet50(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnet101(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnet152(const ClassifierOptions& options = {});
std::unique_ptr<Module> resnext50_32x4d(const ClassifierOptions& options = {});

/// Zagoruyko and Komodakis's WRN-28-10 for small images, with pre-activation blocks and no dropout.
std::unique_ptr<Module> wide_resnet28_10(const ClassifierOptions& options = {});

// These three also have torchvision's parameter names and initialisation.
std::unique_ptr<Module> mobilenet_v2(const ClassifierOptions& options = {});
std::unique_ptr<Module> efficientnet_b0(const ClassifierOptions& options = {});
std::unique_ptr<Module> convnext_tiny(const ClassifierOptions& options = {});

/// timm's vit_small_patch16_224, with its parameter names. It takes only images of the size in `options`.
std::unique_ptr<Module> vit_small(const ClassifierOptions& options = {});

}  // namespace halftone::models
