#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/ops/lines.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// A thread sums a stretch of a line. With several stretches, a first pass takes their totals, whose own running sums
/// are where the stretches start. That keeps a long line parallel, and its rounding errors small.
template <class Value>
void running_sums(const Tensor& x, int64_t dim, const Tensor& output) {
  const auto run = [&](const Tensor& sums, const Tensor& totals, const Tensor& starts) {
    Launch<RunningSums<Value>> launch("cumsum");
    walk_lines(*launch, dim, {x, output});
    launch->count *= launch->stretches();
    launch.read(launch->input, x);
    launch.read(launch->starts_of_stretches, starts);
    launch.write(launch->totals, totals);
    launch.write(launch->output, sums);
    launch.run();
  };
  const int64_t length = length_along(x.shape(), dim);
  const int64_t stretches = ceil_div(length, RunningSums<Value>::kStretch);
  if (stretches <= 1) return run(output, {}, {});
  const DType dtype = std::is_same_v<Value, float> ? DType::Float32 : DType::Int64;
  const Tensor totals = new_contiguous({x.numel() / length, stretches}, dtype, x.device());
  const Tensor starts = new_like(totals, dtype);
  run({}, totals, {});
  running_sums<Value>(totals, 1, starts);
  run(output, {}, starts);
}

}  // namespace

Tensor cumsum(const Tensor& x, int64_t dim) {
  if (is_tracing()) return traced("cumsum", {x, dim}, [&] { return cumsum(x, dim); });
  require_defined("cumsum", "input", x);
  dim = wrap_dim("cumsum", dim, x.shape());
  const bool is_float = is_floating(x.dtype());
  const Tensor output = new_like(x, is_float ? op_dtype(Op::Sum, x.dtype()) : DType::Int64);
  is_float ? running_sums<float>(x, dim, output) : running_sums<int64_t>(x, dim, output);
  return with_backward("cumsum", output, {x}, {}, [dim](const Backward& context) {
    return std::vector{flip(cumsum(flip(context.grad, dim), dim), dim)};
  });
}

}  // namespace halftone
