#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/norm.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/fusion/describe.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/pending.h"
#include "core/module/cast_policy.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/norm/layer_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kLayerNorm = "layer_norm";

void check_settings(const Shape& normalized_shape, double eps) {
  if (normalized_shape.empty() || *std::min_element(normalized_shape.begin(), normalized_shape.end()) < 1) {
    fail(kLayerNorm, "normalized_shape must hold positive sizes, but is {}", text_of(normalized_shape));
  }
  if (!(eps >= 0)) fail(kLayerNorm, "eps must not be negative, but is {}", eps);
}

template <class Kernel>
Launch<Kernel> start(std::string_view name, const Tensor& x, const Tensor& weight, const Shape& normalized_shape) {
  Launch<Kernel> launch(name);
  launch->length = element_count(normalized_shape);
  launch->count = x.numel() / launch->length;
  launch.read(launch->input, x);
  launch.read(launch->weight, weight);
  return launch;
}

/// Builds the programs, whose points are [rows, length].
struct LayerNormProgram {
  LayerNormProgram(ProgramBuilder& builder, const Shape& normalized_shape, const Tensor& of_rows)
      : program(builder), statistics(of_rows), length(element_count(normalized_shape)) {
    program.set_precompiled(fusion::Precompiled::Inexact);
    program.begin({statistics.size(0), length});
  }

  /// A dense tensor of the input's or the weight's size.
  Tensor rows(const Tensor& tensor) const {
    if (!tensor.defined()) return tensor;
    return view_of(tensor, {tensor.numel() / length, length}, {length, 1});
  }
  Tensor means() const { return statistics.slice(1, 0, 1); }
  Tensor inverse_deviations() const { return statistics.slice(1, 1, 2); }
  Term mean(Term value) const { return program.sum(value, {1}) * program.constant(1 / static_cast<float>(length)); }

  void forward(const Tensor& x, const Tensor& weight, const Tensor& bias, float eps, const Tensor& output) const {
    const Term value = program.load(rows(x));
    // The second mean is of differences, so an offset that all values share costs no digits.
    const Term pivot = mean(value);
    const Term centre = pivot + mean(value - pivot);
    const Term deviation = value - centre;
    const Term inverse = program.apply(Transcendental::Rsqrt, {mean(deviation * deviation) + program.constant(eps)});
    program.store(means(), centre);
    program.store(inverse_deviations(), inverse);
    program.store(rows(output),
                  multiply_add(deviation * inverse, program.load(rows(weight), 1), program.load(rows(bias), 0)));
  }

  void backward(const Tensor& x, const Tensor& weight, const Tensor& output_grad,
                const std::vector<Tensor>& grads) const {
    const Term inverse = program.load(inverse_deviations());
    const Term normalised = (program.load(rows(x)) - program.load(means())) * inverse;
    const Term grad = program.load(rows(output_grad));
    const Term weighted = grad * program.load(rows(weight), 1);
    program.store(rows(grads[0]), inverse * (weighted - mean(weighted) - normalised * mean(weighted * normalised)));
    program.store(rows(grads[1]), program.sum(grad * normalised, {0}));
    program.store(rows(grads[2]), program.sum(grad, {0}));
  }

  ProgramBuilder& program;
  const Tensor& statistics;
  int64_t length;
};

std::vector<Tensor> layer_norm_backward(const Shape& normalized_shape, const Backward& context) {
  const Tensor& x = context.saved[0];
  const Tensor& weight = context.saved[1];
  const Tensor& statistics = context.saved[2];
  const Tensor grad = context.grad.contiguous();
  force(grad);
  const std::size_t first = recorded_launches();
  std::vector<Tensor> grads(3);
  if (context.needs_grad[1] || context.needs_grad[2]) {
    auto sums = start<LayerParameterSums>("layer_norm_backward_sums", x, {}, normalized_shape);
    sums->rows = statistics.size(0);
    const int64_t parts = ceil_div(sums->rows, LayerParameterSums::kRowsPerPart);
    sums->count = parts * ceil_div<int64_t>(sums->length, kPack);
    const Tensor partials = new_contiguous({parts, 2, sums->length}, DType::Float32, x.device());
    sums.read(sums->statistics, statistics);
    sums.read(sums->grad, grad);
    sums.write(sums->partials, partials);
    sums.run();
    for (const int input : {1, 2}) {
      if (context.needs_grad[input]) grads[input] = sum(partials.select(1, input - 1), {0}).reshape(normalized_shape);
    }
  }
  if (context.needs_grad[0]) {
    grads[0] = new_contiguous(x.shape(), x.dtype(), x.device());
    auto back = start<LayerInputGradient>("layer_norm_backward", x, weight, normalized_shape);
    back.read(back->statistics, statistics);
    back.read(back->grad, grad);
    back.write(back->input_grad, grads[0]);
    back.run();
  }
  describe_launches(first, "layer_norm_backward", [&](ProgramBuilder& program) {
    LayerNormProgram(program, normalized_shape, statistics).backward(x, weight, grad, grads);
  });
  return grads;
}

}  // namespace

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight, const Tensor& bias,
                  const LayerNormOptions& options) {
  if (is_tracing())
    return traced("layer_norm", {input, normalized_shape, weight, bias, options.eps},
                  [&] { return layer_norm(input, normalized_shape, weight, bias, options); });
  require_floating(kLayerNorm, "input", input);
  check_settings(normalized_shape, options.eps);
  if (input.dim() < std::ssize(normalized_shape) ||
      !std::equal(normalized_shape.rbegin(), normalized_shape.rend(), input.shape().rbegin())) {
    fail(kLayerNorm, "the input {} does not end in normalized_shape {}", text_of(input.shape()),
         text_of(normalized_shape));
  }
  require_same_device(kLayerNorm, {input, weight, bias});
  const auto as_row = [&](const char* role, const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    if (tensor.shape() != normalized_shape || !is_floating(tensor.dtype())) {
      fail(kLayerNorm, "the {} {} does not fit normalized_shape {}", role, text_of(tensor), text_of(normalized_shape));
    }
    return tensor.detach().contiguous();
  };
  const Tensor factors = as_row("weight", weight);
  const Tensor shifts = as_row("bias", bias);
  const Tensor x = input.detach().contiguous();

  const Tensor output = new_contiguous(x.shape(), op_dtype(Op::Norm, x.dtype()), x.device());
  auto launch = start<NormaliseRows>(kLayerNorm, x, factors, normalized_shape);
  const Tensor statistics = new_contiguous({launch->count, 2}, DType::Float32, x.device());
  launch->eps = static_cast<float>(options.eps);
  launch.read(launch->bias, shifts);
  launch.write(launch->output, output);
  launch.write(launch->statistics, statistics);
  launch.run();
  describe_launch([&](ProgramBuilder& program) {
    LayerNormProgram(program, normalized_shape, statistics).forward(x, factors, shifts, launch->eps, output);
  });
  return with_backward(
      kLayerNorm, output, {input, weight, bias}, {x, factors, statistics},
      [normalized_shape](const Backward& context) { return layer_norm_backward(normalized_shape, context); });
}

LayerNorm::LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options)
    : normalized_shape_(normalized_shape), options_(options) {
  check_settings(normalized_shape, options.eps);
  mark_as_norm();
  if (!options.affine) return;
  weight_ = add_parameter("weight", ones(normalized_shape));
  bias_ = add_parameter("bias", zeros(normalized_shape));
}

}  // namespace halftone
