#include "models/detection/backbone.h"

#include <halftone/core/ops.h>
#include <halftone/layers/deform_conv.h>
#include <halftone/layers/pool.h>
#include <halftone/layers/resize.h>

namespace halftone::models::detection {
namespace {

using std::int64_t;

constexpr int kStages = 4;

/// ResNeXt's block (Xie, Girshick, Dollár, Tu and He, 2017) in 32 groups, as wide inside as outside. A deformable one
/// starts with offsets of 0, and so takes a plain one's weights.
class GroupedBlock : public Module {
 public:
  GroupedBlock(int64_t in, int64_t width, int64_t stride, bool is_deformable)
      : conv1_(add("conv1", residual::convolution(in, width, 1))), bn1_(add("bn1", BatchNorm2d(width))) {
    const Conv2dOptions grouped{.stride = stride, .padding = 1, .groups = 32, .bias = false};
    if (is_deformable) {
      offsets_ = &add("conv2_offset", Conv2d(width, 2 * 3 * 3, 3, {.stride = stride, .padding = 1}));
      for (const Tensor& parameter : offsets_->parameters()) init::constant_(parameter, 0);
      deformable_ = &add("conv2", DeformConv2d(width, width, 3, grouped));
    } else {
      plain_ = &add("conv2", Conv2d(width, width, 3, grouped));
    }
    init::kaiming_normal_(is_deformable ? deformable_->weight() : plain_->weight(), {.mode = init::Fan::Out});
    bn2_ = &add("bn2", BatchNorm2d(width));
    conv3_ = &add("conv3", residual::convolution(width, width, 1));
    bn3_ = &add("bn3", BatchNorm2d(width));
    // Zero-initialised, or each of fifty blocks with frozen norms would double the variance and overflow FP16.
    init::constant_(bn3_->weight(), 0);
    downsample_ = &add("downsample", residual::shortcut(in, width, stride));
  }

 protected:
  Tensor forward(const Tensor& x) override {
    Tensor y = relu(bn1_(conv1_(x)));
    y = plain_ != nullptr ? (*plain_)(y) : (*deformable_)(y, (*offsets_)(y));
    y = (*bn3_)((*conv3_)(relu((*bn2_)(y))));
    return relu(y + (*downsample_)(x));
  }

 private:
  Conv2d& conv1_;
  BatchNorm2d& bn1_;
  Conv2d* plain_ = nullptr;
  Conv2d* offsets_ = nullptr;
  DeformConv2d* deformable_ = nullptr;
  BatchNorm2d* bn2_;
  Conv2d* conv3_;
  BatchNorm2d* bn3_;
  Sequential* downsample_;
};

Sequential make_stage(const Trunk& trunk, int stage) {
  const residual::Architecture& layout = trunk.layout;
  if (!trunk.is_deformable) return layout.stage(stage, stage > 0 ? 2 : 1);
  Sequential blocks;
  for (int block = 0; block < layout.blocks.at(stage); ++block) {
    const int64_t in = block > 0 ? layout.channels(stage) : stage > 0 ? layout.channels(stage - 1) : 64;
    blocks.append(GroupedBlock(in, layout.channels(stage), block == 0 && stage > 0 ? 2 : 1, stage > 0));
  }
  return blocks;
}

Sequential pyramid_convolution(int64_t in, int64_t kernel) {
  Conv2d layer(in, kPyramidWidth, kernel, {.padding = kernel / 2});
  init::kaiming_uniform_(layer.weight(), {.negative_slope = 1});
  init::constant_(layer.bias(), 0);
  return Sequential(std::move(layer));
}

}  // namespace

class Backbone::Body : public Module {
 public:
  Body(Trunk trunk, const DetectorOptions& options) {
    if (options.frozen_stages > 0) {
      conv1_.freeze();
      bn1_.freeze();
    }
    for (int stage = 0; stage < kStages; ++stage) {
      stages_.push_back(&add("layer" + std::to_string(stage + 1), make_stage(trunk, stage)));
      if (stage + 1 < options.frozen_stages) stages_.back()->freeze();
    }
    constexpr std::string_view kOfNorm = ".running_mean";
    for (const auto& [name, buffer] : named_buffers()) {
      if (options.frozen_norms && name.ends_with(kOfNorm)) at(name.substr(0, name.size() - kOfNorm.size())).freeze();
    }
  }

  std::vector<Tensor> operator()(const Tensor& images) {
    const Scope scope(*this);
    Tensor x = max_pool2d(relu(bn1_(conv1_(images))), 3, {.stride = 2, .padding = 1});
    std::vector<Tensor> results;
    for (Module* stage : stages_) results.push_back(x = (*stage)(x));
    return results;
  }

 private:
  Conv2d& conv1_ = add("conv1", residual::convolution(3, 64, 7, 2));
  BatchNorm2d& bn1_ = add("bn1", BatchNorm2d(64));
  std::vector<Module*> stages_;
};

class Backbone::Pyramid : public Module {
 public:
  explicit Pyramid(const residual::Architecture& layout) {
    for (int stage = 0; stage < kStages; ++stage) {
      lateral_.append(pyramid_convolution(layout.channels(stage), 1));
      smoothing_.append(pyramid_convolution(kPyramidWidth, 3));
    }
  }

  std::vector<Tensor> operator()(const std::vector<Tensor>& stages) {
    const Scope scope(*this);
    std::vector<Tensor> levels(kStages);
    Tensor above;
    for (int stage = kStages - 1; stage >= 0; --stage) {
      const Tensor own = lateral_[stage](stages[stage]);
      above = above.defined() ? own + interpolate(above, {own.size(2), own.size(3)}) : own;
      levels[stage] = smoothing_[stage](above);
    }
    levels.push_back(max_pool2d(levels.back(), 1, {.stride = 2}));
    return levels;
  }

 private:
  Sequential& lateral_ = add("inner_blocks", Sequential());
  Sequential& smoothing_ = add("layer_blocks", Sequential());
};

Backbone::Backbone(Trunk trunk, const DetectorOptions& options)
    : body_(add("body", Body(trunk, options))), pyramid_(add("fpn", Pyramid(trunk.layout))) {}

std::vector<Tensor> Backbone::operator()(const Tensor& images) {
  const Scope scope(*this);
  return pyramid_(body_(images));
}

}  // namespace halftone::models::detection
