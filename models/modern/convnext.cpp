// ConvNeXt-T (Liu, Mao, Wu, Feichtenhofer, Darrell and Xie, 2022).
#include <halftone/core/ops.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/init.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

#include "models/modern/parts.h"

namespace halftone::models {
namespace {

using std::int64_t;

/// Normalises each pixel of [N, C, H, W] over its channels.
struct LayerNorm2d : LayerNorm {
  explicit LayerNorm2d(int64_t channels) : LayerNorm(channels, kLayerNormOptions) {}

  Tensor forward(const Tensor& x) override { return channels_first(LayerNorm::forward(channels_last(x))); }
};

struct ConvNextBlock : Module {
  ConvNextBlock(int64_t width, double drop_rate)
      : layer_scale(add_parameter("layer_scale", full({width, 1, 1}, 1e-6))),
        block(add("block", Sequential(with_normal_init(Conv2d(width, width, 7, {.padding = 3, .groups = width})),
                                      Apply<channels_last>(), LayerNorm(width, kLayerNormOptions),
                                      with_normal_init(Linear(width, 4 * width)), GELU(),
                                      with_normal_init(Linear(4 * width, width)), Apply<channels_first>()))),
        drop(add("stochastic_depth", DropPath(drop_rate))) {}

  Tensor forward(const Tensor& x) override { return drop(layer_scale * block(x)) + x; }

  Tensor layer_scale;
  Sequential& block;
  DropPath& drop;
};

struct ConvNext : Module {
  explicit ConvNext(const ClassifierOptions& options) {
    constexpr int kDepth = 18;
    int64_t width = 96;
    int depth = 0;
    body.append(Sequential(with_normal_init(Conv2d(options.channels, width, 4, {.stride = 4})), LayerNorm2d(width)));
    for (const int count : {3, 3, 9, 3}) {
      if (depth > 0) {
        body.append(Sequential(LayerNorm2d(width), with_normal_init(Conv2d(width, 2 * width, 2, {.stride = 2}))));
        width *= 2;
      }
      Sequential& blocks = body.append(Sequential());
      for (int i = 0; i < count; ++i) blocks.append(ConvNextBlock(width, 0.1 * depth++ / (kDepth - 1)));
    }
    classifier.append(LayerNorm2d(width));
    classifier.append(Flatten());
    classifier.append(with_normal_init(Linear(width, options.classes)));
  }

  Tensor forward(const Tensor& images) override { return classifier(adaptive_avg_pool2d(body(images), 1)); }

  Sequential& body = add("features", Sequential());
  Sequential& classifier = add("classifier", Sequential());
};

}  // namespace

std::unique_ptr<Module> convnext_tiny(const ClassifierOptions& options) { return std::make_unique<ConvNext>(options); }

}  // namespace halftone::models
