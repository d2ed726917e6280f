// WRN-28-10 (Zagoruyko and Komodakis, 2016).
#include <halftone/core/ops.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

#include "models/residual_blocks.h"

namespace halftone::models {
namespace {

/// Each convolution comes after its norm and ReLU. A shortcut that projects starts after the first two as well.
struct PreActivationBlock : Module {
  PreActivationBlock(std::int64_t in, std::int64_t width, std::int64_t stride)
      : bn1(add("bn1", BatchNorm2d(in))),
        conv1(add("conv1", residual::convolution(in, width, 3, stride))),
        bn2(add("bn2", BatchNorm2d(width))),
        conv2(add("conv2", residual::convolution(width, width, 3))),
        shortcut(in != width ? &add("shortcut", residual::convolution(in, width, 1, stride)) : nullptr) {}

  Tensor forward(const Tensor& x) override {
    const Tensor activated = relu(bn1(x));
    return conv2(relu(bn2(conv1(activated)))) + (shortcut != nullptr ? (*shortcut)(activated) : x);
  }

  BatchNorm2d& bn1;
  Conv2d& conv1;
  BatchNorm2d& bn2;
  Conv2d& conv2;
  Conv2d* shortcut;
};

Sequential wide_stage(std::int64_t in, std::int64_t width, std::int64_t stride) {
  Sequential blocks(PreActivationBlock(in, width, stride));
  while (blocks.size() < 4) blocks.append(PreActivationBlock(width, width, 1));
  return blocks;
}

struct WideResNet : Module {
  explicit WideResNet(const ClassifierOptions& options)
      : conv1(add("conv1", residual::convolution(options.channels, 16, 3))),
        fc(add("fc", Linear(640, options.classes))) {
    init::constant_(fc.bias(), 0);
  }

  Tensor forward(const Tensor& images) override {
    return fc(adaptive_avg_pool2d(relu(bn(layer3(layer2(layer1(conv1(images)))))), 1).flatten(1));
  }

  Conv2d& conv1;
  Sequential& layer1 = add("layer1", wide_stage(16, 160, 1));
  Sequential& layer2 = add("layer2", wide_stage(160, 320, 2));
  Sequential& layer3 = add("layer3", wide_stage(320, 640, 2));
  BatchNorm2d& bn = add("bn", BatchNorm2d(640));
  Linear& fc;
};

}  // namespace

std::unique_ptr<Module> wide_resnet28_10(const ClassifierOptions& options) {
  return std::make_unique<WideResNet>(options);
}

}  // namespace halftone::models
