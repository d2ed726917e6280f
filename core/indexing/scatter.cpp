// Placing elements by index.
#include "core/indexing/scatter.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/launch/kernel_launch.h"
#include "core/module/master.h"
#include "core/ops/copy.h"
#include "core/ops/lines.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

template <class Value>
void scatter_as(std::string_view name, const Tensor& target, int64_t dim, const Tensor& index, const Tensor& source,
                bool adds, const char* bad_index) {
  constexpr int64_t kLongestForOneThread = 64;
  Launch<Scatter<Value>> launch(name);
  walk_lines(*launch, dim, {index, source, target});
  if (target.device() == Device::CUDA && !settings().deterministic && launch->length > kLongestForOneThread) {
    launch->threads_per_line = launch->length;
    launch->count *= launch->length;
  }
  launch->target_length = length_along(target.shape(), dim);
  launch->adds = adds;
  if (bad_index != nullptr) launch.report(launch->fault, bad_index);
  launch.read(launch->index, index);
  launch.read(launch->source, source);
  launch.write(launch->target, target);
  launch.run();
}

Tensor scattered(std::string_view op, const Tensor& x, int64_t dim, const Tensor& index, const Operand& values,
                 bool adds, const char* bad_index) {
  if (is_tracing())
    return traced(op, {x, dim, index, values}, [&] { return scattered(op, x, dim, index, values, adds, bad_index); });
  require_defined(op, "input", x);
  dim = wrap_dim(op, dim, x.shape());
  require_index(op, x, dim, index);
  Tensor source = contents_of(values).tensor;
  if (contents_of(values).is_number) source = full({}, values, {x.dtype(), x.device()}).expand(index.shape());
  require_defined(op, "source", source);
  require_same_device(op, {x, source});
  bool fits = source.dim() == index.dim() && is_floating(source.dtype()) == is_floating(x.dtype());
  for (int64_t each = 0; fits && each < index.dim(); ++each) {
    fits = source.size(each) >= index.size(each);
    if (source.size(each) > index.size(each)) source = source.slice(each, 0, index.size(each));
  }
  if (!fits) fail(op, "source {} does not fit index {} and input {}", text_of(source), text_of(index), text_of(x));

  const bool from_masters = reads_masters({x, source});
  const Tensor wide = copy_as(from_masters ? precise(x) : x, is_floating(x.dtype()) ? DType::Float32 : DType::Int64);
  scatter_into(op, wide, dim, index, from_masters ? precise(source) : source, adds, bad_index);
  if (from_masters) return rounded_with_master(wide, x.dtype());
  return with_backward(op, with_dtype(wide, x.dtype()), {x, source}, {index}, [dim, adds](const Backward& context) {
    const Tensor& places = context.saved[0];
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0]) grads[0] = adds ? context.grad : scatter(context.grad, dim, places, 0);
    if (context.needs_grad[1]) grads[1] = gather(context.grad, dim, places);
    return grads;
  });
}

}  // namespace

void detail::require_index(std::string_view op, const Tensor& x, int64_t dim, const Tensor& index) {
  require_defined(op, "index", index);
  require_same_device(op, {x, index});
  if (index.dtype() != DType::Int64 && index.dtype() != DType::Int32) {
    fail(op, "the index must be int64 or int32, but is {}", text_of(index));
  }
  bool fits = index.dim() == x.dim();
  for (int64_t other = 0; fits && other < x.dim(); ++other) fits = other == dim || index.size(other) <= x.size(other);
  if (!fits) fail(op, "index {} does not fit input {} along {}", text_of(index.shape()), text_of(x.shape()), dim);
}

void detail::scatter_into(std::string_view name, const Tensor& target, int64_t dim, const Tensor& index,
                          const Tensor& source, bool adds, const char* bad_index) {
  const auto run = is_floating(target.dtype()) ? scatter_as<float> : scatter_as<int64_t>;
  run(name, target, dim, index, source, adds, bad_index);
}

Tensor detail::checked_positions(std::string_view op, const Tensor& index, int64_t size, bool wraps,
                                 const char* bad_index) {
  if (is_tracing())
    return traced("positions", {index, size, wraps},
                  [&] { return checked_positions(op, index, size, wraps, bad_index); });
  require_defined(op, "index", index);
  if (is_floating(index.dtype()) || index.dtype() == DType::Bool) {
    fail(op, "the index must hold integers, but is {}", text_of(index));
  }
  Tensor positions = new_contiguous(index.shape(), DType::Int64, index.device());
  Launch<CheckPositions> launch(op);
  launch->count = index.numel();
  launch->size = size;
  launch->wraps = wraps;
  launch.report(launch->fault, bad_index);
  launch.read(launch->given, index.contiguous());
  launch.write(launch->positions, positions);
  launch.run();
  return positions;
}

Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  return scattered("scatter", x, dim, index, source, false,
                   "scatter: index {0} is out of range for a dimension of size {1}");
}

Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  return scattered("scatter_add", x, dim, index, source, true,
                   "scatter_add: index {0} is out of range for a dimension of size {1}");
}

}  // namespace halftone
