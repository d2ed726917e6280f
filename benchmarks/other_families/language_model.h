// A decoder in the style of Llama: RMSNorm, rotary positions, causal attention and a gated MLP.
#pragma once

#include <halftone/halftone.h>

#include <cmath>

namespace language_model {

namespace ht = halftone;

constexpr std::int64_t kVocabulary = 32'000;
constexpr std::int64_t kTokens = 1024;
constexpr std::int64_t kWidth = 512;
constexpr std::int64_t kHeads = 8;
constexpr std::int64_t kHidden = 1408;
constexpr int kDepth = 8;

inline ht::Linear projection(std::int64_t in, std::int64_t out) { return ht::Linear(in, out, {.bias = false}); }

/// [kTokens, features of a head]
inline ht::Tensor rotary_angles() {
  constexpr std::int64_t kPairs = kWidth / kHeads / 2;
  const ht::Tensor angles = ht::arange(kTokens).unsqueeze(1) * exp(ht::arange(kPairs) * (-std::log(1e4) / kPairs));
  return ht::cat({angles, angles}, 1);
}

struct Block : ht::Module {
  ht::Tensor rotated(const ht::Tensor& x) const {
    const auto halves = chunk(x, 2, -1);
    return x * cosines + ht::cat({-halves[1], halves[0]}, -1) * sines;
  }

  ht::Tensor forward(const ht::Tensor& input) override {
    const ht::Tensor y = norm1(input);
    const auto heads = [&](ht::Linear& of) { return of(y).reshape({y.size(0), kTokens, kHeads, -1}).transpose(1, 2); };
    const ht::Tensor attended =
        scaled_dot_product_attention(rotated(heads(q)), rotated(heads(k)), heads(v), {.is_causal = true});
    const ht::Tensor x = input + out(attended.transpose(1, 2).flatten(2));
    const ht::Tensor z = norm2(x);
    return x + down(silu(gate(z)) * up(z));
  }

  ht::Tensor cosines = add_buffer("cosines", cos(rotary_angles()));
  ht::Tensor sines = add_buffer("sines", sin(rotary_angles()));
  ht::RMSNorm& norm1 = add("norm1", ht::RMSNorm(kWidth));
  ht::Linear& q = add("q", projection(kWidth, kWidth));
  ht::Linear& k = add("k", projection(kWidth, kWidth));
  ht::Linear& v = add("v", projection(kWidth, kWidth));
  ht::Linear& out = add("out", projection(kWidth, kWidth));
  ht::RMSNorm& norm2 = add("norm2", ht::RMSNorm(kWidth));
  ht::Linear& gate = add("gate", projection(kWidth, kHidden));
  ht::Linear& up = add("up", projection(kWidth, kHidden));
  ht::Linear& down = add("down", projection(kHidden, kWidth));
};

inline ht::Sequential network() {
  ht::Sequential layers(ht::Embedding(kVocabulary, kWidth));
  for (int i = 0; i < kDepth; ++i) layers.append(Block());
  layers.append(ht::RMSNorm(kWidth));
  layers.append(projection(kWidth, kVocabulary));
  return layers;
}

}  // namespace language_model
