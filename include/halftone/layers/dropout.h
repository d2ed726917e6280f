#pragma once

#include <halftone/core/module.h>

namespace halftone {

/// Zeroes each element with probability `p` (rounded to a multiple of 2^-16), and scales the rest to keep the mean.
Tensor dropout(const Tensor& input, double p = 0.5, bool training = true);

class Dropout : public Module {
 public:
  explicit Dropout(double p = 0.5);

 protected:
  Tensor forward(const Tensor& input) override { return dropout(input, p_, is_training()); }

 private:
  double p_;
};

/// Zeroes whole channels of each sample of [N, C, H, W].
Tensor dropout2d(const Tensor& input, double p = 0.5, bool training = true);

class Dropout2d : public Module {
 public:
  explicit Dropout2d(double p = 0.5);

 protected:
  Tensor forward(const Tensor& input) override { return dropout2d(input, p_, is_training()); }

 private:
  double p_;
};

/// Stochastic depth: zeroes whole samples, and scales the rest. Apply it to a residual branch before adding that.
Tensor drop_path(const Tensor& input, double p, bool training = true);

class DropPath : public Module {
 public:
  explicit DropPath(double p = 0);

 protected:
  Tensor forward(const Tensor& input) override { return drop_path(input, p_, is_training()); }

 private:
  double p_;
};

}  // namespace halftone
