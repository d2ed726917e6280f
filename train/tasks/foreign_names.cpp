#include "train/tasks/foreign_names.h"

#include <fmt/core.h>
#include <halftone/core/ops.h>

#include <array>
#include <span>

namespace halftone::train {
namespace {

using Shapes = std::map<std::string, Shape>;
/// How a name of ours starts, and how theirs does. Where ours has several entries, their tensors are joined.
using Prefixes = std::vector<std::pair<std::string, std::string>>;

void add_under(Prefixes& all, const std::string& own, const std::string& foreign, const Prefixes& inner) {
  for (const auto& [own_rest, foreign_rest] : inner) all.emplace_back(own + own_rest, foreign + foreign_rest);
}

Prefixes stem_and_head_in_timm(int last) {
  return {{"features.0.0.", "conv_stem."},
          {"features.0.1.", "bn1."},
          {fmt::format("features.{}.0.", last), "conv_head."},
          {fmt::format("features.{}.1.", last), "bn2."},
          {"classifier.1.", "classifier."}};
}

Prefixes efficientnet_in_timm() {
  const Prefixes first{{"0.0.", "conv_dw."},          {"0.1.", "bn1."},     {"1.fc1.", "se.conv_reduce."},
                       {"1.fc2.", "se.conv_expand."}, {"2.0.", "conv_pw."}, {"2.1.", "bn2."}};
  const Prefixes others{{"0.0.", "conv_pw."},          {"0.1.", "bn1."},
                        {"1.0.", "conv_dw."},          {"1.1.", "bn2."},
                        {"2.fc1.", "se.conv_reduce."}, {"2.fc2.", "se.conv_expand."},
                        {"3.0.", "conv_pwl."},         {"3.1.", "bn3."}};
  Prefixes all = stem_and_head_in_timm(8);
  for (int stage = 0; stage < 7; ++stage) {
    for (int block = 0; block < 4; ++block)
      add_under(all, fmt::format("features.{}.{}.block.", stage + 1, block), fmt::format("blocks.{}.{}.", stage, block),
                stage == 0 ? first : others);
  }
  return all;
}

Prefixes mobilenet_in_timm() {
  const Prefixes first{{"0.0.", "conv_dw."}, {"0.1.", "bn1."}, {"1.", "conv_pw."}, {"2.", "bn2."}};
  const Prefixes others{{"0.0.", "conv_pw."}, {"0.1.", "bn1."},    {"1.0.", "conv_dw."},
                        {"1.1.", "bn2."},     {"2.", "conv_pwl."}, {"3.", "bn3."}};
  Prefixes all = stem_and_head_in_timm(18);
  int place = 0;
  int stage = 0;
  for (const int blocks : {1, 2, 3, 4, 3, 3, 1}) {
    for (int block = 0; block < blocks; ++block)
      add_under(all, fmt::format("features.{}.conv.", ++place), fmt::format("blocks.{}.{}.", stage, block),
                stage == 0 ? first : others);
    ++stage;
  }
  return all;
}

Prefixes convnext_in_timm() {
  const Prefixes inner{{"layer_scale", "gamma"},
                       {"block.0.", "conv_dw."},
                       {"block.2.", "norm."},
                       {"block.3.", "mlp.fc1."},
                       {"block.5.", "mlp.fc2."}};
  Prefixes all{{"features.0.", "stem."}, {"classifier.0.", "head.norm."}, {"classifier.2.", "head.fc."}};
  for (int stage = 0; stage < 4; ++stage) {
    if (stage > 0)
      all.emplace_back(fmt::format("features.{}.", 2 * stage), fmt::format("stages.{}.downsample.", stage));
    for (int block = 0; block < 9; ++block)
      add_under(all, fmt::format("features.{}.{}.", 2 * stage + 1, block),
                fmt::format("stages.{}.blocks.{}.", stage, block), inner);
  }
  return all;
}

Prefixes vit_in_torchvision() {
  const Prefixes inner{{"norm1.", "ln_1."},
                       {"attn.qkv.", "self_attention.in_proj_"},
                       {"attn.proj.", "self_attention.out_proj."},
                       {"norm2.", "ln_2."},
                       {"mlp.fc1.", "mlp.0."},
                       {"mlp.fc2.", "mlp.3."}};
  Prefixes all{{"cls_token", "class_token"},
               {"pos_embed", "encoder.pos_embedding"},
               {"patch_embed.proj.", "conv_proj."},
               {"norm.", "encoder.ln."},
               {"head.", "heads.head."}};
  for (int block = 0; block < 12; ++block)
    add_under(all, fmt::format("blocks.{}.", block), fmt::format("encoder.layers.encoder_layer_{}.", block), inner);
  return all;
}

/// The package's files have one set of names, and from version 5 on its modules have another.
Prefixes segformer_in_transformers(const Shapes& own, bool of_files) {
  constexpr std::array<std::array<const char*, 3>, 11> kInner{
      {{"norm1.", "layer_norm_1.", "layernorm_before."},
       {"attn.q.", "attention.self.query.", "attention.q_proj."},
       {"attn.kv.", "attention.self.key.", "attention.k_proj."},
       {"attn.kv.", "attention.self.value.", "attention.v_proj."},
       {"attn.reduce.1.", "attention.self.sr.", "attention.sequence_reduction.sequence_reduction."},
       {"attn.reduce.3.", "attention.self.layer_norm.", "attention.sequence_reduction.layer_norm."},
       {"attn.proj.", "attention.output.dense.", "attention.o_proj."},
       {"norm2.", "layer_norm_2.", "layernorm_after."},
       {"mlp.fc1.", "mlp.dense1.", "mlp.fc1."},
       {"mlp.dwconv.", "mlp.dwconv.dwconv.", "mlp.dwconv.dwconv."},
       {"mlp.fc2.", "mlp.dense2.", "mlp.fc2."}}};
  Prefixes all{{"head.0.", "decode_head.linear_fuse."},
               {"head.1.", "decode_head.batch_norm."},
               {"head.4.", "decode_head.classifier."}};
  for (int stage = 0; stage < 4; ++stage) {
    const auto layer = [&](int place) { return fmt::format("stages.{}.{}.", stage, place); };
    const auto part = [&](const char* in_files, const char* in_modules) {
      return of_files ? fmt::format("segformer.encoder.{}.{}.", in_files, stage)
                      : fmt::format("segformer.stages.{}.{}.", stage, in_modules);
    };
    all.emplace_back(layer(0), part("patch_embeddings", "patch_embeddings") + "proj.");
    all.emplace_back(layer(2), part("patch_embeddings", "patch_embeddings") + "layer_norm.");
    constexpr int kFirstBlock = 3;
    int place = kFirstBlock;
    for (; own.contains(layer(place) + "norm1.weight"); ++place) {
      for (const auto& names : kInner)
        all.emplace_back(layer(place) + names[0],
                         fmt::format("{}{}.{}", part("block", "blocks"), place - kFirstBlock, names[of_files ? 1 : 2]));
    }
    all.emplace_back(layer(place), part("layer_norm", "layer_norm"));
    all.emplace_back(fmt::format("laterals.{}.", stage),
                     fmt::format("decode_head.{}.{}.proj.", of_files ? "linear_c" : "linear_projections", stage));
  }
  return all;
}

/// A model is known by a name that only it has.
std::vector<Prefixes> schemes_for(const Shapes& own) {
  if (own.contains("features.1.0.block.1.fc1.weight")) return {efficientnet_in_timm()};
  if (own.contains("features.17.conv.3.weight")) return {mobilenet_in_timm()};
  if (own.contains("features.1.0.layer_scale")) return {convnext_in_timm()};
  if (own.contains("blocks.0.attn.qkv.weight")) return {vit_in_torchvision()};
  if (own.contains("stages.0.3.attn.kv.weight"))
    return {segformer_in_transformers(own, true), segformer_in_transformers(own, false)};
  return {};
}

void rename(StateDict& weights, const std::string& name, const Shape& shape, const Prefixes& scheme) {
  std::vector<std::string> names;
  std::vector<Tensor> parts;
  for (const auto& [own, foreign] : scheme) {
    if (!name.starts_with(own)) continue;
    const auto found = weights.find(names.emplace_back(foreign + name.substr(own.size())));
    if (found == weights.end() ||
        (!parts.empty() && (parts[0].dim() == 0 || found->second.shape() != parts[0].shape())))
      return;
    parts.push_back(found->second);
  }
  if (parts.empty()) return;
  for (const std::string& taken : names) weights.erase(taken);
  const Tensor value = parts.size() == 1 ? parts[0] : cat(parts);
  // timm keeps a layer scale as a vector.
  weights[name] = value.dim() == 1 && shape == Shape{value.size(0), 1, 1} ? value.reshape(shape) : value;
}

}  // namespace

StateDict from_foreign_names(StateDict weights, const Module& model) {
  Shapes own;
  for (const auto& list : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& [name, tensor] : list) own[name] = tensor.shape();
  }
  for (const Prefixes& scheme : schemes_for(own)) {
    for (const auto& [name, shape] : own) {
      if (!weights.contains(name)) rename(weights, name, shape, scheme);
    }
  }
  return weights;
}

}  // namespace halftone::train
