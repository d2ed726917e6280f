// Walks the tape from results to the leaves, or to the tensors whose gradients are asked for.
#include "core/autograd/backward.h"

#include <halftone/core/ops.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "core/autograd/parts.h"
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
Tensor add_contribution(const Tensor& earlier, Tensor later) {
  if (!earlier.defined()) return later;
  const FusionScope fusing;
  if (Tensor merged = merge_part_gradients(earlier, later); merged.defined()) return merged;
  // Sums are not nested while pending, because each level would keep its terms in memory.
  add_partially(earlier);
  add_partially(later);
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

void accumulate_into_leaf(const Tensor& leaf, Tensor gradient, const Tensor& scale) {
  const TensorImpl& impl = TensorImpl::of(leaf);
  Observer::notify([&](Observer& observer) { observer.on_leaf_gradient(leaf, gradient); });
  const Shape strides = dense_strides_like(impl.shape, impl.strides);
  const Tensor earlier = leaf_gradient(leaf);
  if (earlier.defined()) {
    const Tensor total = earlier.dtype() == DType::Float32 ? earlier : new_like(earlier, DType::Float32);
    map_into("accumulate", Arithmetic::Add, total, {earlier, rescaled(gradient, scale, gradient_scale(leaf))});
    set_leaf_gradient(leaf, total);
    return;
  }
  force(gradient);
  if (!is_sole_owner(gradient) || !same_layout(impl.shape, gradient.strides(), strides)) {
    const Tensor own = new_tensor(impl.shape, strides, gradient.dtype(), gradient.device());
    copy_into(own, gradient);
    gradient = own;
  }
  set_leaf_gradient(leaf, gradient);
  set_gradient_scale(leaf, scale);
}

/// Looks through the ops that only weigh and add a loss's terms. Behind any other, a sum with a gradient in it is an
/// input to the network, as an adversarial example is.
void warn_of_gradient_terms(const Node& loss) {
  std::vector<const Node*> terms{&loss};
  std::unordered_set<const Node*> seen;
  while (!terms.empty()) {
    const Node& node = *terms.back();
    terms.pop_back();
    if (node.adds_gradient_term) {
      return warn(
          "backward",
          "a term of this loss was computed from a gradient. There is no second derivative, so that term gives "
          "the parameters no gradient. Estimate a gradient penalty by finite differences, with a second forward "
          "pass at a nearby input");
    }
    const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
      return std::ranges::count(names, node.name) > 0;
    };
    const bool only_scales =
        is_one_of({"mul", "div"}) && std::ranges::count_if(node.inputs, &Edge::wants_gradient) == 1;
    if (!only_scales && !is_one_of({"add", "sub", "neg", "sum", "mean", "reshape", "to", "clone", "cat"})) continue;
    for (const Edge& edge : node.inputs) {
      if (edge.node && seen.insert(edge.node.get()).second) terms.push_back(edge.node.get());
    }
  }
}

/// What a gradient is summed for: a tensor's node, or the tensor itself if it is a leaf.
const void* destination_of(const Edge& edge) {
  return edge.node ? static_cast<const void*>(edge.node.get()) : edge.leaf.get();
}

class BackwardPass {
 public:
  /// Checks the whole tape before any gradient changes. With `wanted` tensors, no leaf's gradient changes.
  BackwardPass(const std::vector<Tensor>& results, const std::vector<Tensor>& wanted, const BackwardSettings& settings)
      : settings_(settings), fills_leaves_(wanted.empty()) {
    for (const Tensor& result : results) root_.inputs.push_back(edge_to(result));
    for (const Tensor& tensor : wanted) sums_[destination_of(edge_to(tensor))].is_wanted = true;
    find_nodes();
    find_needed();
    for (const std::shared_ptr<Node>& node : order_) {
      if (!sums_[node.get()].is_passed_on) continue;
      const ScopedValue layer(current_layer(), node->layer);
      if (!node->backward) {
        fail("backward",
             "the tape through {} was freed by an earlier backward, and cannot be walked a second time. Give the first "
             "one {{.retain_graph = true}}, or detach state that is carried between steps",
             node->name);
      }
      require_unchanged(*node);
    }
  }

  void run(std::vector<Tensor> seeds) {
    for (std::size_t index = 0; index < seeds.size(); ++index) send(root_, index, std::move(seeds[index]));
    for (const std::shared_ptr<Node>& node : order_) {
      const ScopedValue layer(current_layer(), node->layer);
      std::vector<Tensor> results = run_node(*node);
      for (std::size_t index = 0; index < results.size(); ++index) send(*node, index, std::move(results[index]));
    }
  }

