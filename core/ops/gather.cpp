// Picking elements by index: gather, flip and topk.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/ops/lines.h"
#include "core/ops/sort.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

template <class Value>
void select_top(const Tensor& x, int64_t dim, bool largest, const Tensor& indices) {
  Launch<SelectTop<Value>> launch("topk");
  walk_lines(*launch, dim, {x, indices});
  launch->k = length_along(indices.shape(), dim);
  launch->largest = largest;
  launch.read(launch->input, x);
  launch.write(launch->indices, indices);
  launch.run();
}

}  // namespace

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  require_defined("gather", "input", x);
  require_defined("gather", "index", index);
  require_same_device("gather", {x, index});
  dim = wrap_dim("gather", dim, x.shape());
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32) {
    fail("gather", "the index must be int64 or int32, but is {}", text_of(index));
  }
  bool fits = index.dim() == x.dim();
  for (int64_t other = 0; fits && other < x.dim(); ++other) fits = other == dim || index.size(other) <= x.size(other);
  if (!fits) fail("gather", "index {} does not fit input {} along {}", text_of(index.shape()), text_of(x.shape()), dim);

  const Tensor output = new_contiguous(index.shape(), x.dtype(), x.device());
  Launch<GatherElements> forward("gather");
  Shape across = x.strides();
  if (x.dim() > 0) forward->source_step = std::exchange(across[dim], 0);
  forward->count = index.numel();
  forward->places = make_strided<3>(index.shape(), {index.strides(), output.strides(), across});
  forward->source_length = length_along(x.shape(), dim);
  forward.report(forward->fault, "gather: index {0} is out of range for a dimension of size {1}");
  forward.read(forward->index, index);
  forward.read(forward->source, x);
  forward.write(forward->output, output);
  forward.run();

  return with_backward("gather", output, {x}, {index}, [dim, shape = x.shape()](const Backward& context) {
    Tensor sums = zeros(shape, {.device = context.grad.device()});
    Launch<GatherBackward> launch("gather_backward");
    walk_lines(*launch, dim, {context.saved[0], context.grad, sums});
    launch->source_length = length_along(shape, dim);
    launch.read(launch->index, context.saved[0]);
    launch.read(launch->grad, context.grad);
    launch.write(launch->sums, sums);
    launch.run();
    return std::vector{sums};
  });
}

Tensor flip(const Tensor& x, int64_t dim) {
  require_defined("flip", "input", x);
  dim = wrap_dim("flip", dim, x.shape());
  if (x.dim() == 0) return x.clone();
  // gather() gives a row-major result, so it is shown the dimensions in their order in memory.
  Shape order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return x.strides()[a] > x.strides()[b]; });
  Shape places(x.dim());
  for (int64_t place = 0; place < x.dim(); ++place) places[order[place]] = place;
  const Tensor ordered = x.permute(order);
  Shape line(x.dim(), 1);
  line[places[dim]] = x.size(dim);
  const Tensor reversed = x.size(dim) - 1 - arange(x.size(dim), {.device = x.device()});
  return gather(ordered, places[dim], reversed.reshape(line).expand(ordered.shape())).permute(places);
}

TopK topk(const Tensor& x, int64_t k, int64_t dim, bool largest) {
  require_defined("topk", "input", x);
  dim = wrap_dim("topk", dim, x.shape());
  if (k < 0 || k > length_along(x.shape(), dim)) {
    fail("topk", "k = {} is out of range for dimension {} of shape {}", k, dim, text_of(x.shape()));
  }
  // Up to here, a pass over the row for each result costs less than sorting.
  constexpr int64_t kMostSelected = 8;
  if (k > kMostSelected && is_floating(x.dtype())) {
    const Tensor sorted =
        best_positions("topk", x.detach().transpose(dim, -1), k, largest).transpose(dim, -1).contiguous();
    return {gather(x, dim, sorted), sorted};
  }
  Shape shape = x.shape();
  if (!shape.empty()) shape[dim] = k;
  const Tensor indices = new_contiguous(shape, DType::Int64, x.device());
  is_floating(x.dtype()) ? select_top<float>(x, dim, largest, indices) : select_top<int64_t>(x, dim, largest, indices);
  return {gather(x, dim, indices), indices};
}

}  // namespace halftone
