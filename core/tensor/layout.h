// Arithmetic on shapes and strides.
#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

#include "core/kernels/strided.h"

namespace halftone::detail {

/// "[2, 3]".
std::string text_of(const Shape& shape);
/// "fp16 [2, 3]".
std::string text_of(const Tensor& tensor);

int64_t element_count(const Shape& shape);

/// Resolves a negative `dim`. A scalar counts as having one dimension.
int64_t wrap_dim(std::string_view op, int64_t dim, const Shape& shape);

Shape contiguous_strides(const Shape& shape);
/// Dimension 1 innermost, the others in order.
Shape channels_last_strides(const Shape& shape);
/// Strides without gaps or overlaps, which order the dimensions as `strides` does.
Shape dense_strides_like(const Shape& shape, const Shape& strides);
/// Whether both sets of strides give every element the same offset.
bool same_layout(const Shape& shape, const Shape& a, const Shape& b);

/// Whether the elements fill one block of memory, in whatever order.
bool is_dense(const Tensor& tensor);
bool is_channels_last(const Tensor& tensor);
/// The elements from one pixel to the next, in a channels-last tensor or a slice of one's channels. Otherwise 0.
int64_t row_pitch(const Tensor& tensor);

Shape broadcast_shape(std::string_view op, const Shape& a, const Shape& b);
/// The strides with which `tensor` reads as `shape`.
Shape broadcast_strides(std::string_view op, const Tensor& tensor, const Shape& shape);

Shape without(Shape shape, int64_t dim);

struct MergedDims {
  Shape sizes;
  std::vector<Shape> strides;
};
/// Orders the dimensions by the first operand's strides, innermost first, and joins those that every operand steps
/// through evenly. At least one remains.
MergedDims merge_dims(const Shape& shape, const std::vector<Shape>& strides);

template <int kOperands>
Strided<kOperands> make_strided(const Shape& shape, const std::vector<Shape>& strides) {
  const MergedDims merged = merge_dims(shape, strides);
  Strided<kOperands> walk;
  walk.dims = static_cast<int>(merged.sizes.size());
  for (int dim = 0; dim < walk.dims; ++dim) {
    walk.size[dim] = merged.sizes[dim];
    for (std::size_t operand = 0; operand < strides.size(); ++operand) {
      walk.stride[operand][dim] = merged.strides[operand][dim];
    }
  }
  return walk;
}

}  // namespace halftone::detail
