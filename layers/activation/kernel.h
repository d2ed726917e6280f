#pragma once

#include "core/kernels/elementwise.h"
#include "core/math/gates.h"

namespace halftone::detail {

enum class ActivationKind : std::uint8_t { None, Relu, LeakyRelu, Relu6, Gelu, Silu, Sigmoid, Tanh };

/// Which transcendental activations a kernel is compiled with. Their code costs registers even when it does not run.
enum class Curves : std::uint8_t {
  None,
  Gated,  ///< GELU and SiLU, which are x times a gate, by short formulas that are exact enough for a half result.
  All,
};

struct ActivationTraits {
  const char* name = nullptr;
  Curves needs = Curves::All;  ///< The least that a kernel must be compiled with.
  bool goes_by_sign = false;   ///< Whether the derivative depends only on the input's sign.
};

constexpr ActivationTraits traits_of(ActivationKind kind) {
  switch (kind) {
    case ActivationKind::None: return {"", Curves::None, true};
    case ActivationKind::Relu: return {"relu", Curves::None, true};
    case ActivationKind::LeakyRelu: return {"leaky_relu", Curves::None, true};
    case ActivationKind::Relu6: return {"relu6", Curves::None, false};
    case ActivationKind::Gelu: return {"gelu", Curves::Gated, false};
    case ActivationKind::Silu: return {"silu", Curves::Gated, false};
    case ActivationKind::Sigmoid: return {"sigmoid", Curves::All, false};
    case ActivationKind::Tanh: return {"tanh", Curves::All, false};
  }
  return {};
}

struct Activation {
  ActivationKind kind = ActivationKind::None;
  float slope = 0;

  HT_PORTABLE explicit operator bool() const { return kind != ActivationKind::None; }
  /// As it appears in errors and in the names of launches.
  const char* name() const { return traits_of(kind).name; }
  bool goes_by_sign() const { return traits_of(kind).goes_by_sign; }
  bool is_smooth() const { return traits_of(kind).needs != Curves::None; }
  bool is_gated() const { return traits_of(kind).needs == Curves::Gated; }

  // These are if-chains because a switch adds about 200 instructions to a Hopper convolution.
  static_assert(count_values<ActivationKind>([](auto each) { return traits_of(each).name != nullptr; }) == 8,
                "add the new activation to apply() and backward(), or to smooth() and smooth_derivative()");

  template <Curves kCurves>
  HT_PORTABLE void apply(float (&values)[kPack]) const {
    if (kind == ActivationKind::Relu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = positive_part(values[i]);
    } else if (kind == ActivationKind::LeakyRelu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] *= values[i] < 0 ? slope : 1;
    } else if (kind == ActivationKind::Relu6) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = at_most_six(positive_part(values[i]));
    } else if (kCurves == Curves::Gated && kind == ActivationKind::Gelu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] *= normal_gate(values[i]).value;
    } else if (kCurves == Curves::Gated && kind == ActivationKind::Silu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] *= logistic_gate(values[i]).value;
    } else if (kCurves == Curves::All && kind != ActivationKind::None) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = smooth(values[i]);
    }
  }

  template <Curves kCurves>
  HT_PORTABLE void backward(const float (&inputs)[kPack], float (&grads)[kPack]) const {
    if (kind == ActivationKind::Relu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] = zero_if(inputs[i] <= 0, grads[i]);
    } else if (kind == ActivationKind::LeakyRelu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] *= inputs[i] <= 0 ? slope : 1;
    } else if (kind == ActivationKind::Relu6) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] = zero_if(inputs[i] <= 0 || inputs[i] >= 6, grads[i]);
    } else if (kCurves == Curves::Gated && kind == ActivationKind::Gelu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] *= normal_gate(inputs[i]).derivative_of_product(inputs[i]);
    } else if (kCurves == Curves::Gated && kind == ActivationKind::Silu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] *= logistic_gate(inputs[i]).derivative_of_product(inputs[i]);
    } else if (kCurves == Curves::All && kind != ActivationKind::None) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] *= smooth_derivative(inputs[i]);
    }
  }

  /// One bit for each input, set where it is positive. That is all that the backward of a (leaky) ReLU needs.
  HT_PORTABLE static std::uint8_t mask_of(const float (&inputs)[kPack]) {
    unsigned mask = 0;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) mask |= inputs[i] <= 0 ? 0 : 1U << i;
    return static_cast<std::uint8_t>(mask);
  }

  HT_PORTABLE void backward(unsigned mask, float (&grads)[kPack]) const {
    float signs[kPack];
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) signs[i] = (mask >> i & 1) != 0 ? 1.0F : 0.0F;
    backward<Curves::None>(signs, grads);
  }

 private:
  /// By value: as a conditional store, it would put a GPU's array in local memory.
  HT_PORTABLE static float zero_if(bool condition, float x) { return condition ? 0 : x; }
  /// Unlike fmaxf, keeps NaN.
  HT_PORTABLE static float positive_part(float x) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
    return x;
#else
    return x < 0 ? 0 : x;
#endif
  }
  HT_PORTABLE static float at_most_six(float x) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, 6.0;" : "+f"(x));
    return x;
#else
    return x > 6 ? 6 : x;
#endif
  }
  HT_PORTABLE static float logistic(float x) { return 1 / (1 + expf(-x)); }
  HT_PORTABLE static float normal_cdf(float x) { return 0.5F * erfcf(-0.70710678F * x); }

  HT_PORTABLE float smooth(float x) const {
    if (kind == ActivationKind::Gelu) return x * normal_cdf(x);
    if (kind == ActivationKind::Tanh) return tanhf(x);
    return logistic(x) * (kind == ActivationKind::Silu ? x : 1);
  }

  HT_PORTABLE float smooth_derivative(float x) const {
    if (kind == ActivationKind::Gelu) return normal_cdf(x) + x * 0.39894228F * expf(-0.5F * x * x);
    if (kind == ActivationKind::Tanh) return 1 - tanhf(x) * tanhf(x);
    const float s = logistic(x);
    return kind == ActivationKind::Silu ? s * (1 + x * (1 - s)) : s * (1 - s);
  }
};

/// An activation as an elementwise kernel of its own. In backward the operands are the gradient and then the input.
struct ActivationFunction {
  using Value = float;
  Activation activation;
  bool is_backward = false;

  HT_PORTABLE void operator()(float (&first)[kPack], const float (&second)[kPack],
                              const float (&/*third*/)[kPack]) const {
    if (is_backward) {
      activation.backward<Curves::All>(second, first);
    } else {
      activation.apply<Curves::All>(first);
    }
  }
};

}  // namespace halftone::detail
