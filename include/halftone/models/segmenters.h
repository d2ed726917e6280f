// Reference networks for semantic segmentation, written with the public API alone.
#pragma once

#include <halftone/core/module.h>

namespace halftone::models {

struct SegmenterOptions {
  std::int64_t classes = 19;
  std::int64_t channels = 3;
  bool auxiliary = false;  ///< A second head, on an earlier stage, for training. Only deeplabv3 has one.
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
/// torchvision's DenseNet-121 as `features`, and a light decoder over its four dense blocks. Images are 32x32 or more.
std::unique_ptr<Segmenter> densenet121_seg(const SegmenterOptions& options = {});

}  // namespace halftone::models
