// A transposed convolution is the data gradient of the convolution that leads from its output back to its input.
#include <halftone/core/ops.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/tensor/tracer.h"
#include "layers/chain/chain.h"
#include "layers/conv/arguments.h"
#include "layers/conv/folding.h"
#include "layers/conv/passes.h"
#include "layers/default_init.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kConvTranspose2d = "conv_transpose2d";

Conv2dOptions reversed(const ConvTranspose2dOptions& options) {
  const Conv2dOptions plain{options.stride, options.padding, options.dilation, options.groups};
  check_conv_options(kConvTranspose2d, plain);
  const auto [rows, columns] = options.output_padding;
  if (lesser(rows, columns) < 0 || rows >= options.stride.height || columns >= options.stride.width) {
    fail(kConvTranspose2d, "the output padding [{}, {}] must be from 0 to less than the stride [{}, {}]", rows, columns,
         options.stride.height, options.stride.width);
  }
  return plain;
}

Shape output_shape(const Tensor& input, const Tensor& weight, const ConvTranspose2dOptions& o) {
  if (input.size(1) != weight.size(0) || input.size(1) % o.groups != 0) {
    refuse_conv(kConvTranspose2d, input, weight,
                fmt::format("the weight takes {} channels, in {} group(s)", weight.size(0), o.groups));
  }
  const auto extent = [&](int dim, int64_t Size2d::*side) {
    const int64_t size = (input.size(dim) - 1) * (o.stride.*side) - 2 * (o.padding.*side) +
                         (weight.size(dim) - 1) * (o.dilation.*side) + o.output_padding.*side + 1;
    if (input.size(dim) < 1 || size < 1 || size > 1 << 30) {
      refuse_conv(kConvTranspose2d, input, weight, fmt::format("the output would have a side of {}", size));
    }
    return size;
  };
  return {input.size(0), weight.size(1) * o.groups, extent(2, &Size2d::height), extent(3, &Size2d::width)};
}

}  // namespace

Tensor conv_transpose2d(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  if (is_tracing())
    return traced("conv_transpose2d",
                  {input, weight, bias, options.stride, options.padding, options.dilation, options.groups,
                   options.output_padding},
                  [&] { return conv_transpose2d(input, weight, bias, options); });
  const Conv2dOptions plain = reversed(options);
  check_conv_operands(kConvTranspose2d, input, weight, bias);
  const DType dtype = op_dtype(Op::Conv, input.dtype(), weight.dtype());
  const FoldedConv conv =
      fold_conv(make_conv_problem(output_shape(input, weight, options), weight.shape(), plain, dtype));
  const Tensor x = as_rows(input, dtype);
  const Tensor w = conv.weight.fold(weight);
  const FusionScope fusing;
  Tensor saved_input;
  if (needs_tape({weight})) saved_input = pending_of(x) ? cheapest_to_save(input) : x;
  const auto backward = [conv](const Backward& context) {
    const Tensor grad = conv.input.fold(context.grad);
    std::vector<Tensor> grads(2);
    if (context.needs_grad[0]) grads[0] = conv_forward(conv.problem, grad, context.saved[1]);
    if (context.needs_grad[1])
      grads[1] = conv.weight.unfold(conv_weight_gradient(conv.problem, grad, context.saved[0]));
    return grads;
  };
  const Tensor output = with_backward(kConvTranspose2d, conv.input.unfold(conv_data_gradient(conv.problem, w, x)),
                                      {input, weight}, {saved_input, input.requires_grad() ? w : Tensor()}, backward);
  return add_conv_bias(kConvTranspose2d, output, weight, bias);
}

ConvTranspose2d::ConvTranspose2d(int64_t in_channels, int64_t out_channels, Size2d kernel,
                                 const ConvTranspose2dOptions& options)
    : options_(options) {
  const int64_t groups = reversed(options).groups;
  weight_ = add_parameter("weight", new_conv_weight("ConvTranspose2d", out_channels, in_channels, kernel, groups));
  if (options.bias) bias_ = add_parameter("bias", default_init(empty({out_channels}), weight_.numel() / in_channels));
}

}  // namespace halftone
