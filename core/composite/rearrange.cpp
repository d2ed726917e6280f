// Ops that only move elements about, or zero some of them.
#include <halftone/core/ops.h>

#include <numeric>

#include "core/autograd/parts.h"
#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

int64_t dimension_of(std::string_view op, const Tensor& x, int64_t dim) {
  require_defined(op, "input", x);
  if (x.dim() == 0) fail(op, "a scalar has no dimension {}", dim);
  return wrap_dim(op, dim, x.shape());
}

/// `height` is how far each element is above the main diagonal.
Tensor triangle(std::string_view op, const Tensor& x, int64_t diagonal, bool is_lower) {
  require_defined(op, "input", x);
  if (x.dim() < 2) fail(op, "the input needs two dimensions, but is {}", text_of(x));
  const TensorOptions beside{.device = x.device()};
  const Tensor height = arange(x.size(-1), beside) - arange(x.size(-2), beside).unsqueeze(1);
  return masked_fill(x, is_lower ? height > diagonal : height < diagonal, 0);
}

}  // namespace

TensorParts split_with_sizes(const Tensor& x, const Shape& sizes, int64_t dim) {
  dim = dimension_of("split", x, dim);
  int64_t left = x.size(dim);
  for (const int64_t size : sizes) left = size < 0 || left < 0 ? -1 : left - size;
  if (left != 0) fail("split", "the sizes {} do not add up to dimension {} of {}", text_of(sizes), dim, text_of(x));
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(x.detach().slice(dim, start, start + size));
    start += size;
  }
  if (parts.empty()) return {};
  // One node for all: a slice's own backward would fill a tensor of the whole size for each part.
  TensorParts views{
      with_shared_backward("split", parts, {x}, {},
                           [sizes, dim, shape = x.shape(), options = TensorOptions{x.dtype(), x.device()}](
                               std::vector<Tensor> grads, const Backward& /*context*/) {
                             Shape part = shape;
                             for (std::size_t index = 0; index < grads.size(); ++index) {
                               part[dim] = sizes[index];
                               if (!grads[index].defined()) grads[index] = zeros(part, options);
                             }
                             const Tensor whole = joined_view(grads, dim);
                             return std::vector{whole.defined() ? whole : cat(grads, dim)};
                           })};
  for (const Tensor& view : views) note_view(view, x);
  return views;
}

TensorParts split(const Tensor& x, int64_t size, int64_t dim) {
  const int64_t length = x.size(dimension_of("split", x, dim));
  if (size < 1) fail("split", "the size must be positive, but is {}", size);
  Shape sizes(length / size, size);
  if (length % size != 0 || length == 0) sizes.push_back(length % size);
  return split_with_sizes(x, sizes, dim);
}

TensorParts chunk(const Tensor& x, int64_t chunks, int64_t dim) {
  const int64_t length = x.size(dimension_of("chunk", x, dim));
  if (chunks < 1) fail("chunk", "the number of chunks must be positive, but is {}", chunks);
  return length == 0 ? split_with_sizes(x, Shape(chunks, 0), dim) : split(x, (length - 1) / chunks + 1, dim);
}

TensorParts unbind(const Tensor& x, int64_t dim) {
  dim = dimension_of("unbind", x, dim);
  TensorParts parts = split_with_sizes(x, Shape(x.size(dim), 1), dim);
  for (Tensor& part : parts) part = part.squeeze(dim);
  return parts;
}

Tensor Tensor::repeat(const Shape& repeats) const {
  if (is_tracing()) return traced("repeat", {*this, repeats}, [&] { return repeat(repeats); });
  if (std::ssize(repeats) < dim() || std::ranges::any_of(repeats, [](int64_t count) { return count < 0; })) {
    fail("repeat", "{} needs a count of 0 or more for each dimension, but is given {}", text_of(*this),
         text_of(repeats));
  }
  Shape sizes = shape();
  sizes.insert(sizes.begin(), repeats.size() - sizes.size(), 1);
  Tensor result = reshape(sizes);
  for (std::size_t each = 0; each < repeats.size(); ++each) {
    if (repeats[each] == 1) continue;
    const int64_t outer = element_count({sizes.begin(), sizes.begin() + static_cast<int64_t>(each)});
    const int64_t inner = element_count({sizes.begin() + static_cast<int64_t>(each), sizes.end()});
    sizes[each] *= repeats[each];
    result = result.reshape({outer, 1, inner}).expand({outer, repeats[each], inner}).contiguous().reshape(sizes);
  }
  return TensorImpl::of(result).storage == TensorImpl::of(*this).storage ? result.clone() : result;
}

Tensor roll(const Tensor& x, const Shape& shifts, const Shape& dims) {
  require_defined("roll", "input", x);
  if (dims.empty() && shifts.size() == 1) return roll(x.flatten(), shifts, {0}).reshape(x.shape());
  if (detail::is_tracing()) return detail::traced("roll", {x, shifts, dims}, [&] { return roll(x, shifts, dims); });
  if (shifts.empty() || shifts.size() != dims.size()) {
    fail("roll", "the shifts {} and the dimensions {} must be as many", text_of(shifts), text_of(dims));
  }
  Tensor result = x;
  for (std::size_t index = 0; index < dims.size(); ++index) {
    const int64_t length = x.size(dimension_of("roll", x, dims[index]));
    const int64_t moved = length == 0 ? 0 : (shifts[index] % length + length) % length;
    const std::vector<Tensor> parts = split_with_sizes(result, {length - moved, moved}, dims[index]);
    result = cat({parts[1], parts[0]}, dims[index]);
  }
  return result;
}

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle("triu", x, diagonal, false); }

}  // namespace halftone
