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

struct GroupUpdate;
struct UpdatedMember;

/// The Amp that an optimizer has been given to.
class StepOwner {
 public:
  virtual ~StepOwner() = default;
  /// Steps the optimizer if it has gradients from Amp::backward, and says whether it had.
  virtual bool step_if_scaled(const OptimizerImpl& optimizer) = 0;
  /// Whether zero_grad() must leave the gradients, because they are being accumulated.
  virtual bool keeps_gradients() = 0;
};

class OptimizerImpl : public std::enable_shared_from_this<OptimizerImpl> {
 public:
  explicit OptimizerImpl(std::string name, std::function<void(ParameterUpdate&)> function = {})
      : name_(std::move(name)), function_(std::move(function)) {}
  static const std::shared_ptr<OptimizerImpl>& of(const Optimizer& optimizer) { return optimizer.impl_; }

  const std::string& name() const { return name_; }
  /// Whoever calls several of the methods below for one step holds this throughout.
  Claim claim(Access access = Access::Write) const { return {name_, this, access, "this optimizer"}; }
  void add_group(const std::vector<Tensor>& parameters, double lr, const UpdateRule& rule);
  /// Warns of the options that have their defaults, where the first group was given others.
  void warn_of_defaults(double lr, const UpdateRule& rule, double default_lr, const UpdateRule& default_rule) const;
  void inherit_group(const std::vector<Tensor>& parameters, const GroupOptions& options);
  std::size_t group_count() const { return groups_.size(); }
  std::vector<Tensor> parameters();

  /// Null unless an Amp that has been given this optimizer is alive.
  std::shared_ptr<StepOwner> owner();
  void set_owner(const std::shared_ptr<StepOwner>& owner);
  /// The latest that was given this parameter; null if none was, or it is gone.
  static std::shared_ptr<OptimizerImpl> updater_of(const Tensor& parameter);
  /// Whether the latest optimizer that was given this parameter has such an Amp.
  static bool is_trained_by_an_amp(const Tensor& parameter);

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
  double base_lr(std::size_t group);
  /// That of the next step, or with `steps_ago` = 1 that of the latest one that was applied.
  double lr(std::size_t group, int64_t steps_ago = 0);
  void set_schedule(const Schedule& schedule);
  void set_max_grad_norm(double max_norm);

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  struct NamedState {
    Tensor values;
    double initial = 0;
  };
  struct Member {
    Tensor parameter;
    Tensor moments[2];  ///< Made at the first gradient, so a frozen parameter has none. See own_part().
    std::map<std::string, NamedState> states{};  ///< Those of an update in tensor ops.
  };
  struct Group {
    std::vector<Member> members;
    UpdateRule rule;
    Tensor lr;
    Tensor updates;  ///< For each member.
    double first_lr = 0;
  };

  Group& group_at(std::string_view op, std::size_t index);
  static Tensor new_moment(const Tensor& parameter);
  static Tensor new_state(const Tensor& parameter, const Shape& shape);
  void update_by_function(const GroupUpdate& shared, const std::vector<UpdatedMember>& active);
  void require_fitting_moments(const Member& member) const;
  void update(std::size_t group_index, const Tensor& used);

  std::string name_;
  std::function<void(ParameterUpdate&)> function_;  ///< For Algorithm::Custom.
  /// It is replaced and never changed, so that plans can observe it.
  std::shared_ptr<const std::weak_ptr<StepOwner>> owner_;
  Device device_ = Device::CPU;
  std::vector<Group> groups_;
  std::size_t group_count_ = 0;  ///< What plans observe of `groups_`.
  std::vector<std::weak_ptr<StepFollower>> followers_;
  std::size_t follower_count_ = 0;  ///< Likewise.
  Tensor decision_;
  Tensor max_norm_;
  Tensor schedule_;
  Tensor momenta_;
};

/// For a step over these parameters.
void warn_if_no_gradient(std::string_view op, const std::vector<Tensor>& parameters);

/// The sum of each tensor's squares, after it is multiplied by its weight and by `unscale`, if that is defined. A
/// weight of 0 still makes the sum NaN if the tensor is not finite.
Tensor weighted_squares(const std::vector<std::pair<Tensor, float>>& measured, const Tensor& unscale, Device device);

/// Sets each parameter's gradient to shares[0] * its entry in `earlier` + shares[1] * the gradient it has now, in
/// FP32. `shares` is on the device, and either gradient may be undefined.
void accumulate_gradients(const std::vector<Tensor>& parameters, const std::vector<Tensor>& earlier,
                          const Tensor& shares);

}  // namespace halftone::detail
