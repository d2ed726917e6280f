// Walks the tape from a result to its leaves.
#include <halftone/core/ops.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/launch/observer.h"
#include "core/launch/pending.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"

namespace halftone {
namespace detail {
namespace {

constexpr const char* kGradients = "the same tape or the same parameters' gradients";

/// The sum stays pending, so that whoever receives it can fuse the addition.
Tensor add_contribution(Tensor earlier, Tensor later) {
  if (!earlier.defined()) return later;
  // Sums are not nested while pending, because each level would keep its terms in memory.
  const FusionScope fusing;
  for (const Tensor* part : {&earlier, &later}) {
    if (pending_as<PendingSum>(*part)) force(*part);
  }
  Tensor sum = new_like(later, earlier.dtype() == later.dtype() ? later.dtype() : DType::Float32);
  defer(std::make_shared<PendingSum>(earlier, later), {sum}, {earlier, later});
  return sum;
}

Tensor run_hooks(const std::vector<GradientHook>& hooks, Tensor gradient) {
  for (const GradientHook& hook : hooks) {
    const Tensor replacement = hook(gradient);
    if (!replacement.defined()) continue;
    if (replacement.shape() != gradient.shape()) {
      fail("backward", "a hook returned {} for the gradient {}", text_of(replacement), text_of(gradient));
    }
    gradient = replacement;
  }
  return gradient;
}

bool is_sole_owner(const Tensor& tensor) {
  const TensorImpl& impl = TensorImpl::of(tensor);
  return TensorImpl::handle(tensor).use_count() == 1 && impl.storage.use_count() == 1 &&
         impl.storage->bytes() == byte_count(tensor);
}

void accumulate_into_leaf(const Tensor& leaf, Tensor gradient) {
  const TensorImpl& impl = TensorImpl::of(leaf);
  const Claim claim("backward", &impl, Access::Write, kGradients);
  if (!impl.hooks.empty()) gradient = run_hooks(impl.hooks, gradient.to(DType::Float32));
  Observer::notify([&](Observer& observer) { observer.on_leaf_gradient(leaf, gradient); });
  const Shape strides = dense_strides_like(impl.shape, impl.strides);
  const Tensor earlier = leaf_gradient(leaf);
  if (earlier.defined()) {
    const Tensor total = earlier.dtype() == DType::Float32 ? earlier : new_like(earlier, DType::Float32);
    map_into("accumulate", Arithmetic::Add, total, {earlier, gradient});
    set_leaf_gradient(leaf, total);
    return;
  }
  force(gradient);
  if (!is_sole_owner(gradient) || !same_layout(impl.shape, gradient.strides(), strides)) {
    const Tensor own = new_tensor(impl.shape, strides, gradient.dtype(), gradient.device());
    copy_into(own, gradient);
    gradient = own;
  }
  set_leaf_gradient(leaf, std::move(gradient));
}

class BackwardPass {
 public:
  /// Checks the whole tape before any gradient changes.
  explicit BackwardPass(const std::shared_ptr<Node>& root) : order_{root} {
    std::unordered_set<const Node*> seen{root.get()};
    std::vector<Claim::Item> changed;
    for (std::size_t next = 0; next < order_.size(); ++next) {
      changed.push_back({order_[next].get(), Access::Write, kGradients});
      for (const Edge& edge : order_[next]->inputs) {
        if (edge.leaf && ++leaves_[edge.leaf.get()].consumers_left == 1) {
          changed.push_back({edge.leaf.get(), Access::Write, kGradients});
        }
        if (edge.node && seen.insert(edge.node.get()).second) order_.push_back(edge.node);
      }
    }
    claim_.emplace("backward", std::move(changed));
    for (const std::shared_ptr<Node>& node : order_) {
      const ScopedValue layer(current_layer(), node->layer);
      if (!node->backward) {
        fail("backward", "the tape through {} was freed by an earlier backward, and cannot be walked a second time",
             node->name);
      }
      require_unchanged(*node);
    }
    std::sort(order_.begin(), order_.end(), [](const auto& a, const auto& b) { return a->sequence > b->sequence; });
  }

