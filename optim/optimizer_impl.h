#pragma once

#include <halftone/optim/optimizer.h>

#include "core/tensor/claim.h"
#include "optim/kernels.h"

namespace halftone::detail {

/// Something that an optimizer updates after each of its steps.
class StepFollower {
 public:
  virtual ~StepFollower() = default;
  /// `decision` is the step's StepDecision, on the device.
  virtual void follow(const Tensor& decision) = 0;
};

class OptimizerImpl : public std::enable_shared_from_this<OptimizerImpl> {
 public:
  explicit OptimizerImpl(std::string name) : name_(std::move(name)) {}
  static const std::shared_ptr<OptimizerImpl>& of(const Optimizer& optimizer) { return optimizer.impl_; }

  const std::string& name() const { return name_; }
  /// Whoever calls several of the methods below for one step holds this throughout.
  Claim claim(Access access = Access::Write) const { return {name_, this, access, "this optimizer"}; }
  void add_group(const std::vector<Tensor>& parameters, double lr, const UpdateRule& rule);
  std::vector<Tensor> parameters();

  /// Starts a step. Returns what Replicas::average_gradients() does, or nothing where the model is not distributed.
  Tensor average_over_ranks();
  // The rest has two halves. In both the gradients are first multiplied by the FP32 scalar `unscale`, if it is defined.
  /// Not finite if a gradient or one of `must_be_finite` is not.
  Tensor sum_of_squares(const Tensor& unscale, const std::vector<Tensor>& must_be_finite);
  /// Updates, unless `squares` or `unscale` is not finite, and clears the gradients. `used` is from
  /// average_over_ranks().
  void apply(const Tensor& squares, const Tensor& unscale, const Tensor& used);
  /// It is not kept alive.
  void add_follower(const std::shared_ptr<StepFollower>& follower);
  /// The latest step's StepDecision, as bytes on the device.
  const Tensor& decision() const { return decision_; }

  void set_lr(double lr, std::size_t group);
  double lr(std::size_t group);
  void set_schedule(const Schedule& schedule);
  void set_max_grad_norm(double max_norm);

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  struct Member {
    Tensor parameter;
    Tensor moments[2];  ///< Made at the first gradient, so a frozen parameter has none. See own_part().
  };
  struct Group {
    std::vector<Member> members;
    UpdateRule rule;
    Tensor lr;
    Tensor updates;  ///< For each member.
  };

  Group& group_at(std::string_view op, std::size_t index);
  static Tensor new_moment(const Tensor& parameter);
  void require_fitting_moments(const Member& member) const;
  void update(std::size_t group_index, const Tensor& used);

  std::string name_;
  Device device_ = Device::CPU;
  std::vector<Group> groups_;
  std::size_t group_count_ = 0;  ///< What plans observe of `groups_`.
  std::vector<std::weak_ptr<StepFollower>> followers_;
  std::size_t follower_count_ = 0;  ///< Likewise.
  Tensor decision_;
  Tensor max_norm_;
  Tensor schedule_;
};

/// Sets each parameter's gradient to shares[0] * its entry in `earlier` + shares[1] * the gradient it has now, in
/// FP32. `shares` is on the device, and either gradient may be undefined.
void accumulate_gradients(const std::vector<Tensor>& parameters, const std::vector<Tensor>& earlier,
                          const Tensor& shares);

}  // namespace halftone::detail
