// Optimizers with PyTorch's formulas. Their moments are FP32 whatever the parameters' type, and a half parameter
// without a master copy is rounded stochastically.
#pragma once

#include <halftone/core/module.h>
#include <halftone/optim/schedule.h>

namespace halftone {

namespace detail {
class OptimizerImpl;
}

/// What is unset follows the first group.
struct GroupOptions {
  std::optional<double> lr{};
  std::optional<double> weight_decay{};
};

/// One parameter's step, for an optimizer of your own. All tensors are FP32 copies on the parameter's device: change
/// `weight` and the states in place, or assign them.
class ParameterUpdate {
 public:
  Tensor weight;
  Tensor grad;              ///< Unscaled, clipped, and averaged over the ranks.
  Tensor lr;                ///< A scalar: the group's rate times the schedule's factor.
  Tensor step;              ///< A scalar that counts this parameter's updates, from 1.
  Tensor momentum;          ///< A scalar, if the schedule sets one. Otherwise it is undefined.
  double weight_decay = 0;  ///< The group's, for the update to apply as it sees fit.
  std::size_t group = 0;

  /// What the optimizer keeps for this parameter under a name, and saves. It starts as `initial`, in the weight's shape
  /// unless another is given.
  Tensor& state(const std::string& name, double initial = 0);
  Tensor& state(const std::string& name, const Shape& shape, double initial);

 private:
  friend class detail::OptimizerImpl;
  Shape shape_;
  std::function<Tensor(const std::string&, const Shape&, double)> stored_;
  std::map<std::string, Tensor> working_;
};

class Optimizer {
 public:
  /// Clips, updates and clears the gradients. A step with a non-finite gradient changes nothing else. Parameters
  /// without a gradient are left alone. After Amp::backward it is that Amp's step(*this).
  void step();
  /// Drops the gradients, which step() also does. Those that an Amp is accumulating for a later update stay.
  void zero_grad();

  /// Adds a group with the first one's options, but for those given. Groups are numbered from 0, the constructor's.
  void inherit_group(const std::vector<Tensor>& parameters, const GroupOptions& options);

  /// Before the schedule's factor. Takes effect in captured steps too, if it is called between them.
  void set_lr(double lr, std::size_t group = 0);
  void set_schedule(const Schedule& schedule);
  /// Scales the gradients of all groups together so that their norm is at most `max_norm`.
  void set_max_grad_norm(double max_norm);

  /// The latest step's gradient norm, unscaled and before clipping: a scalar on the device.
  Tensor grad_norm() const;
  // These two wait for the device.
  double lr(std::size_t group = 0) const;  ///< What the next step will use.
  std::int64_t steps() const;              ///< Applied so far.

  /// The moments, step counts, learning rates, schedule and clipping norm. The other options are the constructor's, and
  /// master weights are in the model's state. Loading checks everything before it changes anything.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 protected:
  /// For an optimizer of your own. `update` is called for each parameter that has a gradient, under NoGrad, and the
  /// base does the rest: master weights, skipping, clipping, schedules and checkpoints. A captured step records its ops
  /// once, so it should capture its options by value, and keep what changes in state(). `name` marks its checkpoints.
  Optimizer(const std::string& name, const std::vector<Tensor>& parameters, const GroupOptions& options,
            std::function<void(ParameterUpdate&)> update);
  explicit Optimizer(std::shared_ptr<detail::OptimizerImpl> impl) : impl_(std::move(impl)) {}

 private:
  friend class detail::OptimizerImpl;
  std::shared_ptr<detail::OptimizerImpl> impl_;
};

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const std::vector<Tensor>& parameters, const SgdOptions& options = {});
  /// Here and below, options that are left out take their defaults, and not the first group's: see inherit_group().
  void add_group(const std::vector<Tensor>& parameters, const SgdOptions& options);
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  std::optional<double> weight_decay{};  ///< If unset, 0 for Adam and 0.01 for AdamW.
};

class Adam : public Optimizer {
 public:
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  void add_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

/// Adam with the weight decay applied to the weights, not added to the gradient.
class AdamW : public Optimizer {
 public:
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  void add_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

struct MuonOptions {
  double lr = 1e-3;  ///< Times sqrt(rows / columns) for a matrix with more rows than columns.
  double momentum = 0.95;
  double weight_decay = 0.1;  ///< Applied to the weights, as in AdamW.
  bool nesterov = true;
  std::int64_t ns_steps = 5;  ///< Of the Newton-Schulz iteration.
  bool normalize = false;     ///< Before each update, scales a matrix so that its rows have a mean square length of 1.
};

/// SGD whose step for each matrix is first made nearly orthogonal, in BF16 (Jordan and others, 2024). A parameter's
/// first dimension is the rows, and all others are the columns. Its state cannot be sharded over ranks.
class Muon : public Optimizer {
 public:
  explicit Muon(const std::vector<Tensor>& parameters, const MuonOptions& options = {});
  void add_group(const std::vector<Tensor>& parameters, const MuonOptions& options);
  // For the rest of a model: biases, norms, embeddings and the head.
  void add_sgd_group(const std::vector<Tensor>& parameters, const SgdOptions& options);
  void add_adamw_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

struct RmspropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

/// Like LAMB, it is written as an optimizer of your own would be, so its state cannot be sharded over ranks.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const std::vector<Tensor>& parameters, const RmspropOptions& options = {});
};

struct LambOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-6;
  double weight_decay = 0.01;
  bool always_adapt = false;  ///< Also rescales the steps of groups without weight decay.
};

/// AdamW with each tensor's step rescaled to the tensor's own norm (You and others, 2019). timm's and Apex's also clip
/// the gradients' norm to 1: call set_max_grad_norm(1) for that.
class LAMB : public Optimizer {
 public:
  explicit LAMB(const std::vector<Tensor>& parameters, const LambOptions& options = {});
};

}  // namespace halftone
