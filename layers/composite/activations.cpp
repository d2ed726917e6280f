// Activations that are formulas of basic ops. Each is computed in FP32, and rounded once.
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>

#include <cmath>

#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

template <class Formula>
Tensor by_formula(std::string_view op, const Tensor& input, const Formula& formula) {
  require_floating(op, "input", input);
  return formula(input.to(DType::Float32)).to(op_dtype(Op::Activation, input.dtype()));
}

}  // namespace

// In these two the exponential is only shown the side on which it is used. Elsewhere it could overflow, and its
// infinite derivative would make the gradient NaN.

Tensor elu(const Tensor& x, double alpha) {
  return by_formula(
      "elu", x, [&](const Tensor& wide) { return where(wide > 0, wide, alpha * expm1(clamp(wide, -INFINITY, 0))); });
}

Tensor softplus(const Tensor& x, double beta, double threshold) {
  if (!std::isfinite(beta) || beta == 0) fail("softplus", "beta must be finite and not 0, but is {}", beta);
  return by_formula("softplus", x, [&](const Tensor& wide) {
    const Tensor scaled = wide * beta;
    return where(scaled > threshold, wide, log1p(exp(clamp(scaled, -INFINITY, threshold))) / beta);
  });
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  require_floating("prelu", "input", x);
  require_floating("prelu", "weight", weight);
  if (weight.dim() > 1 || (weight.numel() != 1 && (x.dim() < 2 || weight.numel() != x.size(1)))) {
    fail("prelu", "the weight {} must have one slope, or one for each channel of {}", text_of(weight), text_of(x));
  }
  Shape slopes(x.dim(), 1);
  if (weight.numel() != 1) slopes[1] = weight.numel();
  return by_formula("prelu", x,
                    [&](const Tensor& wide) { return where(wide > 0, wide, wide * weight.reshape(slopes)); });
}

PReLU::PReLU(int64_t channels, double slope) {
  if (channels < 1) fail("PReLU", "the number of slopes must be positive, but is {}", channels);
  weight_ = add_parameter("weight", full({channels}, slope));
}

}  // namespace halftone
