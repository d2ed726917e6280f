// Picking elements by index: gather, flip, topk and sort.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/check.h"
#include "core/indexing/scatter.h"
#include "core/indexing/sort.h"
#include "core/launch/kernel_launch.h"
#include "core/module/master.h"
#include "core/ops/elementwise.h"
#include "core/ops/lines.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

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

/// A radix sort along the last dimension, whose digits are small enough to be sorted as floats.
Tensor order_of_integers(const Tensor& x, bool largest) {
  constexpr int kDigitBits = 22;
  const int bits = 8 * size_of(x.dtype());
  Tensor order;
  for (int shift = 0; shift < bits; shift += kDigitBits) {
    // The highest digit keeps its sign.
    const int mask = shift + kDigitBits < bits ? (1 << kDigitBits) - 1 : -1;
    const Tensor digits =
        map("topk", Arithmetic::Digit, DType::Float32, {order.defined() ? gather(x, -1, order) : x, shift, mask});
    const Tensor step = best_positions("topk", digits, x.size(-1), largest);
    order = order.defined() ? gather(order, -1, step) : step;
  }
  return order;
}

}  // namespace

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  if (is_tracing()) return traced("gather", {x, dim, index}, [&] { return gather(x, dim, index); });
  require_defined("gather", "input", x);
  dim = wrap_dim("gather", dim, x.shape());
  require_index("gather", x, dim, index);
  if (reads_masters({x})) return rounded_with_master(gather(precise(x), dim, index), x.dtype());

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
    scatter_into("gather_backward", sums, dim, context.saved[0], context.grad, true, nullptr);
    return std::vector{sums};
  });
}

Tensor flip(const Tensor& x, int64_t dim) {
  if (is_tracing()) return traced("flip", {x, dim}, [&] { return flip(x, dim); });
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
  if (is_tracing()) {
    const std::vector<Tensor> both = traced_all("topk", {x, k, dim, largest}, [&] {
      const auto [values, indices] = topk(x, k, dim, largest);
      return std::vector{values, indices};
    });
    return {both[0], both[1]};
  }
  require_defined("topk", "input", x);
  dim = wrap_dim("topk", dim, x.shape());
  if (k < 0 || k > length_along(x.shape(), dim)) {
    fail("topk", "k = {} is out of range for dimension {} of shape {}", k, dim, text_of(x.shape()));
  }
  // Up to here, a pass over the row for each result costs less than sorting.
  constexpr int64_t kMostSelected = 8;
  const Tensor keys = reads_masters({x}) ? precise(x) : x.detach();
  if (k > kMostSelected) {
    const Tensor rows = keys.transpose(dim, -1);
    const Tensor best = is_floating(x.dtype()) ? best_positions("topk", rows, k, largest)
                                               : order_of_integers(rows, largest).slice(-1, 0, k);
    const Tensor sorted = best.transpose(dim, -1).contiguous();
    return {gather(x, dim, sorted), sorted};
  }
  Shape shape = x.shape();
  if (!shape.empty()) shape[dim] = k;
  const Tensor indices = new_contiguous(shape, DType::Int64, x.device());
  is_floating(x.dtype()) ? select_top<float>(keys, dim, largest, indices)
                         : select_top<int64_t>(keys, dim, largest, indices);
  return {gather(x, dim, indices), indices};
}

TopK sort(const Tensor& x, int64_t dim, bool descending) {
  require_defined("sort", "input", x);
  return topk(x, length_along(x.shape(), wrap_dim("sort", dim, x.shape())), dim, descending);
}

}  // namespace halftone
