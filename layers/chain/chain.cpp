#include "layers/chain/chain.h"

#include <utility>

#include "core/autograd/tape.h"
#include "core/ops/copy.h"
#include "layers/chain/backward.h"
#include "layers/chain/calls.h"

namespace halftone::detail {
namespace {

Tensor detach(const Tensor& tensor) { return tensor.defined() ? tensor.detach() : tensor; }

/// The chain behind a pending addend, if the kernel can apply it as it loads: a norm, as in a residual block's
/// downsampling branch, and unless the kernel may be an epilogue also a ReLU, as where the block follows a stem.
std::optional<Chain> steps_of_addend(const Chain& chain) {
  const std::optional<Chain> steps = chain.addend.defined() ? loadable_chain(chain.addend) : std::nullopt;
  if (!steps || !steps->norm.defined() || steps->bias.defined() || steps->before_norm ||
      !is_channels_last(steps->source)) {
    return std::nullopt;
  }
  const bool suits_last = !steps->last || (steps->last.kind == ActivationKind::Relu && !source_behind(chain.source));
  return suits_last ? steps : std::nullopt;
}

/// Like channels_last(), but gradients flow through the copy.
Tensor as_channels_last(const Tensor& x) {
  if (is_channels_last(x) && alignment_of(x) >= 16) return x;
  return with_backward("channels_last", channels_last(x, x.dtype()), {x}, {},
                       [](const Backward& context) { return std::vector{context.grad}; });
}

bool is_laid_out_as(const Tensor& x, const Tensor& other) {
  return x.shape() == other.shape() && same_layout(x.shape(), x.strides(), other.strides());
}

/// The bytes of the dense `x` with the shape and strides of `like`. Gradients flow through it.
Tensor viewed_like(const Tensor& x, const Tensor& like) {
  if (is_laid_out_as(x, like)) return x;
  const auto backward = [shape = x.shape(), strides = x.strides(), seen = like.strides()](const Backward& context) {
    return std::vector{view_of(with_strides(context.grad, seen, context.grad.dtype()), shape, strides)};
  };
  return with_rearranging_backward("reshape", view_of(x, like.shape(), like.strides()), x, backward);
}

/// pending_as() for a channels-last `x` that may show the value's rows and channels under another shape.
template <class Kind>
std::shared_ptr<Kind> pending_with_rows_of(const Tensor& x) {
  const auto pending = std::dynamic_pointer_cast<Kind>(pending_behind_view(x));
  if (!pending || x.dim() < 2 || !is_channels_last(x)) return nullptr;
  return pending->in_own_shape(x).size(1) == x.size(1) ? pending : nullptr;
}

Tensor add_to(const Tensor& self, const Tensor& other) {
  std::optional<Chain> extensible = Chain::behind_view(self);
  if (!extensible || extensible->addend.defined() || extensible->last) return {};
  Chain& chain = *extensible;
  if (self.shape() == chain.source.shape() && is_channels_last(self)) {
    chain.addend = as_channels_last(other);
  } else if (is_laid_out_as(other, self)) {
    const Tensor like = view_of(self, chain.source.shape(), channels_last_strides(chain.source.shape()));
    chain.addend = as_channels_last(viewed_like(other, like));
  } else {
    return {};
  }
  // Computing any other pending addend now bounds the recursion through pending values.
  if (!steps_of_addend(chain)) settle(chain.addend);
  return chain.defer_in_place_of(self);
}

/// A layer's output is worth storing as FP8 only if a chain's forward pass reads it, and not a kernel that would have
/// it dequantised, such as a pool's. So only then does the calibration measure it.
void note_read_by_pass(const Chain& chain) {
  if (!chain.fp8 || !chain.fp8->is_calibrating() || in_backward()) return;
  chain.fp8->after = chain.form();
  measure_and_quantize(chain.source, chain.fp8->layer.site(Fp8Role::Output), false);
}

class PendingChain : public Pending {
 public:
  PendingChain(Chain steps, bool is_on_tape) : chain(std::move(steps)), is_on_tape_(is_on_tape) {}

  /// The outputs are the value and, if backward needs one, the last activation's mask.
  void compute(const std::vector<Tensor>& outputs) override { compute_at({}, outputs); }

