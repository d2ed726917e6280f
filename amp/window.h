#pragma once

#include "amp/scaler.h"
#include "amp/whole_loss.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

/// The backward passes that lead to one update. Each parameter's gradient is the mean of theirs, weighted by their
/// targets, or else their sum, and it carries the loss scale that held at the first of them.
class Window : public std::enable_shared_from_this<Window> {
 public:
  /// Runs a backward pass from this seed, which carries this scale.
  using Pass = std::function<void(const Tensor& seed, const Tensor& scale)>;

  explicit Window(const LossScaler& scaler);

  bool is_open();
  /// Closes the window if the user has cleared all its gradients, and says whether it did.
  bool drop_if_cleared(const std::vector<Tensor>& parameters, Communicator* ranks);
  void add(const std::vector<Tensor>& parameters, const WholeLoss& loss, const Pass& pass);
  void close();
  /// For a pass to name the leaves that it reached, other than the parameters.
  void note_other_leaves(const std::vector<Tensor>& leaves);
  /// Takes the scale out of the gradients of these optimizers' parameters, and of the other leaves.
  void unscale(const std::vector<std::vector<Tensor>>& by_optimizer);
  /// Gives these gradients the latest window's scale: the user may have unscaled them, or added plain ones.
  void apply_scale(const std::vector<Tensor>& parameters);
  /// Call this once no gradient of the latest window is left.
  void forget_scale();

 private:
  enum class Losses : std::uint8_t { None, Means, Sums };
  using Gradients = std::vector<std::shared_ptr<TensorImpl>>;
  using Leaves = std::vector<std::weak_ptr<TensorImpl>>;

  /// The parameters that had a gradient after the latest pass, and have none now.
  std::vector<std::size_t> find_cleared(const std::vector<Tensor>& parameters);
  void add_to_earlier(const std::vector<Tensor>& parameters, const Tensor& targets, const std::function<void()>& pass);

  const LossScaler& scaler_;
  Losses losses_ = Losses::None;
  Tensor scale_;                    ///< Undefined if it is always 1.
  std::vector<bool> had_gradient_;  ///< For each parameter, after the latest pass.
  // A dynamic scale must learn whether gradients that the user drops had overflowed. They are kept as the latest pass
  // left them, until unscale() writes the answer into `verdict_`, which a plan can read whichever plan came before it.
  std::shared_ptr<const Gradients> gradients_;
  Tensor verdict_;
  std::shared_ptr<const Leaves> other_leaves_;  ///< Of the latest window. Null for none.
  /// For each parameter, the window's count of targets when its gradient was last cleared. It is undefined unless the
  /// user has cleared only some gradients.
  Tensor restarts_;
};

}  // namespace halftone::detail
