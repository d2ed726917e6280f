// Finds where the values that spoil a step stop being finite. Every launch's results are checked. One that is not
// finite inherits the finding of an input that was not either, or else is a new finding. So an infinity that does no
// harm, such as a mask's, is never blamed: only what reaches the loss or a gradient is.
#pragma once

#include <halftone/core/module.h>

#include <set>

#include "amp/measure.h"
#include "core/comm/collective.h"
#include "core/launch/observer.h"

namespace halftone::detail {

struct Finding {
  enum class Cause : std::uint8_t { Overflow, Arithmetic, Data, State, Mask, OtherRank };

  std::string op;
  std::string layer;
  bool in_backward = false;
  Cause cause = Cause::Arithmetic;
  std::string text;  ///< What happened and what would help.
  int rank = 0;
  /// Its values, or its gradient, belong to a branch of where() that was not taken.
  bool is_in_unused_branch = false;
};

/// The same on all ranks: of their own findings, one in the forward pass if there is any, and that of the lowest rank.
std::optional<Finding> agree_on_finding(Communicator& ranks, const std::optional<Finding>& own);

class Diagnosis : public Observer {
 public:
  /// `state` names the parameters and buffers.
  explicit Diagnosis(const std::vector<NamedTensor>& state);

  /// Launches are checked only from the start of a differentiable pass until its update, and only on the thread that
  /// last took part in that.
  void set_checking(bool checking);
  /// Notes the finding behind a loss, a gradient or a statistic, if it is not finite.
  void suspect(const Tensor& tensor, bool is_loss = false);
  /// The earliest of those noted.
  std::optional<Finding> verdict() const;

  void after_launch(const LaunchRecord& record, const std::vector<Declared>& declared) override;
  void on_out_of_memory() override;

 private:
  template <class Value>
  using ByStorage = std::map<std::weak_ptr<Storage>, Value, std::owner_less<>>;

  void follow_branches(const LaunchRecord& record, const std::vector<Declared>& declared, bool is_finite);
  std::size_t explain(const LaunchRecord& record, const std::vector<Declared>& declared, DType dtype,
                      const Measurement& output);

  /// A thread that has handed the step on may still be inside after_launch().
  mutable std::mutex mutex_;
  const Context* checked_thread_ = nullptr;
  ByStorage<std::string> state_names_;
  ByStorage<std::size_t> origins_;  ///< In `findings_`.
  /// The gradients that where() has zeroed in part, and those computed from them element by element.
  std::set<std::weak_ptr<Storage>, std::owner_less<>> masked_gradients_;
  bool has_bad_loss_ = false;
  std::vector<Finding> findings_;
  std::optional<std::size_t> verdict_;
};

}  // namespace halftone::detail
