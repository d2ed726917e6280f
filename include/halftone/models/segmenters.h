// Reference networks for semantic segmentation, written with the public API alone.
#pragma once

#include <halftone/core/module.h>

namespace halftone::models {

struct SegmenterOptions {
  std::int64_t classes = 19;
  std::int64_t channels = 3;
  bool auxiliary = false;  ///< A second head, on an earlier stage, for training. Only the DeepLabs have one.
  /// For the DeepLabs: resnet18, resnet34, resnet50, resnet101, resnet152 or resnext50_32x4d. Empty for resnet50.
  std::string backbone{};
};

/// Called on images, it gives [N, classes, H, W] scores at their size.
class Segmenter : public Module {
 public:
  struct Scores {
    Tensor out;
    Tensor aux;  ///< Undefined without an auxiliary head.
  };
  Scores scores(const Tensor& images) {
    const Scope scope(*this);
    return score(images, true);
  }

 protected:
  Tensor forward(const Tensor& images) override { return score(images, false).out; }
  virtual Scores score(const Tensor& images, bool with_auxiliary) = 0;
};

/// torchvision's deeplabv3_resnet50, with its parameter names. It trains on two images or more.
std::unique_ptr<Segmenter> deeplabv3(const SegmenterOptions& options = {});
/// DeepLabV3+ at an output stride of 16, whose decoder adds the first stage's features. It too trains on two or more.
std::unique_ptr<Segmenter> deeplabv3plus(const SegmenterOptions& options = {});
// SegFormer on MiT-B0 and MiT-B2, as the transformers package computes it. Images are 29x29 or more.
std::unique_ptr<Segmenter> segformer_b0(const SegmenterOptions& options = {});
std::unique_ptr<Segmenter> segformer_b2(const SegmenterOptions& options = {});
/// torchvision's DenseNet-121 as `features`, and a light decoder over its four dense blocks. Images are 32x32 or more.
std::unique_ptr<Segmenter> densenet121_seg(const SegmenterOptions& options = {});

}  // namespace halftone::models
