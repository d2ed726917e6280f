// The four stages of torchvision's ResNets, which the segmenters and the detectors take as their backbones.
#pragma once

#include <array>

#include "models/residual_blocks.h"

namespace halftone::models::residual {

struct Architecture {
  const char* name;
  std::array<int, 4> blocks;  ///< In each stage.
  bool has_bottlenecks = true;
  /// With more than one, a bottleneck is ResNeXt's (Xie, Girshick, Dollár, Tu and He, 2017), and twice as wide inside.
  int64_t groups = 1;

  int64_t channels(int stage) const { return int64_t{has_bottlenecks ? 256 : 64} << stage; }

  /// With a dilation, the first block still has that of the stage before.
  Sequential stage(int index, int64_t stride, int64_t dilation = 1) const {
    Sequential layers;
    for (int block = 0; block < blocks.at(index); ++block) {
      const int64_t in = block > 0 ? channels(index) : index > 0 ? channels(index - 1) : 64;
      const int64_t own_stride = block == 0 ? stride : 1;
      const int64_t own_dilation = block == 0 ? std::max<int64_t>(dilation / 2, 1) : dilation;
      if (has_bottlenecks) {
        layers.append(Bottleneck(in, int64_t{64} << index, own_stride, own_dilation, groups));
      } else {
        layers.append(BasicBlock(in, channels(index), own_stride, own_dilation));
      }
    }
    return layers;
  }
};

/// An empty name means resnet50.
inline Architecture architecture(const std::string& name) {
  constexpr Architecture kAll[] = {{"resnet18", {2, 2, 2, 2}, false}, {"resnet34", {3, 4, 6, 3}, false},
                                   {"resnet50", {3, 4, 6, 3}},        {"resnet101", {3, 4, 23, 3}},
                                   {"resnet152", {3, 8, 36, 3}},      {"resnext50_32x4d", {3, 4, 6, 3}, true, 32}};
  std::string known;
  for (const Architecture& each : kAll) {
    if (each.name == (name.empty() ? "resnet50" : name)) return each;
    known += (known.empty() ? "" : ", ") + std::string(each.name);
  }
  throw Error(name + ": there is no such backbone. The backbones are " + known);
}

}  // namespace halftone::models::residual
