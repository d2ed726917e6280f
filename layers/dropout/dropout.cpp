#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/dropout.h>

#include "core/attention/lazy_scores.h"
#include "core/base/check.h"
#include "core/fusion/describe.h"
#include "core/launch/kernel_launch.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/random.h"
#include "core/tensor/tensor_impl.h"
#include "layers/dropout/kernel.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void check_probability(double p) {
  if (!(p >= 0 && p <= 1)) fail("dropout", "the probability must be in [0, 1], but is {}", p);
}

/// The mask follows the order of memory, so forward and backward must use the same strides.
Tensor drop(std::string_view name, const Tensor& x, const Shape& strides, const Tensor& random, double p) {
  constexpr double kLevels = 65536;
  Tensor output = new_tensor(x.shape(), strides, x.dtype(), x.device());
  Launch<DropElements> launch(name);
  launch->elements = x.numel();
  launch->count = ceil_div<int64_t>(x.numel(), kPack);
  launch->threshold = static_cast<std::uint32_t>(std::lround(p * kLevels));
  if (launch->threshold < kLevels) launch->scale = static_cast<float>(kLevels / (kLevels - launch->threshold));
  launch.read(launch->random, random);
  const Tensor input = with_strides(x, strides, x.dtype());
  launch.read(launch->input, input);
  launch.write(launch->output, output);
  launch.run();
  describe_launch([&](ProgramBuilder& program) {
    program.begin(x.shape());
    const Term threshold = program.constant(int64_t{launch->threshold});
    const Term drops =
        program.apply(Arithmetic::Less, {program.random_half_word(random, strides), threshold}, DType::Int64);
    const Term factor =
        program.apply(Arithmetic::Where, {drops, program.constant(0.0F), program.constant(launch->scale)});
    program.store(output, program.load(input) * factor);
  });
  return output;
}

}  // namespace

Tensor dropout(const Tensor& input, double p, bool training) {
  require_floating("dropout", "input", input);
  check_probability(p);
  if (!training || p == 0) return input;
  const Tensor random = draw_random_state(input.device());
  const Shape strides = dense_strides_like(input.shape(), input.strides());
  return lazy_dropout(input, p, random, [=] {
    return with_backward("dropout", drop("dropout", input, strides, random, p), {input}, {random},
                         [strides, p](const Backward& context) {
                           return std::vector{drop("dropout_backward", context.grad, strides, context.saved[0], p)};
                         });
  });
}

Tensor dropout2d(const Tensor& input, double p, bool training) {
  require_floating("dropout2d", "input", input);
  if (input.dim() != 4) fail("dropout2d", "the input must be [N, C, H, W], but is {}", text_of(input.shape()));
  check_probability(p);
  if (!training || p == 0) return input;
  // The factors stay FP32, since a rounded 1 / (1 - p) would shift the mean.
  const Tensor factors = dropout(ones({input.size(0), input.size(1), 1, 1}, {.device = input.device()}), p);
  const auto scale = [](std::string_view name, const Tensor& x, const Tensor& by) {
    Tensor output = new_like(x, x.dtype());
    map_into(name, Arithmetic::Mul, output, {x, by});
    return output;
  };
  return with_backward("dropout2d", scale("dropout2d", input, factors), {input}, {factors},
                       [scale](const Backward& context) {
                         return std::vector{scale("dropout2d_backward", context.grad, context.saved[0])};
                       });
}

Dropout::Dropout(double p) : p_(p) { check_probability(p); }
Dropout2d::Dropout2d(double p) : p_(p) { check_probability(p); }

}  // namespace halftone
