#include "core/autograd/tape.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/launch/observer.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"

namespace halftone {

using detail::fail;
using detail::Node;
using detail::TensorImpl;
using detail::text_of;

namespace detail {

Node::~Node() {
  // Destroying a long chain node within node would overflow the stack.
  std::vector<std::shared_ptr<Node>> orphans;
  const auto take_inputs = [&orphans](Node& node) {
    for (Edge& edge : node.inputs) {
      if (edge.node) orphans.push_back(std::move(edge.node));
    }
  };
  take_inputs(*this);
  while (!orphans.empty()) {
    const std::shared_ptr<Node> node = std::move(orphans.back());
    orphans.pop_back();
    if (node.use_count() == 1) take_inputs(*node);
  }
}

bool needs_tape(const std::vector<Tensor>& inputs) {
  return grad_enabled() && std::any_of(inputs.begin(), inputs.end(),
                                       [](const Tensor& input) { return input.defined() && input.requires_grad(); });
}

Tensor with_rearranging_backward(std::string_view name, const Tensor& output, const Tensor& input,
                                 BackwardFunction backward) {
  Tensor result = with_backward(name, output, {input}, {}, std::move(backward));
  if (const std::shared_ptr<Node>& node = TensorImpl::of(result).node) node->only_rearranges = true;
  return result;
}

bool may_bypass(const Tensor& x, const std::weak_ptr<Node>& node) {
  const Node* own = TensorImpl::of(x).node.get();
  while (own != nullptr && own->may_be_bypassed && own->only_rearranges) own = own->inputs.front().node.get();
  return own != nullptr && own->may_be_bypassed && own == node.lock().get();
}

void mark_bypassed(const Tensor& x) {
  for (Node* own = TensorImpl::of(x).node.get(); own != nullptr;
       own = own->only_rearranges ? own->inputs.front().node.get() : nullptr) {
    own->bypassed = true;
  }
}

Tensor leaf_gradient(const Tensor& leaf) { return observe(TensorImpl::handle(leaf), TensorImpl::of(leaf).gradient); }

void set_leaf_gradient(const Tensor& leaf, const Tensor& gradient) {
  mark_use(gradient, Use::Gradients);
  if (gradient.defined()) {
    TensorImpl::of(gradient).arrangement = TensorImpl::of(leaf).arrangement;
  } else {
    set_gradient_scale(leaf, {});
  }
  assign(TensorImpl::handle(leaf), TensorImpl::of(leaf).gradient, gradient);
}

Tensor gradient_scale(const Tensor& leaf) {
  return observe(TensorImpl::handle(leaf), TensorImpl::of(leaf).gradient_scale);
}

void set_gradient_scale(const Tensor& leaf, const Tensor& scale) {
  assign(TensorImpl::handle(leaf), TensorImpl::of(leaf).gradient_scale, scale);
}

Tensor rescaled(const Tensor& gradient, const Tensor& from, const Tensor& to) {
  if (from.is_same(to)) return gradient;
  const Tensor wide = gradient.to(DType::Float32);
  const Tensor plain = from.defined() ? wide / from.to(wide.device()) : wide;
  return to.defined() ? plain * to.to(wide.device()) : plain;
}

void rescale_leaf_gradient(const Tensor& leaf, const Tensor& scale) {
  const Tensor gradient = leaf_gradient(leaf);
  if (!gradient.defined() || gradient_scale(leaf).is_same(scale)) return;
  set_leaf_gradient(leaf, rescaled(gradient, gradient_scale(leaf), scale));
  set_gradient_scale(leaf, scale);
}

namespace {

/// Whether it is a leaf that requires a gradient, or a view of one.
bool is_trained(const Tensor& tensor) {
  const TensorImpl& impl = TensorImpl::of(tensor);
  for (const Node* node = impl.node.get(); node != nullptr && node->inputs.size() == 1;) {
    const Edge& edge = node->inputs.front();
    if (edge.leaf) return edge.leaf->storage == impl.storage;
    node = edge.node.get();
  }
  return impl.requires_grad && !impl.node;
}

}  // namespace

void require_writable(std::string_view op, const Tensor& target, const Tensor& source) {
  if (!target.defined()) {
    fail(op,
         "the target is an undefined tensor. So is w.grad() while w has no gradient: to give it one, write "
         "w.backward(gradient)");
  }
  if (needs_tape({target, source})) {
    fail(op, "writing in place is not differentiable, and {} requires a gradient. {}",
         text_of(target.requires_grad() ? target : source),
         is_trained(target) ? "Use a NoGrad scope"
                            : "For the gradient to pass, build a new tensor with stack, cat, scatter or where. If it "
                              "is not meant to, as for a running statistic, use detach()");
  }
  for (int64_t dim = 0; dim < target.dim(); ++dim) {
    if (target.strides()[dim] == 0 && target.shape()[dim] > 1) {
      fail(op, "the target {} is expanded along dimension {}, so its elements share memory", text_of(target), dim);
    }
  }
}

namespace {

Tensor attach_node(std::string_view name, const Tensor& output, const std::vector<Tensor>& inputs,
                   const std::vector<Tensor>& saved, BackwardFunction backward) {
  static std::atomic<std::uint64_t> sequence = 0;
  auto node = std::make_shared<Node>();
  node->name = name;
  node->layer = current_layer();
  node->sequence = ++sequence;
  node->dtype = output.dtype();
  node->backward = std::move(backward);
  for (const Tensor& input : inputs) {
    Edge& edge = node->inputs.emplace_back();
    if (!input.defined() || !input.requires_grad()) continue;
    edge.node = TensorImpl::of(input).node;
    if (!edge.node) edge.leaf = TensorImpl::handle(input);
    edge.shape = input.shape();
  }
  for (const Tensor& tensor : saved) {
    node->saved.push_back({tensor.defined() ? tensor.detach() : tensor, Storage::now()});
  }

  // A new handle, because the caller may have returned one of its inputs.
  Tensor result = output.detach();
  TensorImpl& impl = TensorImpl::of(result);
  impl.node = std::move(node);
  impl.requires_grad = true;
  return result;
}

}  // namespace
}  // namespace detail

Tensor with_backward(std::string_view name, const Tensor& output, const std::vector<Tensor>& inputs,
                     const std::vector<Tensor>& saved, BackwardFunction backward) {
  detail::require_defined(name, "output", output);
  if (!is_floating(output.dtype())) return output;
  detail::Observer::notify([&](detail::Observer& observer) {
    const auto is_viewed = [&](const Tensor& input) {
      return input.defined() && TensorImpl::of(input).storage == TensorImpl::of(output).storage;
    };
    if (grad_enabled() && std::none_of(inputs.begin(), inputs.end(), is_viewed)) observer.on_output(name, output);
  });
  if (!detail::needs_tape(inputs)) return output;
  return detail::attach_node(name, output, inputs, saved, std::move(backward));
}

std::vector<Tensor> detail::with_shared_backward(std::string_view name, const std::vector<Tensor>& results,
                                                 const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
                                                 SharedBackward backward) {
  const auto grads = std::make_shared<std::vector<Tensor>>(results.size());
  Tensor shared;
  if (needs_tape(inputs)) {
    shared = attach_node(name, results.front(), inputs, saved,
                         [grads, backward = std::move(backward)](const Backward& context) {
                           return backward(std::exchange(*grads, std::vector<Tensor>(grads->size())), context);
                         });
    TensorImpl::of(shared).node->has_several_results = true;
  }
  std::vector<Tensor> attached;
  for (std::size_t index = 0; index < results.size(); ++index) {
    attached.push_back(with_backward(name, results[index], {shared}, {}, [grads, index](const Backward& context) {
      (*grads)[index] = context.grad;
      return std::vector<Tensor>(1);
    }));
  }
  return attached;
}

bool Tensor::requires_grad() const { return TensorImpl::of(*this).requires_grad; }

const Tensor& Tensor::set_requires_grad(bool required) const {
  const auto call = detail::Claim::for_call("set_requires_grad");
  TensorImpl& impl = TensorImpl::of(*this);
  if (impl.node) {
    fail("set_requires_grad", "{} is the result of {}, not a leaf. Use detach()", text_of(*this), impl.node->name);
  }
  if (required) detail::require_floating("set_requires_grad", "tensor", *this);
  detail::assign(impl_, impl.requires_grad, required);
  return *this;
}

Tensor Tensor::grad() const {
  const auto call = detail::Claim::for_call("grad");
  Tensor gradient = detail::leaf_gradient(*this);
  if (gradient.defined() && gradient.dtype() != DType::Float32) {
    gradient = detail::copy_as(gradient, DType::Float32);
    detail::set_leaf_gradient(*this, gradient);
  }
  if (gradient.defined()) TensorImpl::of(gradient).storage->origins = detail::kFromGradient;
  return gradient;
}

void Tensor::clear_grad() const {
  const auto call = detail::Claim::for_call("clear_grad");
  detail::set_leaf_gradient(*this, {});
}

void Tensor::register_hook(std::function<Tensor(const Tensor&)> hook) const {
  TensorImpl& impl = TensorImpl::of(*this);
  if (!impl.requires_grad) fail("register_hook", "{} does not require a gradient", text_of(*this));
  if (impl.node && impl.node->bypassed) {
    fail("register_hook", "this result of {} was already fused into a later op. Register the hook before using it",
         impl.node->name);
  }
  const void* holder = impl.node ? static_cast<const void*>(impl.node.get()) : &impl;
  const detail::Claim claim("register_hook", holder, detail::Access::Write, "this tensor's gradient");
  if (impl.node) {
    impl.node->may_be_bypassed = false;
  } else {
    ++impl.revision;
  }
  (impl.node ? impl.node->hooks : impl.hooks).push_back(std::move(hook));
}

}  // namespace halftone
