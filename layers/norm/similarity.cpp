#include <halftone/core/autograd.h>
#include <halftone/layers/similarity.h>

#include <limits>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/module/cast_policy.h"
#include "core/ops/lines.h"
#include "core/ops/reduce.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/norm/similarity_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// The lines of one input.
struct Vectors {
  Vectors(std::string_view op, const Tensor& input, const Shape& shape, int64_t given_dim, double given_eps)
      : dim(wrap_dim(op, given_dim, shape)), eps(static_cast<float>(given_eps)) {
    if (!(eps >= 0)) fail(op, "eps must not be negative, but is {}", given_eps);
    constexpr float kLargestFloat16 = 65504;
    const bool meets_fp16 = input.dtype() == DType::Float16 || current_cast_policy().half == DType::Float16;
    // No loss scale would mend that overflow, so every step with a vector of zeros would be skipped.
    const bool overflows = eps * (meets_fp16 ? kLargestFloat16 : std::numeric_limits<float>::max()) < 1;
    gain_at_zero = overflows ? 0 : 1 / eps;
  }

  /// The operands have one shape.
  template <class Kernel>
  Launch<Kernel> start(std::string_view name, const std::vector<Tensor>& operands) const {
    Launch<Kernel> launch(name);
    walk_lines(*launch, dim, operands);
    launch->eps = eps;
    launch->gain_at_zero = gain_at_zero;
    return launch;
  }

  /// Reads a tensor with an element for each line as one of the lines' `shape`.
  Tensor along_lines(const Tensor& each, const Shape& shape) const {
    Shape strides = each.strides();
    if (!shape.empty()) strides.insert(strides.begin() + dim, 0);
    return view_of(each, shape, strides);
  }

  int64_t dim;
  float eps;
  float gain_at_zero;
};

Tensor cosine_gradient(const Vectors& vectors, const Tensor& own, const Tensor& other, const Tensor& grad) {
  const Shape shape = broadcast_shape("cosine_similarity", own.shape(), other.shape());
  const Tensor first = own.expand(shape);
  const Tensor second = other.expand(shape);
  // Terms that are still to be summed are not rounded.
  const Tensor terms =
      own.shape() == shape ? new_like(own, own.dtype()) : new_contiguous(shape, DType::Float32, own.device());
  auto launch = vectors.start<CosineBackward>("cosine_similarity_backward",
                                              {first, second, vectors.along_lines(grad, shape), terms});
  launch.read(launch->first, first);
  launch.read(launch->second, second);
  launch.read(launch->grad, grad);
  launch.write(launch->first_grad, terms);
  launch.run();
  return sum_to(terms, own.shape());
}

}  // namespace

Tensor normalize(const Tensor& input, const NormalizeOptions& options) {
  if (is_tracing())
    return traced("normalize", {input, options.dim, options.eps}, [&] { return normalize(input, options); });
  constexpr std::string_view kName = "normalize";
  require_floating(kName, "input", input);
  const Vectors vectors(kName, input, input.shape(), options.dim, options.eps);
  const Tensor output = new_like(input, op_dtype(Op::Norm, input.dtype()));
  auto forward = vectors.start<Normalize>(kName, {input, output});
  forward.read(forward->input, input);
  forward.write(forward->output, output);
  forward.run();
  return with_backward(kName, output, {input}, {input}, [vectors](const Backward& context) {
    const Tensor& x = context.saved[0];
    const Tensor input_grad = new_like(x, x.dtype());
    auto launch = vectors.start<NormalizeBackward>("normalize_backward", {x, context.grad, input_grad});
    launch.read(launch->input, x);
    launch.read(launch->grad, context.grad);
    launch.write(launch->input_grad, input_grad);
    launch.run();
    return std::vector{input_grad};
  });
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, const CosineOptions& options) {
  if (is_tracing())
    return traced("cosine_similarity", {a, b, options.dim, options.eps},
                  [&] { return cosine_similarity(a, b, options); });
  constexpr std::string_view kName = "cosine_similarity";
  require_floating(kName, "first operand", a);
  require_floating(kName, "second operand", b);
  require_same_device(kName, {a, b});
  const Shape shape = broadcast_shape(kName, a.shape(), b.shape());
  const Vectors of_a(kName, a, shape, options.dim, options.eps);
  const Vectors of_b(kName, b, shape, options.dim, options.eps);
  const Tensor first = a.detach().expand(shape);
  const Tensor second = b.detach().expand(shape);
  const DType common = a.dtype() == b.dtype() ? a.dtype() : DType::Float32;
  const Tensor output = new_contiguous(without(shape, of_a.dim), op_dtype(Op::Sum, common), a.device());
  auto forward = of_a.start<Cosine>(kName, {first, second, of_a.along_lines(output, shape)});
  forward.read(forward->first, first);
  forward.read(forward->second, second);
  forward.write(forward->output, output);
  forward.run();
  return with_backward(kName, output, {a, b}, {a, b}, [of_a, of_b](const Backward& context) {
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0]) grads[0] = cosine_gradient(of_a, context.saved[0], context.saved[1], context.grad);
    if (context.needs_grad[1]) grads[1] = cosine_gradient(of_b, context.saved[1], context.saved[0], context.grad);
    return grads;
  });
}

}  // namespace halftone
