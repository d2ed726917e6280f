#include "layers/boxes/arguments.h"

#include "core/base/check.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

Tensor as_boxes(std::string_view op, std::string_view role, const Tensor& boxes) {
  require_floating(op, role, boxes);
  if (boxes.dim() == 0 || boxes.size(-1) != 4) fail(op, "the {} must be [..., 4], but are {}", role, text_of(boxes));
  const Tensor dense = with_strides(boxes, contiguous_strides(boxes.shape()), DType::Float32);
  return alignment_of(dense) >= 16 ? dense : copy_as(dense, DType::Float32);
}

Tensor as_validity(std::string_view op, std::string_view role, const Tensor& valid, const Shape& shape) {
  if (!valid.defined()) return valid;
  if (valid.dtype() != DType::Bool || valid.shape() != shape) {
    fail(op, "{} must be bool {}, but is {}", role, text_of(shape), text_of(valid));
  }
  return valid.contiguous();
}

Tensor as_integers(std::string_view op, std::string_view role, const Tensor& integers, const Shape& shape) {
  require_defined(op, role, integers);
  if (is_floating(integers.dtype()) || integers.shape() != shape) {
    fail(op, "the {} must be integers {}, but are {}", role, text_of(shape), text_of(integers));
  }
  return with_strides(integers, contiguous_strides(shape), DType::Int64);
}

}  // namespace halftone::detail
