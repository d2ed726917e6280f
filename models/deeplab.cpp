// DeepLabV3 (Chen, Papandreou, Schroff and Adam, 2017) and DeepLabV3+ (Chen, Zhu, Papandreou, Schroff and Adam, 2018),
// on ResNets whose last stages dilate instead of striding.
#include <halftone/core/ops.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/pool.h>
#include <halftone/layers/resize.h>
#include <halftone/models/segmenters.h>

#include "models/resnet_stages.h"

namespace halftone::models {
namespace {

using std::int64_t;

constexpr int64_t kHeadWidth = 256;

Tensor resized_like(const Tensor& x, const Tensor& like) {
  return interpolate(x, {like.size(2), like.size(3)}, {.mode = Interpolation::Bilinear});
}

class DilatedBackbone : public Module {
 public:
  /// `stride` is that of the last stage's result: 8 or 16.
  DilatedBackbone(int64_t channels, const residual::Architecture& layout, int64_t stride)
      : conv1_(add("conv1", residual::convolution(channels, 64, 7, 2))) {
    for (int index = 0; index < 4; ++index) {
      const int64_t dilation = std::max<int64_t>((int64_t{4} << index) / stride, 1);
      stages_.push_back(
          &add("layer" + std::to_string(index + 1), layout.stage(index, index > 0 && dilation == 1 ? 2 : 1, dilation)));
    }
  }

  /// The result of each stage.
  std::vector<Tensor> operator()(const Tensor& images) {
    const Scope scope(*this);
    Tensor x = max_pool2d(relu(bn1_(conv1_(images))), 3, {.stride = 2, .padding = 1});
    std::vector<Tensor> results;
    results.reserve(stages_.size());
    for (Module* stage : stages_) results.push_back(x = (*stage)(x));
    return results;
  }

 private:
  Conv2d& conv1_;
  BatchNorm2d& bn1_ = add("bn1", BatchNorm2d(64));
  std::vector<Module*> stages_;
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
  /// `rate` is the smallest dilation.
  Pyramid(int64_t in, int64_t rate) {
    append_conv_norm_relu(branches_.append(Sequential()), in, 1);
    for (const int64_t times : {1, 2, 3}) append_conv_norm_relu(branches_.append(Sequential()), in, 3, times * rate);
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

/// DeepLabV3+'s decoder, which sharpens the pyramid's result with the first stage's.
class Decoder : public Module {
 public:
  Decoder(int64_t fine_channels, int64_t classes) {
    constexpr int64_t kKept = 48;
    narrow_.append(Conv2d(fine_channels, kKept, 1, {.bias = false}));
    narrow_.append(BatchNorm2d(kKept));
    narrow_.append(ReLU());
    append_conv_norm_relu(blend_, kHeadWidth + kKept, 3);
    append_conv_norm_relu(blend_, kHeadWidth, 3);
    blend_.append(Conv2d(kHeadWidth, classes, 1));
  }

  Tensor operator()(const Tensor& coarse, const Tensor& fine) {
    const Scope scope(*this);
    return blend_(cat({resized_like(coarse, fine), narrow_(fine)}, 1));
  }

 private:
  Sequential& narrow_ = add("narrow", Sequential());
  Sequential& blend_ = add("blend", Sequential());
};

class DeepLab : public Segmenter {
 public:
  DeepLab(const SegmenterOptions& options, const residual::Architecture& layout, bool has_decoder)
      : backbone_(add("backbone", DilatedBackbone(options.channels, layout, has_decoder ? 16 : 8))),
        classifier_(add("classifier", Sequential(Pyramid(layout.channels(3), has_decoder ? 6 : 12)))) {
    if (has_decoder) {
      decoder_ = &add("decoder", Decoder(layout.channels(0), options.classes));
    } else {
      append_conv_norm_relu(classifier_, kHeadWidth, 3);
      classifier_.append(Conv2d(kHeadWidth, options.classes, 1));
    }
    if (!options.auxiliary) return;
    auxiliary_ = &add("aux_classifier", Sequential());
    append_conv_norm_relu(*auxiliary_, layout.channels(2), 3);
    auxiliary_->append(Dropout(0.1));
    auxiliary_->append(Conv2d(kHeadWidth, options.classes, 1));
  }

 protected:
  Scores score(const Tensor& images, bool with_auxiliary) override {
    const std::vector<Tensor> stages = backbone_(images);
    const Tensor coarse = classifier_(stages[3]);
    Scores scores{resized_like(decoder_ != nullptr ? (*decoder_)(coarse, stages[0]) : coarse, images), {}};
    if (with_auxiliary && auxiliary_ != nullptr) scores.aux = resized_like((*auxiliary_)(stages[2]), images);
    return scores;
  }

 private:
  DilatedBackbone& backbone_;
  Sequential& classifier_;
  Decoder* decoder_ = nullptr;
  Sequential* auxiliary_ = nullptr;
};

}  // namespace

std::unique_ptr<Segmenter> deeplabv3(const SegmenterOptions& options) {
  return std::make_unique<DeepLab>(options, residual::architecture(options.backbone), false);
}

std::unique_ptr<Segmenter> deeplabv3plus(const SegmenterOptions& options) {
  return std::make_unique<DeepLab>(options, residual::architecture(options.backbone), true);
}

}  // namespace halftone::models
