// An op with a CUDA kernel and a precision rule of its own, checked against the same function in ordinary ops.
#include <halftone/halftone.h>

#include <iostream>

#include "examples/custom_op/kernel.h"

namespace ht = halftone;

ht::Tensor compute_squared_relu(const ht::Tensor& x) {
#ifdef WITH_KERNEL
  if (x.device() == ht::Device::CUDA && !ht::is_exporting()) {
    ht::Tensor y = ht::empty(x.shape(), {.dtype = x.dtype(), .device = x.device()});
    ht::launch("squared_relu", {x.contiguous()}, {y}, [count = x.numel(), dtype = x.dtype()](const auto& context) {
      queue_squared_relu(context.reads[0], context.writes[0], count, dtype, context.stream);
    });
    return y;
  }
#endif
  return relu(x) * relu(x);
}

ht::Tensor squared_relu(const ht::Tensor& input) {
  // A square overflows FP16 from 256 on, so it follows the rule for exp and pow.
  const ht::Tensor x = input.to(ht::dtype_for(ht::Op::Exp, input.dtype()));
  return ht::with_backward(
      "squared_relu", compute_squared_relu(x.detach()), {x}, {x},
      [](const ht::Backward& backward) { return std::vector{2 * relu(backward.saved[0]) * backward.grad}; });
}

using SquaredReLU = ht::Apply<squared_relu>;

bool works(ht::Level level, const ht::AmpOptions& options, ht::DType expected_type) {
  SquaredReLU layer;
  ht::set_precision(layer, level, options);
  auto step = ht::capture([&](const ht::Tensor& values) {
    const ht::Tensor x = values.detach().set_requires_grad();
    const ht::Tensor y = layer(x);
    sum(y).backward();
    return std::pair{y, x.grad()};
  });
  // Small integers, whose squares every type holds exactly.
  const ht::Tensor x = ht::randint(-15, 16, {33, 31}).to(level == ht::Level::O0 ? ht::DType::Float32 : options.half);
  const auto [y, grad] = step(x);
  const float error = amax(abs(y - relu(x) * x) + abs(grad - 2 * relu(x))).item();
  std::cout << name_of(x.dtype()) << " gives " << name_of(y.dtype()) << ", with an error of " << error << '\n';
  return y.dtype() == expected_type && error == 0;
}

int main() {
  bool all_work = works(ht::Level::O0, {}, ht::DType::Float32) && works(ht::Level::O2, {}, ht::DType::Float32);
  for (const ht::DType half : {ht::DType::Float16, ht::DType::BFloat16})
    all_work &= works(ht::Level::O2, {.half = half, .casts = {{ht::Op::Exp, ht::Precision::Half}}}, half);
  return all_work ? 0 : 1;
}
