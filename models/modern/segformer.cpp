// SegFormer (Xie, Wang, Yu, Anandkumar, Alvarez and Luo, 2021). Its tokens are [N, H, W, C].
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/resize.h>
#include <halftone/models/segmenters.h>

#include <array>

#include "models/modern/parts.h"

namespace halftone::models {
namespace {

using std::int64_t;

struct MixStage {
  int64_t width;
  int64_t heads;
  int64_t reduction;  ///< The keys and values come from a map that is so many times smaller each way.
  int64_t kernel;     ///< This and the stride are those of the stage's patch embedding.
  int64_t stride;
};

struct ReducedAttention : Module {
  explicit ReducedAttention(const MixStage& stage)
      : heads(stage.heads),
        q(add("q", Linear(stage.width, stage.width))),
        kv(add("kv", Linear(stage.width, 2 * stage.width))),
        proj(add("proj", Linear(stage.width, stage.width))) {
    if (stage.reduction == 1) return;
    reduce.append(Apply<channels_first>());
    reduce.append(Conv2d(stage.width, stage.width, stage.reduction, {.stride = stage.reduction}));
    reduce.append(Apply<channels_last>());
    reduce.append(LayerNorm(stage.width));
  }

  Tensor forward(const Tensor& x) override {
    const int64_t batch = x.size(0);
    const int64_t features = x.size(3) / heads;
    const Tensor queries = q(x).reshape({batch, -1, heads, features}).transpose(1, 2);
    const auto pair = unbind(kv(reduce(x)).reshape({batch, -1, 2, heads, features}).permute({2, 0, 3, 1, 4}));
    return proj(scaled_dot_product_attention(queries, pair[0], pair[1]).transpose(1, 2).reshape(x.shape()));
  }

  int64_t heads;
  Linear& q;
  Sequential& reduce = add("reduce", Sequential());
  Linear& kv;
  Linear& proj;
};

struct MixFeedForward : Module {
  explicit MixFeedForward(int64_t width)
      : fc1(add("fc1", Linear(width, 4 * width))),
        dwconv(add("dwconv", Conv2d(4 * width, 4 * width, 3, {.padding = 1, .groups = 4 * width}))),
        fc2(add("fc2", Linear(4 * width, width))) {}

  Tensor forward(const Tensor& x) override { return fc2(gelu(channels_last(dwconv(channels_first(fc1(x)))))); }

  Linear& fc1;
  Conv2d& dwconv;
  Linear& fc2;
};

struct MixBlock : Module {
  MixBlock(const MixStage& stage, double drop_rate)
      : norm1(add("norm1", LayerNorm(stage.width))),
        attn(add("attn", ReducedAttention(stage))),
        norm2(add("norm2", LayerNorm(stage.width))),
        mlp(add("mlp", MixFeedForward(stage.width))),
        drop(add("drop_path", DropPath(drop_rate))) {}

  Tensor forward(const Tensor& input) override {
    const Tensor x = input + drop(attn(norm1(input)));
    return x + drop(mlp(norm2(x)));
  }

  LayerNorm& norm1;
  ReducedAttention& attn;
  LayerNorm& norm2;
  MixFeedForward& mlp;
  DropPath& drop;
};

struct MixSize {
  std::array<int64_t, 4> widths;
  std::array<int, 4> blocks;
  int64_t decoder;
};

/// As the transformers package does it.
void initialise(Module& layer) {
  if (dynamic_cast<Linear*>(&layer) != nullptr || dynamic_cast<Conv2d*>(&layer) != nullptr) init_normal(layer);
}

struct SegFormer : Segmenter {
  SegFormer(const SegmenterOptions& options, const MixSize& size) {
    if (options.auxiliary) throw Error("SegFormer: `auxiliary` asks for a second head, which it does not have");
    if (!options.backbone.empty()) throw Error("SegFormer: `backbone` is set, and it has only its own");
    const auto& [widths, blocks, decoder] = size;
    const MixStage all[] = {
        {widths[0], 1, 8, 7, 4}, {widths[1], 2, 4, 3, 2}, {widths[2], 5, 2, 3, 2}, {widths[3], 8, 1, 3, 2}};
    const int last_block = blocks[0] + blocks[1] + blocks[2] + blocks[3] - 1;
    int64_t in = options.channels;
    int depth = 0;
    for (const MixStage& stage : all) {
      const int count = blocks.at(stages.size());
      Sequential& layers = stages.append(Sequential());
      layers.append(Conv2d(in, stage.width, stage.kernel, {.stride = stage.stride, .padding = stage.kernel / 2}));
      layers.append(Apply<channels_last>());
      layers.append(LayerNorm(stage.width));
      for (int i = 0; i < count; ++i) layers.append(MixBlock(stage, 0.1 * depth++ / last_block));
      layers.append(LayerNorm(stage.width));
      laterals.append(Linear(stage.width, decoder));
      in = stage.width;
    }
    head.append(Conv2d(4 * decoder, decoder, 1, {.bias = false}));
    head.append(BatchNorm2d(decoder));
    head.append(ReLU());
    head.append(Dropout2d(0.1));
    head.append(Conv2d(decoder, options.classes, 1));
    apply(initialise);
  }

  Scores score(const Tensor& images, bool /*with_auxiliary*/) override {
    const auto resized = [](const Tensor& x, const Tensor& like) {
      return interpolate(x, {like.size(2), like.size(3)}, {.mode = Interpolation::Bilinear});
    };
    // The first stage's keys need 8x8 of its tokens.
    if (images.dim() == 4 && std::min(images.size(2), images.size(3)) < 29) {
      throw Error("SegFormer: images must be at least 29x29, but are " + std::to_string(images.size(2)) + "x" +
                  std::to_string(images.size(3)));
    }
    std::vector<Tensor> maps;  // The coarsest first.
    Tensor x = images;
    for (std::size_t i = 0; i < stages.size(); ++i) {
      const Tensor tokens = stages[i](x);
      const Tensor lateral = channels_first(laterals[i](tokens));
      maps.insert(maps.begin(), maps.empty() ? lateral : resized(lateral, maps.back()));
      x = channels_first(tokens);
    }
    return {resized(head(cat(maps, 1)), images), {}};
  }

  ModuleList<>& stages = add("stages", ModuleList<>());
  ModuleList<>& laterals = add("laterals", ModuleList<>());
  Sequential& head = add("head", Sequential());
};

}  // namespace

std::unique_ptr<Segmenter> segformer_b0(const SegmenterOptions& options) {
  return std::make_unique<SegFormer>(options, MixSize{{32, 64, 160, 256}, {2, 2, 2, 2}, 256});
}

std::unique_ptr<Segmenter> segformer_b2(const SegmenterOptions& options) {
  return std::make_unique<SegFormer>(options, MixSize{{64, 128, 320, 512}, {3, 4, 6, 3}, 768});
}

}  // namespace halftone::models