  /// Of a wanted tensor; undefined if no result depends on it.
  Tensor gradient_of(const Tensor& tensor) { return sums_[destination_of(edge_to(tensor))].gradient; }

 private:
  struct Sum {
    bool is_wanted = false;     ///< The caller takes it.
    bool is_passed_on = false;  ///< It goes through its node, or into its leaf.
    int consumers_left = 0;
    Tensor gradient;

    bool is_needed() const { return is_wanted || is_passed_on; }
  };

  static Edge edge_to(const Tensor& tensor) {
    const std::shared_ptr<Node>& node = TensorImpl::of(tensor).node;
    return {node, node ? nullptr : TensorImpl::handle(tensor), tensor.shape()};
  }

  void find_nodes() {
    const auto visit_inputs = [&](const Node& node) {
      for (const Edge& edge : node.inputs) {
        if (!edge.wants_gradient() || ++sums_[destination_of(edge)].consumers_left > 1) continue;
        if (edge.node) order_.push_back(edge.node);
        if (edge.leaf) leaves_.push_back(edge.leaf);
      }
    };
    visit_inputs(root_);
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
    for (std::size_t next = 0; next < order_.size(); ++next) visit_inputs(*order_[next]);
    std::sort(order_.begin(), order_.end(), [](const auto& a, const auto& b) { return a->sequence > b->sequence; });
  }

  void find_needed() {
    std::vector<Claim::Item> changed;
    for (const std::shared_ptr<TensorImpl>& leaf : leaves_) {
      Sum& sum = sums_[leaf.get()];
      sum.is_passed_on = fills_leaves_ && (!settings_.accepts_leaf || settings_.accepts_leaf(TensorImpl::wrap(leaf)));
      if (sum.is_needed()) changed.push_back({leaf.get(), sum.is_passed_on ? Access::Write : Access::Read, kGradients});
    }
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      sums_[node->get()].is_passed_on =
          std::ranges::any_of((*node)->inputs, [&](const Edge& edge) { return needs(edge); });
      if (sums_[node->get()].is_needed()) changed.push_back({node->get(), Access::Write, kGradients});
    }
    claim_.emplace("backward", std::move(changed));
  }

  bool needs(const Edge& edge) { return edge.wants_gradient() && sums_[destination_of(edge)].is_needed(); }

  static void require_unchanged(const Node& node) {
    for (const auto& [tensor, time] : node.saved) {
      if (tensor.defined() && TensorImpl::of(tensor).storage->written_since(time, region_of(tensor))) {
        fail("backward", "{} saved a tensor ({}) that was modified in place afterwards", node.name, text_of(tensor));
      }
    }
  }

  std::vector<Tensor> run_node(Node& node) {
    Sum& sum = sums_[&node];
    if (!sum.is_needed()) return {};
    Backward context{std::exchange(sum.gradient, {}), {}, {}};
    if (context.grad.defined()) {
      if (!node.hooks.empty()) context.grad = run_hooks(node.hooks, context.grad.to(node.dtype));
      if (sum.is_wanted) sum.gradient = context.grad;
    }
    if (!sum.is_passed_on) return {};
    require_unchanged(node);
    for (const SavedTensor& saved : node.saved) context.saved.push_back(saved.tensor);
    const BackwardFunction backward = settings_.retains_graph ? node.backward : std::exchange(node.backward, nullptr);
    if (!settings_.retains_graph) {
      node.saved.clear();
      node.may_be_bypassed = false;
    }
    if (!node.has_several_results) {
      if (!context.grad.defined()) return std::vector<Tensor>(node.inputs.size());
      if (!node.takes_any_dtype) context.grad = context.grad.to(node.dtype);
      Observer::notify([&](Observer& observer) { observer.on_gradient(node.name, context.grad); });
    }
    for (const Edge& edge : node.inputs) context.needs_grad.push_back(needs(edge));
    const FusionScope fusing;
    std::vector<Tensor> results = backward(context);
    if (results.size() != node.inputs.size()) {
      fail(node.name, "backward returned {} gradients for {} inputs", results.size(), node.inputs.size());
    }
    return results;
  }

  void send(const Node& node, std::size_t index, Tensor gradient) {
    const Edge& edge = node.inputs[index];
    if (!needs(edge)) return;
    Sum& sum = sums_[destination_of(edge)];
    if (gradient.defined()) {
      if (gradient.shape() != edge.shape || !is_floating(gradient.dtype())) {
        fail(node.name, "backward returned {} for input {}, which has shape {}", text_of(gradient), index,
             text_of(edge.shape));
      }
      sum.gradient = add_contribution(sum.gradient, std::move(gradient));
    }
    if (!edge.leaf || --sum.consumers_left > 0 || !sum.gradient.defined()) return;
    if (!edge.leaf->hooks.empty()) sum.gradient = run_hooks(edge.leaf->hooks, sum.gradient.to(DType::Float32));
    if (sum.is_passed_on) accumulate_into_leaf(TensorImpl::wrap(edge.leaf), std::move(sum.gradient), settings_.scale);
  }

  const BackwardSettings& settings_;
  bool fills_leaves_;
  Node root_;  ///< Stands for the caller: its inputs are the results.
  std::vector<std::shared_ptr<Node>> order_;
  std::vector<std::shared_ptr<TensorImpl>> leaves_;
  std::unordered_map<const void*, Sum> sums_;
  std::optional<Claim> claim_;
};

