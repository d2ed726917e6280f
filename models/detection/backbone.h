// A residual network under a feature pyramid (Lin, Dollár, Girshick, He, Hariharan and Belongie, 2017).
#pragma once

#include <halftone/layers/container.h>
#include <halftone/models/detectors.h>

#include "models/resnet_stages.h"

namespace halftone::models::detection {

constexpr std::int64_t kPyramidWidth = 256;

struct Trunk {
  residual::Architecture layout;
  /// Its blocks are ResNeXt's at 32x8d, and deformable after the first stage.
  bool is_deformable = false;
};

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