  /// With a site, the value is stored as codes.
  Stored compute_at(const Fp8Site& site, const std::vector<Tensor>& outputs) const {
    ForwardCall call = forward_call(chain, outputs[0]);
    call.result_site = site;
    note_read_by_pass(chain);
    call.keeps_leading = is_on_tape_ && chain.saves_source();
    if (outputs.size() > 1) call.mask = outputs[1];
    call.addend = chain.addend;
    if (const std::optional<Chain> steps = steps_of_addend(chain)) {
      call.addend = steps->source;
      call.addend_norm = steps->norm;
      call.addend_relu = static_cast<bool>(steps->last);
      note_read_by_pass(*steps);
    }
    // Before the pass, because the addend may be the source itself, as in x + x.
    settle(call.addend);
    run_pass(call);
    return call.result;
  }

  bool write_into(const Tensor& slice) override {
    // Backward needs the activation's mask, which is written only when the value is computed into its own storage.
    if (is_on_tape_ && chain.addend.defined() && chain.last) return false;
    compute({slice});
    return true;
  }

  Tensor plus(const Tensor& self, const Tensor& other) const override { return add_to(self, other); }

  Chain chain;
  std::weak_ptr<Node> node;  ///< That of the tensor that defer() returned.

 private:
  bool is_on_tape_;
};

std::vector<Tensor> tensors_read(const Chain& chain) {
  return {chain.source, chain.bias, chain.norm, chain.addend, chain.recentre};
}

}  // namespace

Tensor ChainSource::plus(const Tensor& self, const Tensor& other) const { return add_to(self, other); }

std::optional<Chain> Chain::behind(const Tensor& x) {
  return pending_with_rows_of<ChainSource>(x) || pending_with_rows_of<PendingChain>(x) ? behind_view(x) : std::nullopt;
}

std::optional<Chain> Chain::behind_view(const Tensor& x) {
  const std::shared_ptr<Pending> value = pending_behind_view(x);
  if (const auto source = std::dynamic_pointer_cast<ChainSource>(value)) {
    Chain chain;
    chain.fp8 = source->fp8_call();
    chain.source = viewed_like(x, value->in_own_shape(x));
    return chain;
  }
  const auto pending = std::dynamic_pointer_cast<PendingChain>(value);
  if (!pending) return std::nullopt;
  if (!grad_enabled() || !x.requires_grad()) return pending->chain.detached();
  if (!may_bypass(x, pending->node)) return std::nullopt;
  return pending->chain;
}

Chain Chain::starting_at(const Tensor& x) {
  force(x);
  Chain chain;
  chain.source = as_channels_last(x);
  return chain;
}

bool Chain::add_activation(Activation activation) {
  // Backward does not keep the addend, only one bit for each element: the sign of the activation's input.
  if (addend.defined() && !activation.goes_by_sign()) return false;
  Activation& place = can_take_norm() ? before_norm : last;
  if (place) return false;
  place = activation;
  return true;
}

Tensor Chain::defer() const {
  // A source that backward needs after all is stored by itself, so that the steps can go into a prologue or be
  // repeated.
  if (linear_source && saves_source()) settle(source);
  std::vector<Tensor> outputs{new_channels_last(source.shape(), source.dtype(), source.device())};
  const bool is_on_tape = needs_tape(chain_inputs(*this));
  if (is_on_tape && addend.defined() && last) {
    const int64_t channels = source.size(1);
    outputs.push_back(
        new_contiguous({source.numel() / greater<int64_t>(channels, 1), ceil_div<int64_t>(channels, kPack)},
                       DType::UInt8, source.device()));
  }
  const auto pending = std::make_shared<PendingChain>(is_on_tape ? *this : detached(), is_on_tape);
  detail::defer(pending, outputs, tensors_read(*this));
  Tensor result = attach_chain_backward(*this, outputs[0], outputs.size() > 1 ? outputs[1] : Tensor());
  pending->node = TensorImpl::of(result).node;
  return result;
}

Tensor Chain::defer_in_place_of(const Tensor& x, const Tensor& earlier_source) const {
  const Tensor& start = earlier_source.defined() ? earlier_source : source;
  if (grad_enabled() && TensorImpl::of(x).storage != TensorImpl::of(start).storage) mark_bypassed(x);
  return viewed_like(defer(), x);
}

std::string Chain::name() const {
  const auto suffix = [](Activation activation) { return activation ? std::string("_") + activation.name() : ""; };
  std::string steps = bias.defined() ? "_bias" : "";
  steps += suffix(before_norm);
  steps += norm.defined() ? "_norm" : "";
  steps += addend.defined() ? "_add" : "";
  steps += suffix(last);
  steps += recentre.defined() ? "_recentre" : "";
  return steps.empty() ? "copy" : steps.substr(1);
}

Chain Chain::detached() const {
  return {detach(source),   detach(bias),   before_norm, norm,       {},         {},
          batch_statistics, detach(addend), last,        norm_layer, norm_ranks, is_norm_frozen,
          norm_siblings,    recentre,       {},          fp8};
}

ForwardCall forward_call(const Chain& chain, const Tensor& output) {
  ForwardCall call;
  call.name = chain.name();
  call.chain = chain;
  call.leading = std::exchange(call.chain.source, {});
  call.output = output;
  return call;
}

std::shared_ptr<ChainSource> source_behind(const Tensor& x) { return pending_with_rows_of<ChainSource>(x); }

Tensor add_bias(const Tensor& output, const Tensor& bias) {
  const FusionScope fusing;
  Chain chain;
  chain.source = output;
  chain.bias = bias;
  if (const auto source = source_behind(output)) chain.fp8 = source->fp8_call();
  return chain.defer();
}

Tensor activate_in_chain(const Tensor& x, Activation activation) {
  const FusionScope fusing;
  std::optional<Chain> chain = Chain::behind_view(x);
  // Over a few odd channels, as in a squeeze-excite gate, a chain's smooth activation is slower than a kernel of its
  // own.
  if (chain && activation.is_smooth() && !chain->norm.defined() && chain->source.size(1) % kPack != 0) return {};
  return chain && chain->add_activation(activation) ? chain->defer_in_place_of(x) : Tensor();
}

std::optional<Chain> pending_chain(const Tensor& x) {
  const auto pending = pending_with_rows_of<PendingChain>(x);
  return pending ? std::optional(pending->chain.detached()) : std::nullopt;
}

std::optional<Chain> loadable_chain(const Tensor& x) {
  std::optional<Chain> chain = pending_chain(x);
  return chain && !chain->addend.defined() ? chain : std::nullopt;
}

Stored quantize(const Tensor& x, const Fp8Site& site) {
  const FusionScope fusing;
  Stored codes;
  if (const auto pending = pending_with_rows_of<PendingChain>(x)) {
    const bool is_computed =
        force_with(x, [&](const std::vector<Tensor>& outputs) { codes = pending->compute_at(site, outputs); });
    // A pool that takes the chain as its epilogue stores FP16.
    if (is_computed && codes.site) return {view_of(codes.data, x.shape(), x.strides()), site};
  }
  codes = stored_form(x);
  // Only a gradient may be E5M2.
  if (codes.site && (codes.site.format == Fp8Format::E4M3 || codes.site.format == site.format)) return codes;
  codes = storage_for(x, site);
  if (const auto broadcast = pending_as<PendingBroadcast>(x)) {
    const int64_t packs = x.size(1) / kPack;
    const Shape shape{x.size(0), x.size(2) * x.size(3), packs};
    const Tensor pixel = reinterpret(quantize(broadcast->pixel(), site).data, DType::Int64);
    copy_into(reinterpret(codes.data, DType::Int64).reshape(shape), view_of(pixel, shape, {packs, 0, 1}));
  } else {
    convert(stored_form(x, true), codes);
  }
  return codes;
}

Tensor cheapest_to_save(const Tensor& x) {
  const std::optional<Chain> chain = loadable_chain(x);
  if (!chain || !chain->saves_source() || !x.requires_grad()) return x;
  // A smooth activation costs about as much as a pass over memory. After a norm it is repeated only if forward's route
  // does not store it, which leaves x itself pending. Without a norm, as in an MLP, the epilogues more than pay for it.
  if (chain->is_smooth() && (chain->norm.defined() || !chain->is_fusable(x))) return x;
  const Tensor saved = chain->defer();
  mark_saved(saved);
  return viewed_like(saved, x);
}

}  // namespace halftone::detail
