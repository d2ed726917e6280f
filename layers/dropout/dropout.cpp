#include <halftone/core/autograd.h>
#include <halftone/layers/dropout.h>

#include "core/check.h"
#include "core/kernel_launch.h"
#include "core/ops/copy.h"
#include "core/ops/random.h"
#include "core/tensor_impl.h"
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
  launch.read(launch->input, with_strides(x, strides, x.dtype()));
  launch.write(launch->output, output);
  launch.run();
  return output;
}

}  // namespace

Tensor dropout(const Tensor& input, double p, bool training) {
  require_floating("dropout", "input", input);
  check_probability(p);
  if (!training || p == 0) return input;
  const Tensor random = draw_random_state(input.device());
  const Shape strides = dense_strides_like(input.shape(), input.strides());
  return with_backward("dropout", drop("dropout", input, strides, random, p), {input}, {random},
                       [strides, p](const Backward& context) {
                         return std::vector{drop("dropout_backward", context.grad, strides, context.saved[0], p)};
                       });
}

Dropout::Dropout(double p) : p_(p) { check_probability(p); }

}  // namespace halftone
