// The one form that fused values take:
//
//     last(norm(before_norm(source + bias)) + addend)
//
// with every step optional. A convolution or a linear layer starts one, and batch_norm, + and the activations extend
// it while it is pending. It is computed by one kernel, and is one node of the tape.
#pragma once

#include <optional>

#include "core/launch/kernel_launch.h"
#include "core/launch/pending.h"
#include "layers/chain/kernels.h"

namespace halftone::detail {

class Communicator;

struct Chain {
  Tensor source;  ///< [N, C, ...], channels-last and aligned. It may be a slice of a concatenation's channels.
  Tensor bias;
  Activation before_norm;
  Tensor norm;  ///< Its coefficients (see NormRow), computed when batch_norm was called.
  Tensor norm_weight;
  Tensor norm_bias;
  bool batch_statistics = false;
  Tensor addend;  ///< Laid out as the source.
  Activation last;
  std::string norm_layer{};  ///< The chain's backward runs in the layer of its last step, which may be another.
  Communicator* norm_ranks = nullptr;  ///< Those whose batches the statistics are of, if the norm is synchronised.
  bool is_norm_frozen = false;         ///< It has given statistics and nothing to train, so backward only scales by it.

  /// The chain that a pending `x` stands for, if further steps may join it.
  static std::optional<Chain> behind(const Tensor& x);
  /// A chain of no steps over any floating `x`.
  static Chain starting_at(const Tensor& x);

  bool can_take_norm() const { return !norm.defined() && !addend.defined(); }
  /// False, changing nothing, if the form has no room for it.
  bool add_activation(Activation activation);

  /// Whether backward reads the source.
  bool saves_source() const {
    return before_norm || (norm.defined() && (!is_norm_frozen || (last && !addend.defined())));
  }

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
    view = outline(like);
    launch.read(view.source, source);
    launch.read(view.bias, bias);
    launch.read(view.norm, norm);
  }

  /// Its sizes and activations over `like`, without any tensor.
  ChainView outline(const Tensor& like) const {
    ChainView view;
    view.channels = static_cast<int>(like.size(1));
    view.rows = like.numel() / greater(view.channels, 1);
    view.dtype = like.dtype();
    view.before_norm = before_norm;
    view.last = last;
    return view;
  }
  bool is_packed(const Tensor& like) const { return outline(like).is_packed(); }
  /// No convolution applies a smooth activation as it loads, so such a chain takes a pass of its own before one.
  bool is_smooth() const { return before_norm.is_smooth() || last.is_smooth(); }
};

struct StatisticsCall;
struct ForwardCall;
struct SumsCall;
struct SourceGradientCall;

/// A pending value that chains can start from.
class ChainSource : public Pending {
 public:
  Tensor plus(const Tensor& self, const Tensor& other) const override;

  // Each runs a pass that this value leads, in the value's own kernel where that is faster, or returns false.
  virtual bool feed(StatisticsCall& /*call*/) { return false; }
  virtual bool feed(ForwardCall& /*call*/) { return false; }
  virtual bool feed(SumsCall& /*call*/) { return false; }
  virtual bool feed(SourceGradientCall& /*call*/) { return false; }
};

/// The steps that give a pending `x`, if a consumer can apply them as it loads and never store x.
std::optional<Chain> loadable_chain(const Tensor& x);

/// What an op should save for backward in place of `x`. If x can be recomputed from what the tape keeps anyway, that
/// is a second pending value, which takes no memory until backward reads it.
Tensor cheapest_to_save(const Tensor& x);

}  // namespace halftone::detail
