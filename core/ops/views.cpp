#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <numeric>

#include "core/autograd/parts.h"
#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/ops/copy.h"
#include "core/ops/in_place.h"
#include "core/ops/reduce.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

Shape resolve_shape(const Tensor& tensor, const Shape& asked) {
  Shape shape = asked;
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  double known = 1;  // A double, which no shape can overflow into a match.
  for (const int64_t size : shape) known *= size < 0 ? NAN : static_cast<double>(size);
  const auto count = static_cast<double>(tensor.numel());
  const bool fits = unknown == shape.end() ? known == count : known > 0 && std::fmod(count, known) == 0;
  if (!fits) fail("reshape", "shape {} cannot become {}", text_of(tensor.shape()), text_of(asked));
  if (unknown != shape.end()) *unknown = static_cast<int64_t>(count / known);
  return shape;
}

/// The strides with which the tensor reads as `shape`, if there are any.
std::optional<Shape> view_strides(const Tensor& tensor, const Shape& shape) {
  if (tensor.numel() <= 1) return contiguous_strides(shape);
  // Runs of dimensions that step evenly, innermost first. A new dimension must lie within one run.
  const MergedDims runs = merge_dims(tensor.shape(), {contiguous_strides(tensor.shape()), tensor.strides()});
  Shape strides(shape.size());
  std::size_t run = 0;
  int64_t used = 1;
  for (int64_t dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (used == runs.sizes[run] && shape[dim] != 1) {
      ++run;
      used = 1;
    }
    strides[dim] = runs.strides[1][run] * used;
    used *= shape[dim];
    if (runs.sizes[run] % used != 0) return std::nullopt;
  }
  return strides;
}

Tensor attach_view(std::string_view name, const Tensor& output, const Tensor& input, BackwardFunction backward) {
  return note_view(with_backward(name, output, {input}, {}, std::move(backward)), input);
}

/// For a view that picks every `step`-th position along `dim` from `start` on. It may have dropped that dimension.
Tensor attach_pick(std::string_view name, const Tensor& output, const Tensor& input, int64_t dim, int64_t start,
                   int64_t step) {
  return attach_view(
      name, output, input, [=, shape = input.shape(), strides = input.strides()](const Backward& context) {
        const Tensor grad = context.grad.dim() < std::ssize(shape) ? context.grad.unsqueeze(dim) : context.grad;
        Tensor whole = new_tensor(shape, dense_strides_like(shape, strides), grad.dtype(), grad.device());
        if (step == 1) {
          defer_part_gradient(whole, dim, start, grad);
        } else {
          copy_into(whole.fill_(0).slice(dim, start, start + grad.size(dim) * step, step), grad);
        }
        return std::vector{whole};
      });
}

}  // namespace

Tensor Tensor::reshape(Shape shape) const {
  if (is_tracing()) return traced_view("reshape", {*this, shape}, [&] { return reshape(shape); });
  shape = resolve_shape(*this, shape);
  const std::optional<Shape> strides = view_strides(*this, shape);
  const auto backward = [original = this->shape()](const Backward& context) {
    return std::vector{context.grad.reshape(original)};
  };
  if (strides)
    return note_view(with_rearranging_backward("reshape", view_of(*this, shape, *strides), *this, backward), *this);
  // A detached handle would count as an edit of a parameter, and copy its master too.
  const Tensor copy =
      needs_tape({*this}) ? with_strides(*this, contiguous_strides(this->shape()), dtype()) : detach().contiguous();
  note_reshaped_copy(copy, *this);
  return with_backward("reshape", view_of(copy, shape, contiguous_strides(shape)), {*this}, {}, backward);
}

Tensor Tensor::flatten(int64_t first, int64_t last) const {
  first = wrap_dim("flatten", first, shape());
  last = wrap_dim("flatten", last, shape());
  if (first > last) fail("flatten", "dimension {} comes after {} in shape {}", first, last, text_of(shape()));
  if (dim() == 0) return reshape({1});
  if (first == last) return *this;
  Shape flat = shape();
  flat[first] = element_count({flat.begin() + first, flat.begin() + last + 1});
  flat.erase(flat.begin() + first + 1, flat.begin() + last + 1);
  return reshape(flat);
}

