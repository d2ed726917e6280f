// A chain is the one pattern of elementwise steps that is fused:
//
//     last(norm(before_norm(source + bias)) + addend)
//
// with every step optional; before_norm and last are activations. A convolution or a linear layer starts one, and
// batch_norm, + and the activations extend it while it is pending, which means that its kernel has not been launched
// yet. It is computed by one kernel when something reads it, and is one node of the autograd tape.
//
// To its kernels a chain's tensors are [rows, channels], whatever their shapes say. So a reshape or a permute that
// moves no bytes does not end a chain: [N, C, H, W], [N, H, W, C] and [N, H * W, C] are all the same to it.
#pragma once

#include <optional>

#include "core/launch/kernel_launch.h"
#include "core/launch/pending.h"
#include "layers/chain/fp8_call.h"
#include "layers/chain/kernels.h"
#include "layers/chain/quantized.h"

namespace halftone::detail {

class Communicator;
struct Chain;

/// Set for a source that is a linear function of a narrower tensor, from which its norm's backward can work instead
/// (conv/moments/algebra.h).
struct LinearSource {
  /// Takes the GradientSums [channels, 1], sets the gradients of the norm's parameters, and returns the correction.
  using FinishSums = std::function<Tensor(const Tensor&)>;

  std::vector<Tensor> saved{};
  /// From the chain as the tape has saved it, and the gradient of its norm's output, to the source's gradient.
  std::function<Tensor(const Chain&, const Tensor&, const FinishSums&)> backward{};

  explicit operator bool() const { return backward != nullptr; }
};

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
  Communicator* norm_ranks = nullptr;  ///< For SyncBN, the ranks that share the statistics. Otherwise null.
  bool is_norm_frozen = false;         ///< Running statistics and no trained parameters: backward only scales.
  std::uint64_t norm_siblings = 0;     ///< See Collective::siblings.
  /// One more step, which only a norm by moments takes: this half tensor [C] is added to the rounded value. Such a
  /// chain is never on the tape, and never extended.
  Tensor recentre{};
  LinearSource linear_source{};
  std::shared_ptr<Fp8Call> fp8{};  ///< Set if the source is the output of such a call.

  /// The chain that will compute `x`, if x is still pending and more steps may be added to it.
  static std::optional<Chain> behind(const Tensor& x);
  /// The same for any dense view of the whole result. It suits the steps that do not tell channels apart.
  static std::optional<Chain> behind_view(const Tensor& x);
  /// A chain of no steps over any floating `x`.
  static Chain starting_at(const Tensor& x);

  bool can_take_norm() const { return !norm.defined() && !addend.defined(); }
  /// Returns false and changes nothing if the pattern has no free place for the activation.
  bool add_activation(Activation activation);

  /// Whether backward reads the source.
  bool saves_source() const {
    return before_norm || (norm.defined() && ((!is_norm_frozen && !linear_source) || (last && !addend.defined())));
  }

  /// The chain's result as a pending tensor, with its backward on the tape.
  Tensor defer() const;
  /// The same with the shape and strides of `x`, for a chain that extends the one behind x. Unless x is that chain's
  /// source, its node is marked as bypassed, since gradients now skip it. `earlier_source` is for a chain that has
  /// replaced its source since.
  Tensor defer_in_place_of(const Tensor& x, const Tensor& earlier_source = {}) const;

  /// The steps, as in "norm_add_relu", for the names of launches.
  std::string name() const;
  ChainForm form() const { return {bias.defined(), before_norm, norm.defined(), addend.defined(), last}; }
  /// Cut off from the tape.
  Chain detached() const;

  /// Describes the chain to a kernel and declares its tensors. The addend is left to the caller.
  template <class Kernel>
  void bind(Launch<Kernel>& launch, ChainView& view, const Tensor& like, bool takes_codes = false) const {
    view = outline(like);
    (takes_codes ? stored_form(source, true) : Stored{source}).read_by(launch, view.source, view.source_coding);
    launch.read(view.bias, bias);
    launch.read(view.norm, norm);
    launch.read(view.recentre, recentre);
  }

  /// A ChainView with the shape and type of `like` and this chain's activations, but no pointers.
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
  bool is_fusable(const Tensor& like) const { return outline(like).is_fusable(); }
  bool is_smooth() const { return before_norm.is_smooth() || last.is_smooth(); }
};

struct StatisticsCall;
struct ForwardCall;
struct SumsCall;
struct SourceGradientCall;

/// A pending value, such as a convolution's output, whose kernel can run a chain's pass as its epilogue.
class ChainSource : public Pending {
 public:
  Tensor plus(const Tensor& self, const Tensor& other) const override;

  // Each is offered a pass whose leading input is this value. It runs the pass, fused if that is faster, or returns
  // false.
  virtual bool feed(StatisticsCall& /*call*/) { return false; }
  virtual bool feed(ForwardCall& /*call*/) { return false; }
  virtual bool feed(SumsCall& /*call*/) { return false; }
  virtual bool feed(SourceGradientCall& /*call*/) { return false; }

  /// Where the value would be stored as codes, if it can be.
  virtual Fp8Site result_site() const { return {}; }
  /// Computes the value, which is `self`, into codes, or returns false.
  virtual bool store_as_fp8(const Tensor& /*self*/) { return false; }
  virtual std::shared_ptr<Fp8Call> fp8_call() const { return nullptr; }
};

/// A pending value that is the same at all of an image's pixels, as a global pool's gradient is.
class PendingBroadcast : public Pending {
 public:
  /// [N, C, 1, 1].
  virtual Tensor pixel() const = 0;
};

/// What will compute the channels-last `x`, or the same rows and channels under another shape.
std::shared_ptr<ChainSource> source_behind(const Tensor& x);

/// Starts a chain at a layer's output with its dense bias.
Tensor add_bias(const Tensor& output, const Tensor& bias);

/// The activation of `x` as one more step of the chain behind it, or undefined if there is none with room for it.
Tensor activate_in_chain(const Tensor& x, Activation activation);

/// The chain that computes a pending `x`, if a consumer can apply it as a prologue to its loads and so never store x.
/// Its source has the rows and channels of x, but may have another shape.
std::optional<Chain> loadable_chain(const Tensor& x);

/// The same for any chain, with or without an addend.
std::optional<Chain> pending_chain(const Tensor& x);

/// The codes of the channels-last FP16 `x`, for an FP8 GEMM. They are those that it has, if a GEMM can take them in its
/// place. Otherwise they are made at `site`. A chain that is still pending then stores nothing else, so from now on x
/// has their values.
Stored quantize(const Tensor& x, const Fp8Site& site);

/// What an op should save for backward in place of `x`. If x can be recomputed from what the tape keeps anyway, that
/// is a second pending value, which takes no memory until backward reads it.
Tensor cheapest_to_save(const Tensor& x);

}  // namespace halftone::detail
