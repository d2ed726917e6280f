// The record of differentiable ops. Each result points to its op's node, and each node to the nodes of its inputs.
#pragma once

#include <halftone/core/autograd.h>

#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

/// Where an input's gradient goes: to a node, to a leaf, or nowhere.
struct Edge {
  std::shared_ptr<Node> node;
  std::shared_ptr<TensorImpl> leaf;
  Shape shape;

  bool wants_gradient() const { return node || leaf; }
};

struct SavedTensor {
  Tensor tensor;  ///< Detached, so that a node can save its own output without owning itself.
  std::uint64_t time = 0;
};

struct Node {
  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  std::string name;
  std::string layer;
  /// Rises with time, so a node's consumers all have larger numbers.
  std::uint64_t sequence = 0;
  DType dtype = DType::Float32;  ///< Of the output.
  std::vector<Edge> inputs;
  std::vector<SavedTensor> saved;
  BackwardFunction backward;  ///< Null once it has run.
  std::vector<GradientHook> hooks;
  /// A fused op took over this node's work, so some of the output's gradient does not pass through here.
  Atomic<bool> bypassed = false;
  /// Neither a hook nor grad() has asked for its gradient, and it has not run. Other threads may look at this while one
  /// walks the tape.
  Atomic<bool> may_be_bypassed = true;
  /// Its result shows the elements of its one input under another shape, as a reshape's or a permute's does.
  bool only_rearranges = false;
  /// The backward function takes a gradient of any floating type, not only the output's.
  bool takes_any_dtype = false;
  /// Its op has several results. Each has a node of its own, which only stores its gradient for this one to collect.
  bool has_several_results = false;
  /// It adds a term that was computed from a gradient, and has no tape. In a loss, that term trains nothing.
  bool adds_gradient_term = false;
};

/// Whether an op on these inputs is recorded. Undefined ones are passed over.
bool needs_tape(const std::vector<Tensor>& inputs);

/// Is given each result's gradient, which is undefined if the result was not used, and a context without a `grad`.
using SharedBackward = std::function<std::vector<Tensor>(const std::vector<Tensor>&, const Backward&)>;

/// with_backward() for an op with several floating results. `backward` runs once, when all their gradients are known.
std::vector<Tensor> with_shared_backward(std::string_view name, const std::vector<Tensor>& results,
                                         const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
                                         SharedBackward backward);

/// with_backward() for a result that is `input` rearranged: see Node::only_rearranges.
Tensor with_rearranging_backward(std::string_view name, const Tensor& output, const Tensor& input,
                                 BackwardFunction backward);

/// Whether a gradient may go around `x`: only if it is the result of `node`, or that result rearranged, and no hook
/// waits on the way.
bool may_bypass(const Tensor& x, const std::weak_ptr<Node>& node);
/// Records that a gradient does, in each node on that way.
void mark_bypassed(const Tensor& x);

Tensor leaf_gradient(const Tensor& leaf);
/// The gradient keeps its scale, unless it is undefined.
void set_leaf_gradient(const Tensor& leaf, const Tensor& gradient);
/// The loss scale that the leaf's gradient carries; undefined for none.
Tensor gradient_scale(const Tensor& leaf);
void set_gradient_scale(const Tensor& leaf, const Tensor& scale);
/// Converts a gradient that carries the loss scale `from` to one that carries `to`. Either may be undefined.
Tensor rescaled(const Tensor& gradient, const Tensor& from, const Tensor& to);
/// The same for a leaf's gradient, if it has one.
void rescale_leaf_gradient(const Tensor& leaf, const Tensor& scale);

/// Throws if the write `op` would go behind the tape's back.
void require_writable(std::string_view op, const Tensor& target, const Tensor& source = {});

}  // namespace halftone::detail
