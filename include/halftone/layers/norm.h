#pragma once

#include <halftone/core/module.h>

namespace halftone {

struct BatchNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = true;  ///< Whether the module has a weight and a bias. The function goes by its arguments.
};

/// Normalises input [N, C, ...] by channel, and returns the input's type. Training uses the batch's statistics and
/// updates the running ones (FP32) if they are defined. weight and bias may be undefined.
Tensor batch_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, bool training, const BatchNormOptions& options = {});

/// What BatchNorm1d and BatchNorm2d share.
class BatchNorm : public Module {
 public:
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }
  const Tensor& running_mean() const { return running_mean_; }
  const Tensor& running_var() const { return running_var_; }

 protected:
  BatchNorm(std::int64_t channels, const BatchNormOptions& options);
  Tensor forward(const Tensor& input) override;

 private:
  BatchNormOptions options_;
  Tensor weight_;
  Tensor bias_;
  Tensor running_mean_;
  Tensor running_var_;
  Tensor batches_tracked_;
};

/// For [N, C] or [N, C, L].
class BatchNorm1d : public BatchNorm {
 public:
  explicit BatchNorm1d(std::int64_t channels, const BatchNormOptions& options = {}) : BatchNorm(channels, options) {}

 protected:
  Tensor forward(const Tensor& input) override;
};

/// For [N, C, H, W].
class BatchNorm2d : public BatchNorm {
 public:
  explicit BatchNorm2d(std::int64_t channels, const BatchNormOptions& options = {}) : BatchNorm(channels, options) {}

 protected:
  Tensor forward(const Tensor& input) override;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;  ///< Whether the module has a weight and a bias. The function goes by its arguments.
};

/// Normalises each sample of [N, C, ...] within each of `groups` groups of channels, and returns the input's type.
Tensor group_norm(const Tensor& input, std::int64_t groups, const Tensor& weight = {}, const Tensor& bias = {},
                  const GroupNormOptions& options = {});

class GroupNorm : public Module {
 public:
  GroupNorm(std::int64_t groups, std::int64_t channels, const GroupNormOptions& options = {});

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  Tensor forward(const Tensor& input) override { return group_norm(input, groups_, weight_, bias_, options_); }

 private:
  std::int64_t groups_;
  GroupNormOptions options_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace halftone
