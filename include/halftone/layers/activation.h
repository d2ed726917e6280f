#pragma once

#include <halftone/core/module.h>

namespace halftone {

// All of these pass NaN on, so an overflow stays visible.
Tensor relu(const Tensor& x);
Tensor relu6(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
Tensor gelu(const Tensor& x);       ///< The exact form, with erf.
Tensor gelu_tanh(const Tensor& x);  ///< PyTorch's approximate="tanh".
Tensor silu(const Tensor& x);
Tensor sigmoid(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor hardswish(const Tensor& x);
Tensor hardsigmoid(const Tensor& x);
Tensor elu(const Tensor& x, double alpha = 1);
Tensor softplus(const Tensor& x, double beta = 1,
                double threshold = 20);               ///< Linear where beta * x is above the threshold.
Tensor prelu(const Tensor& x, const Tensor& weight);  ///< One slope, or one for each channel of [N, C, ...].

class LeakyReLU : public Module {
 public:
  explicit LeakyReLU(double negative_slope = 0.01) : negative_slope_(negative_slope) {}

 protected:
  Tensor forward(const Tensor& input) override { return leaky_relu(input, negative_slope_); }

 private:
  double negative_slope_;
};

class ELU : public Module {
 public:
  explicit ELU(double alpha = 1) : alpha_(alpha) {}

 protected:
  Tensor forward(const Tensor& input) override { return elu(input, alpha_); }

 private:
  double alpha_;
};

class Softplus : public Module {
 public:
  explicit Softplus(double beta = 1, double threshold = 20) : beta_(beta), threshold_(threshold) {}

 protected:
  Tensor forward(const Tensor& input) override { return softplus(input, beta_, threshold_); }

 private:
  double beta_;
  double threshold_;
};

class PReLU : public Module {
 public:
  explicit PReLU(std::int64_t channels = 1, double slope = 0.25);

  const Tensor& weight() const { return weight_; }

 protected:
  Tensor forward(const Tensor& input) override { return prelu(input, weight_); }

 private:
  Tensor weight_;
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
using GELUTanh = Apply<gelu_tanh>;
using SiLU = Apply<silu>;
using Sigmoid = Apply<sigmoid>;
using Tanh = Apply<tanh>;
using Hardswish = Apply<hardswish>;
using Hardsigmoid = Apply<hardsigmoid>;

}  // namespace halftone
