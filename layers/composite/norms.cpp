#include <halftone/core/ops.h>
#include <halftone/layers/norm.h>

#include <numeric>

#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

Tensor instance_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                     const InstanceNormOptions& options) {
  require_floating("instance_norm", "input", input);
  if (input.dim() < 3 || element_count({input.shape().begin() + 2, input.shape().end()}) < 2) {
    fail("instance_norm", "the input must be [N, C, ...] with more than one value in each channel, but is {}",
         text_of(input));
  }
  return group_norm(input, input.size(1), weight, bias, {.eps = options.eps});
}

InstanceNorm::InstanceNorm(int64_t channels, int64_t dims, const InstanceNormOptions& options)
    : channels_(channels), dims_(dims), options_(options) {
  if (channels < 1) fail("InstanceNorm", "the number of channels must be positive, but is {}", channels);
  mark_as_norm();
  if (!options.affine) return;
  weight_ = add_parameter("weight", ones({channels}));
  bias_ = add_parameter("bias", zeros({channels}));
}

Tensor InstanceNorm::forward(const Tensor& input) {
  require_floating("InstanceNorm", "input", input);
  if (input.dim() != dims_ || input.size(1) != channels_) {
    fail("InstanceNorm", "the input must have {} dimensions and {} channels, but is {}", dims_, channels_,
         text_of(input));
  }
  return instance_norm(input, weight_, bias_, options_);
}

Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                const RmsNormOptions& options) {
  require_floating("rms_norm", "input", input);
  const int64_t first = input.dim() - std::ssize(normalized_shape);
  if (normalized_shape.empty() || first < 0 ||
      Shape(input.shape().begin() + first, input.shape().end()) != normalized_shape ||
      (weight.defined() && weight.shape() != normalized_shape)) {
    fail("rms_norm", "the input {} must end in {}, which is also the weight's shape", text_of(input),
         text_of(normalized_shape));
  }
  if (!(options.eps >= 0)) fail("rms_norm", "eps must not be negative, but is {}", options.eps);
  Shape dims(normalized_shape.size());
  std::iota(dims.begin(), dims.end(), first);
  const Tensor wide = input.to(DType::Float32);
  const Tensor normalized = wide * rsqrt(mean(wide * wide, dims, true) + options.eps);
  return (weight.defined() ? normalized * weight : normalized).to(op_dtype(Op::Norm, input.dtype()));
}

RMSNorm::RMSNorm(const Shape& normalized_shape, const RmsNormOptions& options)
    : normalized_shape_(normalized_shape), options_(options) {
  mark_as_norm();
  if (options.affine) weight_ = add_parameter("weight", ones(normalized_shape));
}

}  // namespace halftone
