// A U-Net of the size that Ho, Jain and Abbeel (2020) denoise CIFAR-10 with: GroupNorm, SiLU, dropout, a time embedding
// in every block, and attention at 16 pixels and at the bottom.
#pragma once

#include <halftone/halftone.h>

#include <cmath>

namespace diffusion_unet {

namespace ht = halftone;

constexpr std::int64_t kBase = 128;
constexpr std::int64_t kTime = 4 * kBase;
constexpr std::int64_t kGroups = 32;

inline ht::Conv2d conv3x3(std::int64_t in, std::int64_t out, std::int64_t stride = 1) {
  return ht::Conv2d(in, out, 3, {.stride = stride, .padding = 1});
}
inline ht::Sequential activated_norm(std::int64_t channels) {
  return ht::Sequential(ht::GroupNorm(kGroups, channels), ht::SiLU());
}

struct Attention : ht::Module {
  explicit Attention(std::int64_t channels)
      : qkv(add("qkv", ht::Sequential(ht::GroupNorm(kGroups, channels), ht::Conv2d(channels, 3 * channels, 1)))),
        out(add("out", ht::Conv2d(channels, channels, 1))) {}

  ht::Tensor forward(const ht::Tensor& x) override {
    constexpr std::int64_t kHeads = 4;
    const auto parts = unbind(qkv(x).reshape({x.size(0), 3, kHeads, x.size(1) / kHeads, -1}).transpose(3, 4), 1);
    return x + out(scaled_dot_product_attention(parts[0], parts[1], parts[2]).transpose(2, 3).reshape(x.shape()));
  }

  ht::Sequential& qkv;
  ht::Conv2d& out;
};

struct Block : ht::Module {
  Block(std::int64_t in, std::int64_t out, bool attends)
      : first(add("first", ht::Sequential(activated_norm(in), conv3x3(in, out)))),
        shift(add("shift", ht::Sequential(ht::SiLU(), ht::Linear(kTime, out)))),
        second(add("second", ht::Sequential(activated_norm(out), ht::Dropout(0.1), conv3x3(out, out)))) {
    if (in != out) skip.append(ht::Conv2d(in, out, 1));
    if (attends) attention.append(Attention(out));
  }

  ht::Tensor operator()(const ht::Tensor& x, const ht::Tensor& time) {
    const Scope scope(*this);
    return attention(skip(x) + second(first(x) + shift(time).unsqueeze(2).unsqueeze(3)));
  }

  ht::Sequential& first;
  ht::Sequential& shift;
  ht::Sequential& second;
  ht::Sequential& skip = add("skip", ht::Sequential());
  ht::Sequential& attention = add("attention", ht::Sequential());
};

struct Network : ht::Module {
  static constexpr int kLevels = 4;
  static std::int64_t width_of(int level) { return level == 0 ? kBase : 2 * kBase; }

  Network() {
    std::vector<std::int64_t> skips{kBase};
    for (int level = 0; level < kLevels; ++level) {
      for (int i = 0; i < 2; ++i) {
        down.append(Block(skips.back(), width_of(level), level == 1));
        skips.push_back(width_of(level));
      }
      if (level + 1 == kLevels) break;
      shrink.append(conv3x3(width_of(level), width_of(level), 2));
      skips.push_back(width_of(level));
    }
    std::int64_t channels = skips.back();
    for (const bool attends : {true, false}) middle.append(Block(channels, channels, attends));
    for (int level = kLevels - 1; level >= 0; --level) {
      for (int i = 0; i < 3; ++i) {
        up.append(Block(channels + skips.back(), width_of(level), level == 1));
        skips.pop_back();
        channels = width_of(level);
      }
      if (level > 0) grow.append(ht::Sequential(ht::Upsample(2), conv3x3(channels, channels)));
    }
  }

  ht::Tensor operator()(const ht::Tensor& images, const ht::Tensor& steps) {
    const Scope scope(*this);
    const ht::Tensor angles = steps.unsqueeze(1) * exp(ht::arange(kBase / 2) * (-2 * std::log(1e4) / kBase));
    const ht::Tensor time = embedding(ht::cat({sin(angles), cos(angles)}, 1));
    std::vector<ht::Tensor> skips{stem(images)};
    for (std::size_t i = 0; i < down.size(); ++i) {
      skips.push_back(down[i](skips.back(), time));
      if (i % 2 == 1 && i / 2 < shrink.size()) skips.push_back(shrink[i / 2](skips.back()));
    }
    ht::Tensor x = skips.back();
    for (Block& block : middle) x = block(x, time);
    for (std::size_t i = 0; i < up.size(); ++i) {
      x = up[i](ht::cat({x, skips.back()}, 1), time);
      skips.pop_back();
      if (i % 3 == 2 && i / 3 < grow.size()) x = grow[i / 3](x);
    }
    return head(x);
  }

  ht::Sequential& embedding =
      add("embedding", ht::Sequential(ht::Linear(kBase, kTime), ht::SiLU(), ht::Linear(kTime, kTime)));
  ht::Conv2d& stem = add("stem", conv3x3(3, kBase));
  ht::ModuleList<Block>& down = add("down", ht::ModuleList<Block>());
  ht::ModuleList<>& shrink = add("shrink", ht::ModuleList<>());
  ht::ModuleList<Block>& middle = add("middle", ht::ModuleList<Block>());
  ht::ModuleList<Block>& up = add("up", ht::ModuleList<Block>());
  ht::ModuleList<>& grow = add("grow", ht::ModuleList<>());
  ht::Sequential& head = add("head", ht::Sequential(activated_norm(kBase), conv3x3(kBase, 3)));
};

}  // namespace diffusion_unet
