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
  /// For weights that were trained with another. Call it before a step is captured.
  void set_eps(double eps) { options_.eps = eps; }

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

struct InstanceNormOptions {
  double eps = 1e-5;
  bool affine = false;  ///< Whether the module has a weight and a bias. The function goes by its arguments.
};

/// Normalises each channel of each sample of [N, C, ...] by its own statistics, in eval mode too.
Tensor instance_norm(const Tensor& input, const Tensor& weight = {}, const Tensor& bias = {},
                     const InstanceNormOptions& options = {});

/// What InstanceNorm1d and InstanceNorm2d share.
class InstanceNorm : public Module {
 public:
  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  InstanceNorm(std::int64_t channels, std::int64_t dims, const InstanceNormOptions& options);
  Tensor forward(const Tensor& input) override;

 private:
  std::int64_t channels_;
  std::int64_t dims_;
  InstanceNormOptions options_;
  Tensor weight_;
  Tensor bias_;
};

/// For [N, C, L].
class InstanceNorm1d : public InstanceNorm {
 public:
  explicit InstanceNorm1d(std::int64_t channels, const InstanceNormOptions& options = {})
      : InstanceNorm(channels, 3, options) {}
};

/// For [N, C, H, W].
class InstanceNorm2d : public InstanceNorm {
 public:
  explicit InstanceNorm2d(std::int64_t channels, const InstanceNormOptions& options = {})
      : InstanceNorm(channels, 4, options) {}
};

struct RmsNormOptions {
  double eps = 0x1p-23;  ///< PyTorch's for FP32, whatever the input's type.
  bool affine = true;    ///< Whether the module has a weight. The function goes by its argument.
};

/// Divides by the root mean square over the last dimensions, which must be `normalized_shape`.
Tensor rms_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                const RmsNormOptions& options = {});

class RMSNorm : public Module {
 public:
  explicit RMSNorm(const Shape& normalized_shape, const RmsNormOptions& options = {});
  explicit RMSNorm(std::int64_t features, const RmsNormOptions& options = {}) : RMSNorm(Shape{features}, options) {}

  const Tensor& weight() const { return weight_; }

 protected:
  Tensor forward(const Tensor& input) override { return rms_norm(input, normalized_shape_, weight_, options_); }

 private:
  Shape normalized_shape_;
  RmsNormOptions options_;
  Tensor weight_;
};

struct LayerNormOptions {
  double eps = 1e-5;
  bool affine = true;  ///< Whether the module has a weight and a bias. The function goes by its arguments.
};

/// Normalises over the last dimensions, which must be `normalized_shape`, and returns the input's type. weight and bias
/// have that shape, or are undefined.
Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, const LayerNormOptions& options = {});

class LayerNorm : public Module {
 public:
  explicit LayerNorm(const Shape& normalized_shape, const LayerNormOptions& options = {});
  explicit LayerNorm(std::int64_t features, const LayerNormOptions& options = {})
      : LayerNorm(Shape{features}, options) {}

  const Tensor& weight() const { return weight_; }
  const Tensor& bias() const { return bias_; }

 protected:
  Tensor forward(const Tensor& input) override {
    return layer_norm(input, normalized_shape_, weight_, bias_, options_);
  }

 private:
  Shape normalized_shape_;
  LayerNormOptions options_;
  Tensor weight_;
  Tensor bias_;
};

}  // namespace halftone
