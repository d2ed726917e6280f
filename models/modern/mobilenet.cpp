// MobileNetV2 (Sandler, Howard, Zhu, Zhmoginov and Chen, 2018).
#include <halftone/layers/dropout.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

#include "models/modern/parts.h"

namespace halftone::models {
namespace {

using std::int64_t;

struct InvertedResidual : Module {
  InvertedResidual(int64_t in, int64_t out, int64_t stride, int64_t expansion) : is_residual(stride == 1 && in == out) {
    const int64_t wide = in * expansion;
    if (wide != in) conv.append(conv_norm_act<ReLU6>(in, wide, 1));
    conv.append(conv_norm_act<ReLU6>(wide, wide, 3, stride, wide));
    conv.append(with_fan_out_init(Conv2d(wide, out, 1, {.bias = false})));
    conv.append(BatchNorm2d(out));
  }

  Tensor forward(const Tensor& x) override { return is_residual ? conv(x) + x : conv(x); }

  Sequential& conv = add("conv", Sequential());
  bool is_residual;
};

struct MobileNet : Module {
  explicit MobileNet(const ClassifierOptions& options) {
    struct Stage {
      int64_t channels;
      int blocks;
      int64_t stride;  ///< Of the first block.
    };
    constexpr Stage kStages[] = {{16, 1, 1}, {24, 2, 2}, {32, 3, 2}, {64, 4, 2}, {96, 3, 1}, {160, 3, 2}, {320, 1, 1}};
    int64_t channels = 32;
    body.append(conv_norm_act<ReLU6>(options.channels, channels, 3, 2));
    for (const Stage& stage : kStages) {
      for (int i = 0; i < stage.blocks; ++i) {
        body.append(InvertedResidual(channels, stage.channels, i == 0 ? stage.stride : 1, body.size() == 1 ? 1 : 6));
        channels = stage.channels;
      }
    }
    body.append(conv_norm_act<ReLU6>(channels, 4 * channels, 1));
    classifier.append(with_normal_init(Linear(4 * channels, options.classes), 0.01));
  }

  Tensor forward(const Tensor& images) override { return classifier(adaptive_avg_pool2d(body(images), 1).flatten(1)); }

  Sequential& body = add("features", Sequential());
  Sequential& classifier = add("classifier", Sequential(Dropout(0.2)));
};

}  // namespace

std::unique_ptr<Module> mobilenet_v2(const ClassifierOptions& options) { return std::make_unique<MobileNet>(options); }

}  // namespace halftone::models
