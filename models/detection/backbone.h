// A residual network under a feature pyramid (Lin, Dollár, Girshick, He, Hariharan and Belongie, 2017).
#pragma once

#include <halftone/layers/container.h>
#include <halftone/models/detectors.h>

namespace halftone::models::detection {

constexpr std::int64_t kPyramidWidth = 256;

struct Trunk {
  int blocks[4];  ///< In each stage.
  bool grouped;   ///< ResNeXt's blocks, deformable after the first stage, in place of ResNet's bottlenecks.
};
constexpr Trunk kResNet50{{3, 4, 6, 3}, false};
constexpr Trunk kDeformableResNeXt152{{3, 8, 36, 3}, true};

class Backbone : public Module {
 public:
  Backbone(Trunk trunk, const DetectorOptions& options);

  /// Returns five feature maps, at strides of 4 to 64.
  std::vector<Tensor> operator()(const Tensor& images);

 private:
  class Body;
  class Pyramid;

  Body& body_;
  Pyramid& pyramid_;
};

}  // namespace halftone::models::detection
