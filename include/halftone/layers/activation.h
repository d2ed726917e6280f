#pragma once

#include <halftone/core/module.h>

namespace halftone {

// All of these pass NaN on, so an overflow stays visible.
Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor gelu(const Tensor& x);  ///< The exact form, with erf.
Tensor silu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

 protected:
  Tensor forward(const Tensor& input) override { return leaky_relu(input, negative_slope_); }

 private:
  double negative_slope_;
};

/// A module that applies a function without settings.
template <Tensor (*Function)(const Tensor&)>
class Apply : public Module {
 protected:
  Tensor forward(const Tensor& input) override { return Function(input); }
};

using ReLU = Apply<relu>;
using ReLU6 = Apply<relu6>;
using GELU = Apply<gelu>;
using SiLU = Apply<silu>;
using Sigmoid = Apply<sigmoid>;
using Tanh = Apply<tanh>;

}  // namespace halftone
