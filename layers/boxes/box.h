#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// A product that is never contracted into an FMA. Matching compares IoUs from different kernels for equality, and
/// symmetric anchors must tie, so every product has to round alike.
HT_PORTABLE float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  const volatile float product = a * b;
  return product;
#endif
}

/// A tensor of these is dense FP32, and aligned.
struct alignas(16) Box {
  float x0;
  float y0;
  float x1;
  float y1;

  HT_PORTABLE float width() const { return x1 - x0; }
  HT_PORTABLE float height() const { return y1 - y0; }
  HT_PORTABLE float area() const { return rounded_product(width(), height()); }
  HT_PORTABLE bool has_finite_sides() const { return is_finite(width()) && is_finite(height()); }
  HT_PORTABLE bool has_area() const { return width() > 0 && height() > 0 && has_finite_sides(); }
};

/// Intersection over union. It is 0, and never NaN, unless the boxes overlap.
HT_PORTABLE float overlap(const Box& a, const Box& b) {
  const Box common{greater(a.x0, b.x0), greater(a.y0, b.y0), lesser(a.x1, b.x1), lesser(a.y1, b.y1)};
  if (!common.has_area()) return 0;
  const float share = common.area() / (a.area() + b.area() - common.area());
  return share > 0 ? share : 0;
}

/// A Bool tensor that is absent if all are valid.
struct Validity {
  const std::uint8_t* flags = nullptr;

  HT_PORTABLE bool operator[](int64_t index) const { return flags == nullptr || flags[index] != 0; }
};

}  // namespace halftone::detail
