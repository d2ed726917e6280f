#include <halftone/core/ops.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

#include "models/resnet_stages.h"

namespace halftone::models {

using residual::convolution, std::int64_t;

namespace {

struct Stem {
  int64_t kernel;
  int64_t stride;
  bool pools;
  int64_t width = 64;
};

class ResNet : public Module {
 public:
  /// `make_stage` gives the blocks of a stage, and `channels` those that the last stage ends in.
  ResNet(const ClassifierOptions& options, Stem stem, int stages, const std::function<Sequential(int)>& make_stage,
         int64_t channels)
      : stem_(stem),
        conv1_(add("conv1", convolution(options.channels, stem.width, stem.kernel, stem.stride))),
        bn1_(add("bn1", BatchNorm2d(stem.width))) {
    for (int stage = 0; stage < stages; ++stage)
      stages_.push_back(&add("layer" + std::to_string(stage + 1), make_stage(stage)));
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

std::unique_ptr<Module> four_stages(const ClassifierOptions& options, const char* name, Stem stem = {7, 2, true}) {
  const residual::Architecture layout = residual::architecture(name);
  const auto stage = [&](int index) { return layout.stage(index, index > 0 ? 2 : 1); };
  return std::make_unique<ResNet>(options, stem, 4, stage, layout.channels(3));
}

/// Each stage after the first doubles the width and halves the size.
std::unique_ptr<Module> three_stages(const ClassifierOptions& options, std::size_t blocks) {
  constexpr Stem kStem{3, 1, false, 16};
  const auto stage = [&](int index) {
    const int64_t width = kStem.width << index;
    Sequential layers(residual::BasicBlock(index > 0 ? width / 2 : width, width, index > 0 ? 2 : 1));
    while (layers.size() < blocks) layers.append(residual::BasicBlock(width, width, 1));
    return layers;
  };
  return std::make_unique<ResNet>(options, kStem, 3, stage, 4 * kStem.width);
}

}  // namespace

std::unique_ptr<Module> resnet8(const ClassifierOptions& options) { return three_stages(options, 1); }
std::unique_ptr<Module> resnet20(const ClassifierOptions& options) { return three_stages(options, 3); }
std::unique_ptr<Module> resnet18_cifar(const ClassifierOptions& options) {
  return four_stages(options, "resnet18", {3, 1, false});
}
std::unique_ptr<Module> resnet18(const ClassifierOptions& options) { return four_stages(options, "resnet18"); }
std::unique_ptr<Module> resnet34(const ClassifierOptions& options) { return four_stages(options, "resnet34"); }
std::unique_ptr<Module> resnet50(const ClassifierOptions& options) { return four_stages(options, "resnet50"); }
std::unique_ptr<Module> resnet101(const ClassifierOptions& options) { return four_stages(options, "resnet101"); }
std::unique_ptr<Module> resnet152(const ClassifierOptions& options) { return four_stages(options, "resnet152"); }
std::unique_ptr<Module> resnext50_32x4d(const ClassifierOptions& options) {
  return four_stages(options, "resnext50_32x4d");
}

}  // namespace halftone::models
