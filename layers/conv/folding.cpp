#include "layers/conv/folding.h"

#include "core/launch/kernel_launch.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

namespace {

FoldPixels fold_by_pixels(const FoldShape& shape, const Shape& strides) {
  FoldPixels kernel{shape, {}, Divisor(shape.height.folded), Divisor(shape.width.folded), {}};
  for (int slot = 0; slot < shape.height.cell * shape.width.cell * shape.channels; ++slot) {
    const int down = slot / shape.channels / shape.width.cell;
    const int across = slot / shape.channels % shape.width.cell;
    kernel.sources[slot] = {down, across, slot % shape.channels * strides[1] + down * strides[2] + across * strides[3]};
  }
  return kernel;
}

}  // namespace

Tensor Folding::fold(const Tensor& plain) const {
  if (!changes_shape) return channels_last(plain, dtype);
  Tensor folded = new_channels_last({plain.size(0), shape.folded_channels, shape.height.folded, shape.width.folded},
                                    dtype, plain.device());
  const auto run = [&]<class Kernel>(const Kernel& kernel, int64_t count) {
    Launch<Kernel> launch("fold_channels", kernel);
    launch->count = count;
    std::ranges::copy(plain.strides(), launch->stride);
    launch.read(launch->input, plain);
    launch.write(launch->output, folded);
    launch.run();
  };
  const int64_t pixels = folded.numel() / shape.folded_channels;
  if (shape.folded_channels <= FoldPixels::kMostChannels && pixels <= INT32_MAX) {
    run(fold_by_pixels(shape, plain.strides()), pixels);
  } else {
    run(Fold{shape, {}, Divisor(shape.channels), Divisor(shape.width.cell)}, folded.numel() / kPack);
  }
  return folded;
}

Tensor Folding::unfold(const Tensor& folded_grad) const {
  if (!changes_shape) return folded_grad;
  Tensor grad = new_channels_last({folded_grad.size(0), shape.channels, shape.height.plain, shape.width.plain}, dtype,
                                  folded_grad.device());
  Launch<Unfold> launch("unfold_channels", {shape});
  launch->count = grad.numel();
  launch.read(launch->input, folded_grad);
  launch.write(launch->output, grad);
  launch.run();
  return grad;
}

FoldedConv fold_conv(const ConvProblem& plain) {
  FoldedConv conv{plain, {{}, plain.dtype}, {{}, plain.dtype}};
  if (!is_half(plain.dtype) || plain.groups != 1 || plain.in_channels % kPack == 0) return conv;

  // The filter's rows are folded too, if a pixel then still has at most two packs. With its columns merged as well
  // (Gather::channels), TMA then loads one row for each result, and the tensor cores multiply fewer zeros.
  const auto fold_axis = [&](ConvAxis& axis, FoldAxis& input, FoldAxis& weight, bool takes_filter) {
    input = {axis.input, axis.input};
    weight = {axis.kernel, axis.kernel};
    if (plain.in_channels > kPack / 2 || axis.dilation > 1 || axis.stride > axis.kernel) return;
    const int cell = takes_filter ? axis.kernel : axis.stride;
    const int kernel = ceil_div(axis.kernel, cell);
    input = {axis.input, axis.output + kernel - 1, cell, axis.stride, axis.padding};
    weight = {axis.kernel, kernel, cell, cell};
    axis = {.input = input.folded, .output = axis.output, .kernel = kernel};
  };
  fold_axis(conv.problem.width, conv.input.shape.width, conv.weight.shape.width, false);
  fold_axis(conv.problem.height, conv.input.shape.height, conv.weight.shape.height,
            int64_t{plain.height.kernel} * conv.input.shape.width.cell * plain.in_channels <= 2 * kPack);
  const int cell = conv.input.shape.height.cell * conv.input.shape.width.cell;
  conv.problem.in_channels = ceil_div(cell * plain.in_channels, kPack) * kPack;
  for (Folding* folding : {&conv.input, &conv.weight}) {
    folding->shape.channels = plain.in_channels;
    folding->shape.folded_channels = conv.problem.in_channels;
    folding->changes_shape = true;
  }
  return conv;
}

}  // namespace halftone::detail
