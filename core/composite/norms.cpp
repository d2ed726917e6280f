// Reductions whose terms could overflow a half type, so they are taken in FP32.
#include <halftone/core/ops.h>

#include <cmath>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

Tensor logsumexp(const Tensor& x, const Shape& dims, bool keepdim) {
  require_defined("logsumexp", "input", x);
  const Tensor values = x.to(DType::Float32);
  if (x.numel() == 0) return log(sum(values, dims, keepdim));
  const Tensor largest = amax(values.detach(), dims, true);
  // Subtracting an infinite maximum from itself would give NaN.
  const Tensor shift = where(isfinite(largest), largest, 0);
  const Tensor logarithm = log(sum(exp(values - shift), dims, keepdim));
  return logarithm + shift.reshape(logarithm.shape());
}

Tensor norm(const Tensor& x, double p, const Shape& dims, bool keepdim) {
  require_floating("norm", "input", x);
  if (!(p >= 0)) fail("norm", "p must be 0 or more, but is {}", p);
  const Tensor values = x.to(DType::Float32);
  if (p == 0) return sum((values != 0).to(DType::Float32), dims, keepdim);
  if (p == 1) return sum(abs(values), dims, keepdim);
  if (std::isinf(p)) return amax(abs(values), dims, keepdim);
  // Powers and roots have no derivative at 0. It is taken as 0, as in PyTorch.
  const auto power = [](const Tensor& base, double exponent) {
    const Tensor is_zero = base == 0;
    const Tensor safe = where(is_zero, 1, base);
    return where(is_zero, 0, exponent == 0.5 ? sqrt(safe) : pow(safe, exponent));
  };
  return power(sum(p == 2 ? values * values : power(abs(values), p), dims, keepdim), 1 / p);
}

}  // namespace halftone
