#pragma once

#include "core/kernels/elementwise.h"
#include "core/math/gates.h"

namespace halftone::detail {

enum class ActivationKind : std::uint8_t {
  None,
  Relu,
  LeakyRelu,
  Relu6,
  Gelu,
  Silu,
  Sigmoid,
  Tanh,
  GeluTanh,
  Hardswish,
  Hardsigmoid,
};

/// How a kernel computes the smooth activations, which here means all but the ReLUs. Their code costs registers even
/// when it does not run.
enum class Curves : std::uint8_t {
  None,   ///< It is never given one.
  Gated,  ///< By the short formulas of gates.h, which are exact enough for a half result.
  All,    ///< To FP32's precision.
};

struct ActivationTraits {
  const char* name = nullptr;
  bool is_smooth = true;
  bool goes_by_sign = false;  ///< Whether the derivative depends only on the input's sign.
};

constexpr ActivationTraits traits_of(ActivationKind kind) {
  switch (kind) {
    case ActivationKind::None: return {"", false, true};
    case ActivationKind::Relu: return {"relu", false, true};
    case ActivationKind::LeakyRelu: return {"leaky_relu", false, true};
    case ActivationKind::Relu6: return {"relu6", false, false};
    case ActivationKind::Gelu: return {"gelu"};
    case ActivationKind::Silu: return {"silu"};
    case ActivationKind::Sigmoid: return {"sigmoid"};
    case ActivationKind::Tanh: return {"tanh"};
    case ActivationKind::GeluTanh: return {"gelu_tanh"};
    case ActivationKind::Hardswish: return {"hardswish"};
    case ActivationKind::Hardsigmoid: return {"hardsigmoid"};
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
  bool is_smooth() const { return traits_of(kind).is_smooth; }

  // These are if-chains because a switch adds about 200 instructions to a Hopper convolution.
  static_assert(count_values<ActivationKind>([](auto each) { return traits_of(each).name != nullptr; }) == 11,
                "add the new activation to apply() and backward(), or to visit_quick_curve() and exact_point()");

  template <Curves kCurves>
  HT_PORTABLE void apply(float (&values)[kPack]) const {
    if (kCurves != Curves::None && kind == ActivationKind::None) return;
    if (kind == ActivationKind::Relu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = positive_part(values[i]);
    } else if (kind == ActivationKind::LeakyRelu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] *= values[i] < 0 ? slope : 1;
    } else if (kind == ActivationKind::Relu6) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = at_most_six(positive_part(values[i]));
    } else if constexpr (kCurves == Curves::Gated) {
      visit_quick_curve([&values](const auto& curve) {
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) values[i] = curve(values[i]).value;
      });
    } else if constexpr (kCurves == Curves::All) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) values[i] = exact_point(values[i]).value;
    }
  }

  template <Curves kCurves>
  HT_PORTABLE void backward(const float (&inputs)[kPack], float (&grads)[kPack]) const {
    if (kCurves != Curves::None && kind == ActivationKind::None) return;
    if (kind == ActivationKind::Relu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] = zero_if(inputs[i] <= 0, grads[i]);
    } else if (kind == ActivationKind::LeakyRelu) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] *= inputs[i] <= 0 ? slope : 1;
    } else if (kind == ActivationKind::Relu6) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] = zero_if(inputs[i] <= 0 || inputs[i] >= 6, grads[i]);
    } else if constexpr (kCurves == Curves::Gated) {
      visit_quick_curve([&inputs, &grads](const auto& curve) {
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) grads[i] *= curve(inputs[i]).slope;
      });
    } else if constexpr (kCurves == Curves::All) {
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] *= exact_point(inputs[i]).slope;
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

  /// A point of a smooth activation's curve. The compiler drops the half that a caller does not read.
  struct Point {
    float value;
    float slope;
  };
  HT_PORTABLE static Point product(float x, Gate gate) { return {x * gate.value, gate.derivative_of_product(x)}; }

  HT_PORTABLE Point hard_point(float x) const {
    const Gate gate = hard_gate(x);
    return kind == ActivationKind::Hardswish ? product(x, gate) : Point{gate.value, gate.slope};
  }

  /// Calls visit(function from x to its Point), so that a pack branches once and its elements' instructions interleave.
  template <class Visit>
  HT_PORTABLE void visit_quick_curve(const Visit& visit) const {
    if (kind == ActivationKind::Gelu) {
      visit([](float x) { return product(x, normal_gate(x)); });
    } else if (kind == ActivationKind::Silu) {
      visit([](float x) { return product(x, logistic_gate(x)); });
    } else if (kind == ActivationKind::GeluTanh) {
      visit([](float x) { return product(x, cubic_gate<false>(x)); });
    } else if (kind == ActivationKind::Sigmoid || kind == ActivationKind::Tanh) {
      visit([is_tanh = kind == ActivationKind::Tanh](float x) {
        const float scale = is_tanh ? 2 : 1;
        const Gate gate = logistic_gate(scale * x);
        return Point{is_tanh ? tanh_from(gate.value, x) : gate.value, scale * scale * gate.slope};
      });
    } else {
      visit([this](float x) { return hard_point(x); });
    }
  }

  HT_PORTABLE Point exact_point(float x) const {
    if (kind == ActivationKind::Gelu)
      return product(x, {0.5F * erfcf(-0.70710678F * x), 0.39894228F * expf(-0.5F * x * x)});
    if (kind == ActivationKind::Tanh) return {tanhf(x), 1 - tanhf(x) * tanhf(x)};
    if (kind == ActivationKind::Hardswish || kind == ActivationKind::Hardsigmoid) return hard_point(x);
    const Gate gate = kind == ActivationKind::GeluTanh ? cubic_gate<true>(x) : exact_logistic_gate(x);
    return kind == ActivationKind::Sigmoid ? Point{gate.value, gate.slope} : product(x, gate);
  }
};

}  // namespace halftone::detail