/// The gradient that the walk from `result` starts with.
Tensor seed_of(std::string_view op, const Tensor& result, const Tensor& gradient) {
  require_defined(op, "result", result);
  if (!result.requires_grad()) {
    const bool is_from_gradient = (origins_of(result) & kFromGradient) != 0;
    fail(op,
         "{} does not require a gradient: nothing trainable led to it, or it was made under NoGrad or returned by a "
         "captured step{}",
         text_of(result), is_from_gradient ? ". It comes from a gradient, and there is no second derivative" : "");
  }
  if (!gradient.defined()) {
    if (result.numel() == 1) return ones_like(result);
    fail(op, "{} has more than one element, so it needs a gradient as an argument", text_of(result));
  }
  require_floating(op, "gradient", gradient);
  require_same_device(op, {result, gradient});
  if (gradient.shape() != result.shape())
    fail(op, "the gradient {} does not fit {}", text_of(gradient), text_of(result));
  return gradient.detach();
}

}  // namespace

void run_backward(const Tensor& result, const Tensor& gradient, const BackwardSettings& settings) {
  const NoGrad no_grad;
  const ScopedValue walking(in_backward(), true);
  const Tensor seed = seed_of("backward", result, gradient);
  if (const std::shared_ptr<Node>& node = TensorImpl::of(result).node) warn_of_gradient_terms(*node);
  BackwardPass({result}, {}, settings).run({seed});
}

}  // namespace detail

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  detail::run_backward(*this, gradient, {options.retain_graph});
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  using namespace detail;  // NOLINT(google-build-using-namespace)
  const std::vector<Tensor>& given = options.grad_outputs;
  if (outputs.empty() || inputs.empty() || (!given.empty() && given.size() != outputs.size())) {
    fail("grad",
         "there must be outputs and inputs, and grad_outputs for all outputs or none, but there are {}, {} and {}",
         outputs.size(), inputs.size(), given.size());
  }
  for (const Tensor& input : inputs) {
    require_defined("grad", "input", input);
    if (!input.requires_grad()) fail("grad", "the input {} does not require a gradient", text_of(input));
    if (const auto& node = TensorImpl::of(input).node; node && node->bypassed) {
      fail("grad", "this result of {} was fused into a later op. Write y = y.clone() before using it", node->name);
    } else if (node) {
      node->may_be_bypassed = false;
    }
  }
  const NoGrad no_grad;
  const ScopedValue walking(in_backward(), true);
  std::vector<Tensor> seeds;
  for (const Tensor& output : outputs)
    seeds.push_back(seed_of("grad", output, given.empty() ? Tensor() : given[seeds.size()]));
  const BackwardSettings settings{options.retain_graph};
  BackwardPass pass(outputs, inputs, settings);
  pass.run(seeds);

  std::vector<Tensor> gradients;
  for (const Tensor& input : inputs) {
    const Tensor found = pass.gradient_of(input);
    if (!found.defined() && !options.allow_unused) {
      fail("grad", "no output depends on input {} ({}). Set allow_unused if that is expected", gradients.size(),
           text_of(input));
    }
    gradients.push_back(found.defined() ? copy_as(found, DType::Float32) : found);
    if (found.defined()) TensorImpl::of(gradients.back()).storage->origins = kFromGradient;
  }
  return gradients;
}

}  // namespace halftone
