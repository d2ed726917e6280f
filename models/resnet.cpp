#include <halftone/core/ops.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

#include "models/residual_blocks.h"

namespace halftone::models {

using residual::BasicBlock, residual::Bottleneck, residual::convolution, std::int64_t;

namespace {

struct Stem {
  int64_t kernel;
  int64_t stride;
  bool pools;
};
constexpr Stem kCifarStem{3, 1, false};
constexpr Stem kImageNetStem{7, 2, true};

template <class Block>
class ResNet : public Module {
 public:
  /// Each stage after the first doubles the width and halves the size.
  ResNet(const ClassifierOptions& options, Stem stem, int64_t width, const std::vector<int>& blocks_per_stage)
      : stem_(stem),
        conv1_(add("conv1", convolution(options.channels, width, stem.kernel, stem.stride))),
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
    if (stem_.pools) x = max_pool2d(x, 3, {.stride = 2, .padding = 1});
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

}  // namespace

std::unique_ptr<Module> resnet8(const ClassifierOptions& options) {
  return std::make_unique<ResNet<BasicBlock>>(options, kCifarStem, 16, std::vector{1, 1, 1});
}

std::unique_ptr<Module> resnet20(const ClassifierOptions& options) {
  return std::make_unique<ResNet<BasicBlock>>(options, kCifarStem, 16, std::vector{3, 3, 3});
}

std::unique_ptr<Module> resnet18_cifar(const ClassifierOptions& options) {
  return std::make_unique<ResNet<BasicBlock>>(options, kCifarStem, 64, std::vector{2, 2, 2, 2});
}

std::unique_ptr<Module> resnet18(const ClassifierOptions& options) {
  return std::make_unique<ResNet<BasicBlock>>(options, kImageNetStem, 64, std::vector{2, 2, 2, 2});
}

std::unique_ptr<Module> resnet50(const ClassifierOptions& options) {
  return std::make_unique<ResNet<Bottleneck>>(options, kImageNetStem, 64, std::vector{3, 4, 6, 3});
}

}  // namespace halftone::models
