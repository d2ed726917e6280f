// The one form that fused values take:
//
//     last(norm(before_norm(source + bias)) + addend)
//
// with every step optional. A convolution or a linear layer starts one, and batch_norm, + and the activations extend
// it while it is pending. It is computed by one kernel, and is one node of the tape.
#pragma once

#include <optional>

#include "core/kernel_launch.h"
#include "core/pending.h"
#include "layers/chain/kernels.h"

namespace halftone::detail {

struct Chain {
  Tensor source;  ///< [N, C, ...], channels-last and aligned.
  Tensor bias;
  Activation before_norm;
  Tensor norm;  ///< Its coefficients (see NormRow), computed when batch_norm was called.
  Tensor norm_weight;
  Tensor norm_bias;
  bool batch_statistics = false;
  Tensor addend;  ///< Laid out as the source.
  Activation last;

  /// The chain that a pending `x` stands for, if further steps may join it.
  static std::optional<Chain> behind(const Tensor& x);
  /// A chain of no steps over any floating `x`.
  static Chain starting_at(const Tensor& x);

  bool can_take_norm() const { return !norm.defined() && !addend.defined(); }
  /// False, changing nothing, if the form has no room for it.
  bool add_activation(Activation activation);

  /// Whether backward reads the source.
  bool saves_source() const { return before_norm || norm.defined(); }

  /// The chain's value: pending, and on the tape.
  Tensor defer() const;
  /// The same for a chain that came from behind(`x`).
  Tensor defer_in_place_of(const Tensor& x) const;

  /// The steps, as in "norm_add_relu", for the names of launches.
  std::string name() const;
  /// Cut off from the tape.
  Chain detached() const;

  /// Describes the chain to a kernel and declares its tensors. The addend is left to the caller.
  template <class Kernel>
  void bind(Launch<Kernel>& launch, ChainView& view, const Tensor& like) const {
    view.channels = static_cast<int>(like.size(1));
    view.rows = like.numel() / greater(view.channels, 1);
    view.dtype = like.dtype();
    view.before_norm = before_norm;
    view.last = last;
    launch.read(view.source, source);
    launch.read(view.bias, bias);
    launch.read(view.norm, norm);
  }

  /// Starts a launch of one of the passes in kernels.h over tensors shaped as `like`.
  template <class Kernel>
  Launch<Kernel> pass(std::string_view launch_name, const Tensor& like) const {
    Launch<Kernel> launch(launch_name);
    bind(launch, launch->chain, like);
    launch->parts = chain_parts(launch->chain, like.device());
    return launch;
  }
};

/// A pending value that chains can start from.
class ChainSource : public Pending {
 public:
  Tensor plus(const Tensor& self, const Tensor& other) const override;
};

/// The steps that give a pending `x`, if a consumer can apply them as it loads and never store x.
std::optional<Chain> loadable_chain(const Tensor& x);

/// What an op should save for backward in place of `x`. If x can be recomputed from what the tape keeps anyway, that
/// is a second pending value, which takes no memory until backward reads it.
Tensor cheapest_to_save(const Tensor& x);

/// Room for each channel's and part's result of a pass.
template <class Partial>
Tensor new_partials(const ChainView& chain, int parts, Device device) {
  return new_contiguous({chain.channels, parts, sizeof(Partial) / sizeof(float)}, DType::Float32, device);
}

}  // namespace halftone::detail
