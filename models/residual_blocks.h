// The blocks of residual networks (He, Zhang, Ren and Sun, 2016), with the stride on the 3x3 convolution as in
// torchvision.
#pragma once

#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/norm.h>

namespace halftone::models::residual {

using std::int64_t;

inline Conv2d convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t dilation = 1,
                          int64_t groups = 1) {
  Conv2d layer(
      in, out, kernel,
      {.stride = stride, .padding = kernel / 2 * dilation, .dilation = dilation, .groups = groups, .bias = false});
  init::kaiming_normal_(layer.weight(), {.mode = init::Fan::Out});
  return layer;
}

/// Empty, and so the identity, where the block keeps the shape.
inline Sequential shortcut(int64_t in, int64_t out, int64_t stride) {
  if (in == out && stride == 1) return {};
  return Sequential(convolution(in, out, 1, stride), BatchNorm2d(out));
}

struct BasicBlock : Module {
  BasicBlock(int64_t in, int64_t width, int64_t stride, int64_t dilation = 1)
      : conv1(add("conv1", convolution(in, width, 3, stride, dilation))),
        bn1(add("bn1", BatchNorm2d(width))),
        conv2(add("conv2", convolution(width, width, 3, 1, dilation))),
        bn2(add("bn2", BatchNorm2d(width))),
        downsample(add("downsample", shortcut(in, width, stride))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor y = bn2(conv2(relu(bn1(conv1(x)))));
    return relu(y + downsample(x));
  }

  Conv2d& conv1;
  BatchNorm2d& bn1;
  Conv2d& conv2;
  BatchNorm2d& bn2;
  Sequential& downsample;
};

struct Bottleneck : Module {
  static constexpr int64_t kExpansion = 4;

  /// With groups it is twice as wide inside.
  Bottleneck(int64_t in, int64_t width, int64_t stride, int64_t dilation = 1, int64_t groups = 1)
      : inside(groups > 1 ? 2 * width : width),
        conv1(add("conv1", convolution(in, inside, 1))),
        bn1(add("bn1", BatchNorm2d(inside))),
        conv2(add("conv2", convolution(inside, inside, 3, stride, dilation, groups))),
        bn2(add("bn2", BatchNorm2d(inside))),
        conv3(add("conv3", convolution(inside, width * kExpansion, 1))),
        bn3(add("bn3", BatchNorm2d(width * kExpansion))),
        downsample(add("downsample", shortcut(in, width * kExpansion, stride))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor y = bn3(conv3(relu(bn2(conv2(relu(bn1(conv1(x))))))));
    return relu(y + downsample(x));
  }

  int64_t inside;
  Conv2d& conv1;
  BatchNorm2d& bn1;
  Conv2d& conv2;
  BatchNorm2d& bn2;
  Conv2d& conv3;
  BatchNorm2d& bn3;
  Sequential& downsample;
};

}  // namespace halftone::models::residual
