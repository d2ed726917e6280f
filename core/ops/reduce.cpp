#include "core/ops/reduce.h"

#include <halftone/core/autograd.h>

#include "core/base/check.h"
#include "core/fusion/describe.h"
#include "core/kernels/reduce.h"
#include "core/launch/pending.h"
#include "core/module/cast_policy.h"
#include "core/module/master.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// Which dimensions a reduction removes.
struct Axes {
  Axes(std::string_view op, const Tensor& x, const Shape& dims, bool keepdim) {
    require_defined(op, "input", x);
    reduced.assign(greater<int64_t>(x.dim(), 1), dims.empty());
    for (const int64_t asked : dims) {
      const int64_t dim = wrap_dim(op, asked, x.shape());
      if (reduced[dim]) fail(op, "dimension {} appears twice in {}", dim, text_of(dims));
      reduced[dim] = true;
    }
    for (int64_t dim = 0; dim < x.dim(); ++dim) {
      ones_kept.push_back(reduced[dim] ? 1 : x.shape()[dim]);
      if (keepdim || !reduced[dim]) result.push_back(ones_kept.back());
      if (reduced[dim]) count *= x.shape()[dim];
    }
  }

  std::vector<bool> reduced;
  Shape ones_kept;  ///< The result's shape with the reduced dimensions left in.
  Shape result;
  int64_t count = 1;  ///< Of the elements behind each result.
};

struct Reduced {
  Tensor values;
  Tensor indices;
};

struct Request {
  std::string_view name;
  Reducer reducer;
  DType dtype;
  bool wants_indices = false;
  double divisor = 1;
};

template <class Value>
Reduced reduce_as(const Request& request, const Reduced& input, const Axes& axes) {
  const Tensor& x = input.values;
  Shape sizes[2];  // Kept, then reduced.
  Shape strides[2];
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    sizes[axes.reduced[dim]].push_back(x.shape()[dim]);
    strides[axes.reduced[dim]].push_back(x.strides()[dim]);
  }
  Launch<Reduce<Value>> launch(request.name);
  launch->kept = make_strided<2>(sizes[0], {strides[0], contiguous_strides(sizes[0])});
  launch->reduced = make_strided<1>(sizes[1], {strides[1]});
  launch->outputs = element_count(sizes[0]);
  const bool runs_along_memory = launch->outputs == 1 || launch->reduced.stride[0][0] < launch->kept.stride[0][0];
  const bool is_one_stage = x.numel() <= fusion::kMostExactPoints;
  launch->chunk = is_one_stage ? fusion::kMostExactPoints : runs_along_memory ? 1024 : 128;
  launch->length = runs_along_memory || is_one_stage ? lesser(axes.count, launch->chunk) : 1;
  const int64_t chunks = greater<int64_t>(ceil_div(axes.count, launch->chunk), 1);
  launch->count = chunks * launch->outputs;
  launch->reduced_count = axes.count;
  launch->reducer = request.reducer;

  const bool is_last = chunks == 1;
  if (is_last) launch->divisor = static_cast<float>(request.divisor);
  const Shape shape = is_last ? axes.result : Shape{chunks, launch->outputs};
  const DType partial_dtype = std::is_same_v<Value, float> ? DType::Float32 : DType::Int64;
  Reduced output{new_contiguous(shape, is_last ? request.dtype : partial_dtype, x.device()),
                 request.wants_indices ? new_contiguous(shape, DType::Int64, x.device()) : Tensor()};
  launch.read(launch->input, x);
  launch.read(launch->input_index, input.indices);
  launch.write(launch->output, output.values);
  launch.write(launch->output_index, output.indices);
  launch.run();
  if (is_last) return output;

  Axes over_chunks(request.name, output.values, {0}, false);
  over_chunks.result = axes.result;
  return reduce_as<Value>(request, output, over_chunks);
}

Reduced reduce(const Request& request, const Tensor& x, const Axes& axes) {
  if (request.reducer != Reducer::Sum && axes.count == 0) {
    fail(request.name, "a dimension to reduce is empty in shape {}", text_of(x.shape()));
  }
  const bool is_float = is_floating(request.dtype);
  const Tensor input = is_float && reads_masters({x}) ? precise(x) : x;
  force(input);
  const std::size_t first = recorded_launches();
  Reduced output =
      is_float ? reduce_as<float>(request, {input, {}}, axes) : reduce_as<int64_t>(request, {input, {}}, axes);
  if (request.wants_indices) return output;
  describe_launches(first, request.name, [&](ProgramBuilder& program) {
    Shape dims;
    for (int64_t dim = 0; dim < x.dim(); ++dim) {
      if (axes.reduced[dim]) dims.push_back(dim);
    }
    program.begin(x.shape());
    const Term terms = program.convert(program.load(input), is_float ? DType::Float32 : DType::Int64);
    const Term result = program.reduce(request.reducer, terms, dims);
    program.store(view_of(output.values, axes.ones_kept, contiguous_strides(axes.ones_kept)),
                  request.divisor == 1 ? result : result / program.constant(static_cast<float>(request.divisor)));
  });
  return output;
}

