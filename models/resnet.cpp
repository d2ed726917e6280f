// Residual networks (He, Zhang, Ren and Sun, 2016), with the stride on the 3x3 convolution as in torchvision.
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

namespace halftone::models {
namespace {

using std::int64_t;

Conv2d convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  Conv2d layer(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
  init::kaiming_normal_(layer.weight(), {.mode = init::Fan::Out});
  return layer;
}

/// Empty, and so the identity, where the block keeps the shape.
Sequential shortcut(int64_t in, int64_t out, int64_t stride) {
  if (in == out && stride == 1) return {};
  return Sequential(convolution(in, out, 1, stride), BatchNorm2d(out));
}

struct BasicBlock : Module {
  static constexpr int64_t kExpansion = 1;

  BasicBlock(int64_t in, int64_t width, int64_t stride)
      : conv1(add("conv1", convolution(in, width, 3, stride))),
        bn1(add("bn1", BatchNorm2d(width))),
        conv2(add("conv2", convolution(width, width, 3))),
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

  Bottleneck(int64_t in, int64_t width, int64_t stride)
      : conv1(add("conv1", convolution(in, width, 1))),
        bn1(add("bn1", BatchNorm2d(width))),
        conv2(add("conv2", convolution(width, width, 3, stride))),
        bn2(add("bn2", BatchNorm2d(width))),
        conv3(add("conv3", convolution(width, width * kExpansion, 1))),
        bn3(add("bn3", BatchNorm2d(width * kExpansion))),
        downsample(add("downsample", shortcut(in, width * kExpansion, stride))) {}

  Tensor forward(const Tensor& x) override {
    const Tensor y = bn3(conv3(relu(bn2(conv2(relu(bn1(conv1(x))))))));
    return relu(y + downsample(x));
  }

  Conv2d& conv1;
  BatchNorm2d& bn1;
  Conv2d& conv2;
  BatchNorm2d& bn2;
  Conv2d& conv3;
  BatchNorm2d& bn3;
  Sequential& downsample;
};

enum class Stem : std::uint8_t {
  Small,  ///< 3x3, keeping the image's size.
  Large,  ///< 7x7 and a max pool, to a quarter of it.
};

template <class Block>
class ResNet : public Module {
 public:
  /// Each stage after the first doubles the width and halves the size.
  ResNet(const ClassifierOptions& options, Stem stem, int64_t width, const std::vector<int>& blocks_per_stage)
      : stem_(stem),
        conv1_(add("conv1", stem == Stem::Large ? convolution(options.channels, width, 7, 2)
                                                : convolution(options.channels, width, 3))),
        bn1_(add("bn1", BatchNorm2d(width))) {
    int64_t channels = width;
    for (const int blocks : blocks_per_stage) {
      Sequential& stage = add("layer" + std::to_string(stages_.size() + 1), Sequential());
      for (int block = 0; block < blocks; ++block) {
        stage.append(Block(channels, width, block == 0 && !stages_.empty() ? 2 : 1));
        channels = width * Block::kExpansion;
      }
      stages_.push_back(&stage);
      width *= 2;
    }
    fc_ = &add("fc", Linear(channels, options.classes));
  }

 protected:
  Tensor forward(const Tensor& images) override {
    Tensor x = relu(bn1_(conv1_(images)));
    if (stem_ == Stem::Large) x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
    for (Sequential* stage : stages_) x = (*stage)(x);
    return (*fc_)(adaptive_avg_pool2d(x, 1).flatten(1));
  }

 private:
  Stem stem_;
  Conv2d& conv1_;
  BatchNorm2d& bn1_;
  std::vector<Sequential*> stages_;
  Linear* fc_ = nullptr;
};

template <class Block>
std::unique_ptr<Module> resnet(const ClassifierOptions& options, Stem stem, int64_t width,
                               const std::vector<int>& blocks) {
  return std::make_unique<ResNet<Block>>(options, stem, width, blocks);
}

}  // namespace

std::unique_ptr<Module> resnet8(const ClassifierOptions& options) {
  return resnet<BasicBlock>(options, Stem::Small, 16, {1, 1, 1});
}

std::unique_ptr<Module> resnet20(const ClassifierOptions& options) {
  return resnet<BasicBlock>(options, Stem::Small, 16, {3, 3, 3});
}

std::unique_ptr<Module> resnet18_cifar(const ClassifierOptions& options) {
  return resnet<BasicBlock>(options, Stem::Small, 64, {2, 2, 2, 2});
}

std::unique_ptr<Module> resnet18(const ClassifierOptions& options) {
  return resnet<BasicBlock>(options, Stem::Large, 64, {2, 2, 2, 2});
}

std::unique_ptr<Module> resnet50(const ClassifierOptions& options) {
  return resnet<Bottleneck>(options, Stem::Large, 64, {3, 4, 6, 3});
}

}  // namespace halftone::models
