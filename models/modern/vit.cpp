// ViT-S/16 (Dosovitskiy and others, 2021, at the size of Touvron and others' DeiT-S).
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/models/classifiers.h>

#include "models/modern/parts.h"
#include "models/shape_text.h"

namespace halftone::models {
namespace {

using std::int64_t;

constexpr int64_t kVitPatch = 16;
constexpr int64_t kVitWidth = 384;
constexpr int64_t kVitHeads = 6;
constexpr int kVitDepth = 12;

struct PatchEmbedding : Module {
  explicit PatchEmbedding(int64_t channels)
      : proj(add("proj", Conv2d(channels, kVitWidth, kVitPatch, {.stride = kVitPatch}))) {}

  Tensor forward(const Tensor& images) override { return proj(images).flatten(2).transpose(1, 2); }

  Conv2d& proj;
};

struct SelfAttention : Module {
  Tensor forward(const Tensor& x) override {
    const auto parts = unbind(qkv(x).reshape({x.size(0), x.size(1), 3, kVitHeads, -1}).permute({2, 0, 3, 1, 4}));
    return proj(scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(1, 2).reshape(x.shape()));
  }

  Linear& qkv = add("qkv", Linear(kVitWidth, 3 * kVitWidth));
  Linear& proj = add("proj", Linear(kVitWidth, kVitWidth));
};

struct VitMlp : Module {
  Tensor forward(const Tensor& x) override { return fc2(gelu(fc1(x))); }

  Linear& fc1 = add("fc1", Linear(kVitWidth, 4 * kVitWidth));
  Linear& fc2 = add("fc2", Linear(4 * kVitWidth, kVitWidth));
};

struct VitBlock : Module {
  Tensor forward(const Tensor& input) override {
    const Tensor x = input + attn(norm1(input));
    return x + mlp(norm2(x));
  }

  LayerNorm& norm1 = add("norm1", LayerNorm(kVitWidth, kLayerNormOptions));
  SelfAttention& attn = add("attn", SelfAttention());
  LayerNorm& norm2 = add("norm2", LayerNorm(kVitWidth, kLayerNormOptions));
  VitMlp& mlp = add("mlp", VitMlp());
};

int64_t patch_count(const ClassifierOptions& options) {
  if (std::min(options.height, options.width) < kVitPatch)
    throw Error("vit_small: it needs images of one size, 16x16 or more");
  return (options.height / kVitPatch) * (options.width / kVitPatch);
}

struct VisionTransformer : Module {
  explicit VisionTransformer(const ClassifierOptions& options)
      : pos_embed(add_parameter("pos_embed", 0.02 * randn({1, 1 + patch_count(options), kVitWidth}))),
        patch_embed(add("patch_embed", PatchEmbedding(options.channels))),
        head(add("head", Linear(kVitWidth, options.classes))) {
    for (int i = 0; i < kVitDepth; ++i) blocks.append(VitBlock());
  }

  Tensor forward(const Tensor& images) override {
    const Tensor patches = patch_embed(images);
    if (patches.size(1) + 1 != pos_embed.size(1)) {
      throw Error("vit_small: it was built for " + std::to_string(pos_embed.size(1) - 1) +
                  " patches of 16x16, and the images " + text_of(images.shape()) + " have " +
                  std::to_string(patches.size(1)));
    }
    const Tensor tokens = cat({cls_token.expand({images.size(0), -1, -1}), patches}, 1) + pos_embed;
    return head(norm(blocks(tokens)).select(1, 0));
  }

  Tensor cls_token = add_parameter("cls_token", 0.02 * randn({1, 1, kVitWidth}));
  Tensor pos_embed;
  PatchEmbedding& patch_embed;
  Sequential& blocks = add("blocks", Sequential());
  LayerNorm& norm = add("norm", LayerNorm(kVitWidth, kLayerNormOptions));
  Linear& head;
};

}  // namespace

std::unique_ptr<Module> vit_small(const ClassifierOptions& options) {
  return std::make_unique<VisionTransformer>(options);
}

}  // namespace halftone::models
