// MobileNetV2 (Sandler, Howard, Zhu, Zhmoginov and Chen), with torchvision's structure and parameter names.
#pragma once

#include <halftone/halftone.h>

namespace ht = halftone;

inline ht::Conv2d convolution(std::int64_t in, std::int64_t out, int kernel, int stride = 1, std::int64_t groups = 1) {
  ht::Conv2d conv(in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false});
  ht::init::kaiming_normal_(conv.weight(), {.mode = ht::init::Fan::Out});
  return conv;
}

inline ht::Sequential activated(ht::Conv2d conv) {
  const std::int64_t channels = conv.weight().size(0);
  return ht::Sequential(std::move(conv), ht::BatchNorm2d(channels), ht::ReLU6());
}

class InvertedResidual : public ht::Module {
 public:
  InvertedResidual(std::int64_t in, std::int64_t out, int stride, int expansion) : skips_(stride == 1 && in == out) {
    const std::int64_t wide = in * expansion;
    if (expansion > 1) conv_.append(activated(convolution(in, wide, 1)));
    conv_.append(activated(convolution(wide, wide, 3, stride, wide)));
    conv_.append(convolution(wide, out, 1));
    conv_.append(ht::BatchNorm2d(out));
  }

  ht::Tensor forward(const ht::Tensor& x) override { return skips_ ? x + conv_(x) : conv_(x); }

 private:
  ht::Sequential& conv_ = add("conv", ht::Sequential());
  bool skips_;
};

class MobileNetV2 : public ht::Module {
 public:
  explicit MobileNetV2(std::int64_t classes) {
    struct Stage {
      int expansion, channels, blocks, stride;
    };
    std::int64_t in = 32;
    features_.append(activated(convolution(3, in, 3, 2)));
    for (const Stage stage : {Stage{1, 16, 1, 1},
                              {6, 24, 2, 2},
                              {6, 32, 3, 2},
                              {6, 64, 4, 2},
                              {6, 96, 3, 1},
                              {6, 160, 3, 2},
                              {6, 320, 1, 1}}) {
      for (int block = 0; block < stage.blocks; ++block, in = stage.channels)
        features_.append(InvertedResidual(in, stage.channels, block == 0 ? stage.stride : 1, stage.expansion));
    }
    features_.append(activated(convolution(in, 1280, 1)));
    const ht::Linear& linear = classifier_.append(ht::Linear(1280, classes));
    ht::init::normal_(linear.weight(), 0, 0.01);
    ht::init::constant_(linear.bias(), 0);
  }

  ht::Tensor forward(const ht::Tensor& x) override {
    return classifier_(adaptive_avg_pool2d(features_(x), 1).flatten(1));
  }

 private:
  ht::Sequential& features_ = add("features", ht::Sequential());
  ht::Sequential& classifier_ = add("classifier", ht::Sequential(ht::Dropout(0.2)));
};