  void run(const Tensor& seed) {
    gradients_[order_.front().get()] = seed;
    for (const std::shared_ptr<Node>& node : order_) {
      const ScopedValue layer(current_layer(), node->layer);
      std::vector<Tensor> results = run_node(*node);
      for (std::size_t index = 0; index < results.size(); ++index) send(*node, index, std::move(results[index]));
    }
  }

 private:
  struct LeafSum {
    int consumers_left = 0;
    Tensor gradient;
  };

  static void require_unchanged(const Node& node) {
    for (const auto& [tensor, time] : node.saved) {
      if (tensor.defined() && TensorImpl::of(tensor).storage->written_since(time, region_of(tensor))) {
        fail("backward", "{} saved a tensor ({}) that was modified in place afterwards", node.name, text_of(tensor));
      }
    }
  }

  std::vector<Tensor> run_node(Node& node) {
    require_unchanged(node);
    Backward context{std::exchange(gradients_[&node], {}), {}, {}};
    for (SavedTensor& saved : std::exchange(node.saved, {})) context.saved.push_back(std::move(saved.tensor));
    node.may_be_bypassed = false;
    const BackwardFunction backward = std::exchange(node.backward, nullptr);
    if (!node.has_several_results) {
      if (!context.grad.defined()) return std::vector<Tensor>(node.inputs.size());
      if (!node.hooks.empty()) context.grad = run_hooks(node.hooks, context.grad.to(node.dtype));
      if (!node.takes_any_dtype) context.grad = context.grad.to(node.dtype);
      Observer::notify([&](Observer& observer) { observer.on_gradient(node.name, context.grad); });
    }
    for (const Edge& edge : node.inputs) context.needs_grad.push_back(edge.wants_gradient());
    const FusionScope fusing;
    std::vector<Tensor> results = backward(context);
    if (results.size() != node.inputs.size()) {
      fail(node.name, "backward returned {} gradients for {} inputs", results.size(), node.inputs.size());
    }
    return results;
  }

  void send(const Node& node, std::size_t index, Tensor gradient) {
    const Edge& edge = node.inputs[index];
    if (!edge.wants_gradient()) return;
    Tensor& sum = edge.node ? gradients_[edge.node.get()] : leaves_[edge.leaf.get()].gradient;
    if (gradient.defined()) {
      if (gradient.shape() != edge.shape || !is_floating(gradient.dtype())) {
        fail(node.name, "backward returned {} for input {}, which has shape {}", text_of(gradient), index,
             text_of(edge.shape));
      }
      sum = add_contribution(std::move(sum), std::move(gradient));
    }
    if (edge.leaf && --leaves_[edge.leaf.get()].consumers_left == 0 && sum.defined()) {
      accumulate_into_leaf(TensorImpl::wrap(edge.leaf), std::move(sum));
    }
  }

  std::vector<std::shared_ptr<Node>> order_;
  std::unordered_map<const Node*, Tensor> gradients_;
  std::unordered_map<const TensorImpl*, LeafSum> leaves_;
  std::optional<Claim> claim_;
};

}  // namespace
}  // namespace detail

void Tensor::backward(const Tensor& gradient) const {
  using detail::fail;
  using detail::text_of;
  detail::require_defined("backward", "result", *this);
  if (!requires_grad()) {
    fail("backward",
         "{} does not require a gradient: nothing trainable led to it, or it was made under NoGrad or returned by a "
         "captured step",
         text_of(*this));
  }
  if (gradient.defined()) {
    detail::require_floating("backward", "gradient", gradient);
    detail::require_same_device("backward", {*this, gradient});
    if (gradient.shape() != shape())
      fail("backward", "the gradient {} does not fit {}", text_of(gradient), text_of(*this));
  } else if (numel() != 1) {
    fail("backward", "{} has more than one element, so it needs a gradient as an argument", text_of(*this));
  }

  const NoGrad no_grad;
  const detail::ScopedValue walking(detail::in_backward(), true);
  const Tensor seed = gradient.defined() ? gradient.detach() : ones_like(*this);
  if (impl_->node) {
    detail::BackwardPass(impl_->node).run(seed);
  } else {
    detail::accumulate_into_leaf(*this, seed);
  }
}

}  // namespace halftone