DType sum_dtype(const Tensor& x) { return is_floating(x.dtype()) ? op_dtype(Op::Sum, x.dtype()) : DType::Float32; }

Tensor divided_sum(std::string_view name, const Tensor& x, const Axes& axes, DType dtype, double divisor) {
  return with_backward(name, reduce({name, Reducer::Sum, dtype, false, divisor}, x, axes).values, {x}, {},
                       [=, shape = x.shape(), own = x.dtype()](const Backward& context) {
                         // Converted before it is expanded, so that no FP32 tensor of the input's size is made.
                         const Tensor share =
                             divisor == 1 ? with_dtype(context.grad, own)
                                          : map("sum_backward", Transcendental::Div, own, {context.grad, divisor});
                         return std::vector{share.reshape(axes.ones_kept).expand(shape)};
                       });
}

Tensor extreme(std::string_view name, Reducer reducer, const Tensor& x, const Shape& dims, bool keepdim) {
  if (is_tracing()) return traced(name, {x, dims, keepdim}, [&] { return extreme(name, reducer, x, dims, keepdim); });
  const Axes axes(name, x, dims, keepdim);
  if (reads_masters({x})) return rounded_with_master(extreme(name, reducer, precise(x), dims, keepdim), x.dtype());
  const Tensor output = reduce({name, reducer, x.dtype()}, x, axes).values;
  return with_backward(name, output, {x}, {x, output}, [dims, shape = axes.ones_kept](const Backward& context) {
    const Tensor ties = context.saved[0] == context.saved[1].reshape(shape);
    return std::vector{where(ties, context.grad.reshape(shape) / sum(ties, dims, true), 0)};
  });
}

Tensor position_of(std::string_view name, Reducer reducer, const Tensor& x, int64_t dim, bool keepdim) {
  if (is_tracing()) return traced(name, {x, dim, keepdim}, [&] { return position_of(name, reducer, x, dim, keepdim); });
  const Axes axes(name, x, {dim}, keepdim);
  return reduce({name, reducer, x.dtype(), true}, x, axes).indices;
}

}  // namespace

Tensor detail::sum_to(const Tensor& grad, const Shape& shape) {
  if (grad.shape() == shape) return grad;
  const int64_t added = grad.dim() - std::ssize(shape);
  Shape dims;
  for (int64_t dim = 0; dim < grad.dim(); ++dim) {
    if (dim < added || shape[dim - added] != grad.shape()[dim]) dims.push_back(dim);
  }
  Axes axes("sum", grad, dims, false);
  axes.result = shape;
  return reduce({"sum", Reducer::Sum, DType::Float32}, grad, axes).values;
}

Tensor detail::mean_as(std::string_view name, const Tensor& x, const Shape& dims, DType dtype) {
  const Axes axes(name, x, dims, true);
  return reduce({name, Reducer::Sum, dtype, false, static_cast<double>(axes.count)}, x, axes).values;
}

Tensor sum(const Tensor& x, const Shape& dims, bool keepdim) {
  if (is_tracing()) return traced("sum", {x, dims, keepdim}, [&] { return sum(x, dims, keepdim); });
  const Axes axes("sum", x, dims, keepdim);
  return divided_sum("sum", x, axes, is_floating(x.dtype()) ? sum_dtype(x) : DType::Int64, 1);
}

Tensor mean(const Tensor& x, const Shape& dims, bool keepdim) {
  if (is_tracing()) return traced("mean", {x, dims, keepdim}, [&] { return mean(x, dims, keepdim); });
  const Axes axes("mean", x, dims, keepdim);
  return divided_sum("mean", x, axes, sum_dtype(x), static_cast<double>(axes.count));
}

Tensor var(const Tensor& x, const Shape& dims, bool keepdim, int64_t correction) {
  if (is_tracing())
    return traced("var", {x, dims, keepdim, correction}, [&] { return var(x, dims, keepdim, correction); });
  const Axes axes("var", x, dims, keepdim);
  const Tensor centre =
      divided_sum("var", x, Axes("var", x, dims, true), DType::Float32, static_cast<double>(axes.count));
  const Tensor deviation = x - centre;
  return divided_sum("var", deviation * deviation, axes, sum_dtype(x),
                     static_cast<double>(greater<int64_t>(axes.count - correction, 0)));
}

Tensor amax(const Tensor& x, const Shape& dims, bool keepdim) {
  return extreme("amax", Reducer::Max, x, dims, keepdim);
}
Tensor amin(const Tensor& x, const Shape& dims, bool keepdim) {
  return extreme("amin", Reducer::Min, x, dims, keepdim);
}

Tensor argmax(const Tensor& x, int64_t dim, bool keepdim) {
  return position_of("argmax", Reducer::Max, x, dim, keepdim);
}
Tensor argmin(const Tensor& x, int64_t dim, bool keepdim) {
  return position_of("argmin", Reducer::Min, x, dim, keepdim);
}

}  // namespace halftone
