#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/init.h>

#include <cmath>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::init {
namespace {

double fan(std::string_view op, const Tensor& tensor, Fan which) {
  detail::require_floating(op, "tensor", tensor);
  if (tensor.dim() < 2)
    detail::fail(op, "a fan needs two dimensions, but the shape is {}", detail::text_of(tensor.shape()));
  const std::int64_t taps = detail::element_count({tensor.shape().begin() + 2, tensor.shape().end()});
  const auto along = [&](int dim) { return static_cast<double>(std::max<std::int64_t>(tensor.size(dim) * taps, 1)); };
  switch (which) {
    case Fan::In: return along(1);
    case Fan::Out: break;
  }
  return along(0);
}

double xavier_deviation(std::string_view op, const Tensor& tensor, double gain) {
  return gain * std::sqrt(2 / (fan(op, tensor, Fan::In) + fan(op, tensor, Fan::Out)));
}

double kaiming_deviation(std::string_view op, const Tensor& tensor, const KaimingOptions& options) {
  return std::sqrt(2 / (1 + options.negative_slope * options.negative_slope) / fan(op, tensor, options.mode));
}

void uniform_with_deviation(const Tensor& tensor, double deviation) {
  const double bound = std::sqrt(3.0) * deviation;
  uniform_(tensor, -bound, bound);
}

}  // namespace

void constant_(const Tensor& tensor, double value) {
  const NoGrad no_grad;
  tensor.fill_(value);
}

void uniform_(const Tensor& tensor, double low, double high) {
  detail::require_floating("uniform_", "tensor", tensor);
  if (!(low <= high)) detail::fail("uniform_", "the lower bound {} is above the upper bound {}", low, high);
  const NoGrad no_grad;
  tensor.copy_(rand(tensor.shape(), {.device = tensor.device()}) * (high - low) + low);
}

void normal_(const Tensor& tensor, double mean, double std) {
  detail::require_floating("normal_", "tensor", tensor);
  if (!(std >= 0)) detail::fail("normal_", "the standard deviation is negative: {}", std);
  const NoGrad no_grad;
  tensor.copy_(randn(tensor.shape(), {.device = tensor.device()}) * std + mean);
}

void xavier_uniform_(const Tensor& tensor, double gain) {
  uniform_with_deviation(tensor, xavier_deviation("xavier_uniform_", tensor, gain));
}

void xavier_normal_(const Tensor& tensor, double gain) {
  normal_(tensor, 0, xavier_deviation("xavier_normal_", tensor, gain));
}

void kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  uniform_with_deviation(tensor, kaiming_deviation("kaiming_uniform_", tensor, options));
}

void kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  normal_(tensor, 0, kaiming_deviation("kaiming_normal_", tensor, options));
}

void dirac_(const Tensor& weight) {
  detail::require_floating("dirac_", "weight", weight);
  if (weight.dim() != 4)
    detail::fail("dirac_", "the weight must be [out, in, H, W], but is {}", detail::text_of(weight.shape()));
  if (weight.numel() == 0) return;
  const NoGrad no_grad;
  const auto channels = [&](std::int64_t dim) { return arange(weight.size(dim), {.device = weight.device()}); };
  weight.fill_(0);
  weight.select(3, weight.size(3) / 2).select(2, weight.size(2) / 2).copy_(channels(0).unsqueeze(1) == channels(1));
}

}  // namespace halftone::init
