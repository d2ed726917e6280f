#include "core/tensor/layout.h"

#include <algorithm>
#include <numeric>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

Shape strides_in_order(const Shape& shape, const Shape& innermost_first) {
  Shape strides(shape.size());
  int64_t step = 1;
  for (const int64_t dim : innermost_first) {
    strides[dim] = step;
    step *= std::max<int64_t>(shape[dim], 1);
  }
  return strides;
}

Shape last_to_first(std::size_t dims) {
  Shape order(dims);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

/// Dimensions that are broadcast or of size 1 say nothing about the order, so they keep their logical place.
Shape order_by_stride(const Shape& shape, const Shape& strides) {
  Shape order = last_to_first(shape.size());
  const auto is_telling = [&](int64_t dim) { return shape[dim] != 1 && strides[dim] != 0; };
  Shape telling;
  std::copy_if(order.begin(), order.end(), std::back_inserter(telling), is_telling);
  std::stable_sort(telling.begin(), telling.end(), [&](int64_t a, int64_t b) { return strides[a] < strides[b]; });
  auto next = telling.begin();
  for (int64_t& dim : order) {
    if (is_telling(dim)) dim = *next++;
  }
  return order;
}

}  // namespace

std::string text_of(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

std::string text_of(const Tensor& tensor) {
  return fmt::format("{} {}", name_of(tensor.dtype()), text_of(tensor.shape()));
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t wrap_dim(std::string_view op, int64_t dim, const Shape& shape) {
  const int64_t dims = std::max<int64_t>(std::ssize(shape), 1);
  if (dim < -dims || dim >= dims) fail(op, "dimension {} is out of range for shape {}", dim, text_of(shape));
  return dim < 0 ? dim + dims : dim;
}

Shape contiguous_strides(const Shape& shape) { return strides_in_order(shape, last_to_first(shape.size())); }

Shape channels_last_strides(const Shape& shape) {
  Shape order = last_to_first(shape.size());
  if (order.size() > 2) std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  return strides_in_order(shape, order);
}

Shape dense_strides_like(const Shape& shape, const Shape& strides) {
  return strides_in_order(shape, order_by_stride(shape, strides));
}

bool same_layout(const Shape& shape, const Shape& a, const Shape& b) {
  if (element_count(shape) == 0) return true;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] != 1 && a[dim] != b[dim]) return false;
  }
  return true;
}

bool is_dense(const Tensor& tensor) {
  return same_layout(tensor.shape(), tensor.strides(), dense_strides_like(tensor.shape(), tensor.strides()));
}

bool is_channels_last(const Tensor& tensor) {
  return same_layout(tensor.shape(), tensor.strides(), channels_last_strides(tensor.shape()));
}

int64_t row_pitch(const Tensor& tensor) {
  if (is_channels_last(tensor)) return tensor.size(1);
  Shape wider = tensor.shape();
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (dim != 1 && tensor.size(dim) > 1) wider[1] = tensor.strides()[dim];
  }
  const bool fits =
      wider[1] >= tensor.size(1) && same_layout(tensor.shape(), tensor.strides(), channels_last_strides(wider));
  return fits ? wider[1] : 0;
}

Shape broadcast_shape(std::string_view op, const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto size = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) {
      *size = *other;
    } else if (*other != 1 && *other != *size) {
      fail(op, "shapes {} and {} do not broadcast", text_of(a), text_of(b));
    }
  }
  return result;
}

Shape broadcast_strides(std::string_view op, const Tensor& tensor, const Shape& shape) {
  const int64_t added = std::ssize(shape) - tensor.dim();
  Shape strides(shape.size(), 0);
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const int64_t size = tensor.shape()[dim];
    if (added < 0 || (size != 1 && size != shape[added + dim])) {
      fail(op, "shape {} does not broadcast to {}", text_of(tensor.shape()), text_of(shape));
    }
    if (size == shape[added + dim]) strides[added + dim] = tensor.strides()[dim];
  }
  return strides;
}

Shape without(Shape shape, int64_t dim) {
  if (!shape.empty()) shape.erase(shape.begin() + dim);
  return shape;
}

MergedDims merge_dims(const Shape& shape, const std::vector<Shape>& strides) {
  MergedDims merged{{}, std::vector<Shape>(strides.size())};
  for (const int64_t dim : order_by_stride(shape, strides.front())) {
    if (shape[dim] == 1) continue;
    bool continues = !merged.sizes.empty();
    for (std::size_t operand = 0; continues && operand < strides.size(); ++operand) {
      continues = strides[operand][dim] == merged.strides[operand].back() * merged.sizes.back();
    }
    if (continues) {
      merged.sizes.back() *= shape[dim];
      continue;
    }
    merged.sizes.push_back(shape[dim]);
    for (std::size_t operand = 0; operand < strides.size(); ++operand) {
      merged.strides[operand].push_back(strides[operand][dim]);
    }
  }
  if (merged.sizes.empty()) merged = {{1}, std::vector<Shape>(strides.size(), {1})};
  return merged;
}

}  // namespace halftone::detail