Tensor Tensor::permute(const Shape& order) const {
  if (is_tracing()) return traced_view("permute", {*this, order}, [&] { return permute(order); });
  Shape inverse(dim(), -1);
  Shape sizes;
  Shape steps;
  for (const int64_t asked : order) {
    const int64_t source = wrap_dim("permute", asked, shape());
    if (std::ssize(order) != dim() || inverse[source] >= 0) break;
    inverse[source] = std::ssize(sizes);
    sizes.push_back(shape()[source]);
    steps.push_back(strides()[source]);
  }
  if (sizes.size() != order.size() || std::ssize(sizes) != dim()) {
    fail("permute", "{} is not an order of the dimensions of shape {}", text_of(order), text_of(shape()));
  }
  const Tensor output = view_of(*this, sizes, steps);
  if (!std::ranges::is_sorted(inverse)) TensorImpl::of(output).arrangement = Arrangement::Permuted;
  const auto backward = [inverse](const Backward& context) { return std::vector{context.grad.permute(inverse)}; };
  return note_view(with_rearranging_backward("permute", output, *this, backward), *this);
}

Tensor Tensor::transpose(int64_t a, int64_t b) const {
  a = wrap_dim("transpose", a, shape());
  b = wrap_dim("transpose", b, shape());
  if (a == b) return *this;
  Shape order(dim());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return permute(order);
}

Tensor Tensor::slice(int64_t dim, int64_t start, int64_t stop, int64_t step) const {
  if (is_tracing())
    return traced_view("slice", {*this, dim, start, stop, step}, [&] { return slice(dim, start, stop, step); });
  if (shape().empty()) fail("slice", "a scalar has no dimension {}", dim);
  dim = wrap_dim("slice", dim, shape());
  if (step <= 0) fail("slice", "the step must be positive, but is {}", step);
  const int64_t size = shape()[dim];
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size);
  stop = std::clamp<int64_t>(stop < 0 ? stop + size : stop, start, size);
  step = std::min(step, size + 1);
  Shape sizes = shape();
  Shape steps = strides();
  sizes[dim] = ceil_div(stop - start, step);
  steps[dim] *= step;
  return attach_pick("slice", view_of(*this, sizes, steps, start * strides()[dim]), *this, dim, start, step);
}

Tensor Tensor::select(int64_t dim, int64_t index) const {
  if (is_tracing()) return traced_view("select", {*this, dim, index}, [&] { return select(dim, index); });
  if (shape().empty()) fail("select", "a scalar has no dimension {}", dim);
  dim = wrap_dim("select", dim, shape());
  const int64_t size = shape()[dim];
  if (index < -size || index >= size) {
    fail("select", "index {} is out of range for dimension {} of shape {}", index, dim, text_of(shape()));
  }
  const int64_t position = index < 0 ? index + size : index;
  const int64_t shift = position * strides()[dim];
  return attach_pick("select", view_of(*this, without(shape(), dim), without(strides(), dim), shift), *this, dim,
                     position, 1);
}

Tensor Tensor::squeeze(int64_t dim) const {
  dim = wrap_dim("squeeze", dim, shape());
  return shape().empty() || shape()[dim] != 1 ? *this : reshape(without(shape(), dim));
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  if (is_tracing()) return traced_view("unsqueeze", {*this, dim}, [&] { return unsqueeze(dim); });
  const int64_t dims = this->dim() + 1;
  if (dim < -dims || dim >= dims) fail("unsqueeze", "dimension {} is out of range for shape {}", dim, text_of(shape()));
  Shape sizes = shape();
  sizes.insert(sizes.begin() + (dim < 0 ? dim + dims : dim), 1);
  return reshape(sizes);
}

Tensor Tensor::expand(Shape shape) const {
  if (is_tracing()) return traced_view("expand", {*this, shape}, [&] { return expand(shape); });
  const int64_t added = std::ssize(shape) - dim();
  for (int64_t index = 0; index < std::ssize(shape); ++index) {
    if (shape[index] == -1 && added >= 0 && index >= added) shape[index] = this->shape()[index - added];
    if (shape[index] < 0) fail("expand", "shape {} cannot become {}", text_of(this->shape()), text_of(shape));
  }
  return attach_view(
      "expand", view_of(*this, shape, broadcast_strides("expand", *this, shape)), *this,
      [original = this->shape()](const Backward& context) { return std::vector{sum_to(context.grad, original)}; });
}

}  // namespace halftone
