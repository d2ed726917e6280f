// A tensor's description, and reading its values.
#include <halftone/core/tensor.h>

#include "core/base/check.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

namespace halftone {

using detail::TensorImpl;

const Shape& Tensor::shape() const { return TensorImpl::of(*this).shape; }
const Shape& Tensor::strides() const { return TensorImpl::of(*this).strides; }
std::int64_t Tensor::dim() const { return std::ssize(shape()); }
std::int64_t Tensor::numel() const { return detail::element_count(shape()); }
DType Tensor::dtype() const { return TensorImpl::of(*this).dtype; }
Device Tensor::device() const { return TensorImpl::of(*this).storage->device(); }

std::int64_t Tensor::size(std::int64_t dim) const {
  if (shape().empty()) detail::fail("size", "a scalar has no dimension {}", dim);
  return shape()[detail::wrap_dim("size", dim, shape())];
}

bool Tensor::is_contiguous() const {
  return detail::same_layout(shape(), strides(), detail::contiguous_strides(shape()));
}

Tensor Tensor::detach() const {
  if (detail::is_tracing()) return detail::traced_alias(*this, [&] { return detach(); });
  return detail::view_of(*this, shape(), strides());
}

std::vector<float> Tensor::read_floats() const {
  std::vector<float> values(numel());
  detail::read_to_host(*this, DType::Float32, values.data());
  return values;
}

std::vector<std::int64_t> Tensor::read_integers() const {
  std::vector<std::int64_t> values(numel());
  detail::read_to_host(*this, DType::Int64, values.data());
  return values;
}

void Tensor::require_one_element() const {
  if (numel() != 1) detail::fail("item", "{} does not have exactly one element", detail::text_of(*this));
}

}  // namespace halftone
