// EfficientNet-B0 (Tan and Le, 2019).
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/init.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

#include <cmath>

#include "models/modern/parts.h"

namespace halftone::models {
namespace {

using std::int64_t;

struct SqueezeExcitation : Module {
  SqueezeExcitation(int64_t channels, int64_t squeezed)
      : fc1(add("fc1", with_fan_out_init(Conv2d(channels, squeezed, 1)))),
        fc2(add("fc2", with_fan_out_init(Conv2d(squeezed, channels, 1)))) {}

  Tensor forward(const Tensor& x) override { return sigmoid(fc2(silu(fc1(adaptive_avg_pool2d(x, 1))))) * x; }

  Conv2d& fc1;
  Conv2d& fc2;
};

struct MBConvStage {
  int64_t expansion;
  int64_t kernel;
  int64_t stride;  ///< Of the first block.
  int64_t channels;
  int blocks;
};

struct MBConv : Module {
  MBConv(int64_t in, const MBConvStage& stage, int64_t stride, double drop_rate)
      : drop(add("stochastic_depth", DropPath(drop_rate))), is_residual(stride == 1 && in == stage.channels) {
    const int64_t wide = in * stage.expansion;
    if (wide != in) block.append(conv_norm_act<SiLU>(in, wide, 1));
    block.append(conv_norm_act<SiLU>(wide, wide, stage.kernel, stride, wide));
    block.append(SqueezeExcitation(wide, in / 4));
    block.append(conv_norm(wide, stage.channels, 1));
  }

  Tensor forward(const Tensor& x) override { return is_residual ? drop(block(x)) + x : block(x); }

  Sequential& block = add("block", Sequential());
  DropPath& drop;
  bool is_residual;
};

struct EfficientNet : Module {
  explicit EfficientNet(const ClassifierOptions& options) {
    constexpr MBConvStage kStages[] = {{1, 3, 1, 16, 1},  {6, 3, 2, 24, 2},  {6, 5, 2, 40, 2}, {6, 3, 2, 80, 3},
                                       {6, 5, 1, 112, 3}, {6, 5, 2, 192, 4}, {6, 3, 1, 320, 1}};
    constexpr int kDepth = 16;
    int64_t channels = 32;
    int depth = 0;
    body.append(conv_norm_act<SiLU>(options.channels, channels, 3, 2));
    for (const MBConvStage& stage : kStages) {
      Sequential& blocks = body.append(Sequential());
      for (int i = 0; i < stage.blocks; ++i) {
        blocks.append(MBConv(channels, stage, i == 0 ? stage.stride : 1, 0.2 * depth++ / kDepth));
        channels = stage.channels;
      }
    }
    body.append(conv_norm_act<SiLU>(channels, 4 * channels, 1));

    const Linear& last = classifier.append(Linear(4 * channels, options.classes));
    const double range = 1 / std::sqrt(options.classes);
    init::uniform_(last.weight(), -range, range);
    init::constant_(last.bias(), 0);
  }

  Tensor forward(const Tensor& images) override { return classifier(adaptive_avg_pool2d(body(images), 1).flatten(1)); }

  Sequential& body = add("features", Sequential());
  Sequential& classifier = add("classifier", Sequential(Dropout(0.2)));
};

}  // namespace

std::unique_ptr<Module> efficientnet_b0(const ClassifierOptions& options) {
  return std::make_unique<EfficientNet>(options);
}

}  // namespace halftone::models
