// DeepLabV3 (Chen, Papandreou, Schroff and Adam, 2017) on a ResNet-50 whose last two stages dilate instead of striding.
#include <halftone/core/ops.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/pool.h>
#include <halftone/layers/resize.h>
#include <halftone/models/segmenters.h>

#include "models/residual_blocks.h"

namespace halftone::models {
namespace {

using std::int64_t;

constexpr int64_t kHeadWidth = 256;

Tensor resized_like(const Tensor& x, const Tensor& like) {
  return interpolate(x, {like.size(2), like.size(3)}, {.mode = Interpolation::Bilinear});
}

/// The first block strides, and still has the dilation of the stage before.
Sequential stage(int64_t in, int64_t width, int blocks, int64_t stride, int64_t dilation) {
  Sequential layers(residual::Bottleneck(in, width, stride, std::max<int64_t>(dilation / 2, 1)));
  while (--blocks > 0) layers.append(residual::Bottleneck(4 * width, width, 1, dilation));
  return layers;
}

struct DilatedBackbone : Module {
  explicit DilatedBackbone(int64_t channels) : conv1(add("conv1", residual::convolution(channels, 64, 7, 2))) {}

  /// The results of the last two stages, at an eighth of the size.
  std::pair<Tensor, Tensor> operator()(const Tensor& images) {
    const Scope scope(*this);
    const Tensor third = layer3(layer2(layer1(max_pool2d(relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1}))));
    return {third, layer4(third)};
  }

  Conv2d& conv1;
  BatchNorm2d& bn1 = add("bn1", BatchNorm2d(64));
  Sequential& layer1 = add("layer1", stage(64, 64, 3, 1, 1));
  Sequential& layer2 = add("layer2", stage(256, 128, 4, 2, 1));
  Sequential& layer3 = add("layer3", stage(512, 256, 6, 1, 2));
  Sequential& layer4 = add("layer4", stage(1024, 512, 3, 1, 4));
};

void append_conv_norm_relu(Sequential& layers, int64_t in, int64_t kernel, int64_t dilation = 1) {
  layers.append(
      Conv2d(in, kHeadWidth, kernel, {.padding = kernel / 2 * dilation, .dilation = dilation, .bias = false}));
  layers.append(BatchNorm2d(kHeadWidth));
  layers.append(ReLU());
}

/// Atrous spatial pyramid pooling.
class Pyramid : public Module {
 public:
  explicit Pyramid(int64_t in) {
    append_conv_norm_relu(branches_.append(Sequential()), in, 1);
    for (const int64_t dilation : {12, 24, 36}) append_conv_norm_relu(branches_.append(Sequential()), in, 3, dilation);
    append_conv_norm_relu(branches_.append(Sequential(AdaptiveAvgPool2d(1))), in, 1);
    append_conv_norm_relu(project_, kHeadWidth * static_cast<int64_t>(branches_.size()), 1);
    project_.append(Dropout(0.5));
  }

 protected:
  Tensor forward(const Tensor& x) override {
    std::vector<Tensor> views;
    for (std::size_t branch = 0; branch < branches_.size(); ++branch) views.push_back(branches_[branch](x));
    views.back() = resized_like(views.back(), x);
    return project_(cat(views, 1));
  }

 private:
  Sequential& branches_ = add("convs", Sequential());
  Sequential& project_ = add("project", Sequential());
};

class DeepLab : public Segmenter {
 public:
  explicit DeepLab(const SegmenterOptions& options)
      : backbone_(add("backbone", DilatedBackbone(options.channels))),
        classifier_(add("classifier", Sequential(Pyramid(2048)))) {
    append_conv_norm_relu(classifier_, kHeadWidth, 3);
    classifier_.append(Conv2d(kHeadWidth, options.classes, 1));
    if (!options.auxiliary) return;
    auxiliary_ = &add("aux_classifier", Sequential());
    append_conv_norm_relu(*auxiliary_, 1024, 3);
    auxiliary_->append(Dropout(0.1));
    auxiliary_->append(Conv2d(kHeadWidth, options.classes, 1));
  }

 protected:
  Scores score(const Tensor& images, bool with_auxiliary) override {
    const auto [third, last] = backbone_(images);
    Scores scores{resized_like(classifier_(last), images), {}};
    if (with_auxiliary && auxiliary_ != nullptr) scores.aux = resized_like((*auxiliary_)(third), images);
    return scores;
  }

 private:
  DilatedBackbone& backbone_;
  Sequential& classifier_;
  Sequential* auxiliary_ = nullptr;
};

}  // namespace

std::unique_ptr<Segmenter> deeplabv3(const SegmenterOptions& options) { return std::make_unique<DeepLab>(options); }

}  // namespace halftone::models
