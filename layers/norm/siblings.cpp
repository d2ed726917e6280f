#include "layers/norm/siblings.h"

#include <algorithm>
#include <unordered_set>

#include "core/autograd/tape.h"
#include "core/launch/recorder.h"

namespace halftone::detail {
namespace {

/// Bounds the time to find and merge them, and how long their inputs must all be kept.
constexpr std::size_t kMostSiblings = 8;

/// The latest norms of this thread.
struct Siblings {
  std::uint64_t recording = 0;
  std::uint64_t number = 0;
  /// Whichever fused op a norm ends up in, that op's node has the norm's weight as an input.
  std::vector<const TensorImpl*> weights;
  /// Nodes up to this one were made before the first of these norms.
  std::uint64_t earlier_sequence = 0;

  bool are_ancestors_of(const Node& start) const {
    std::vector<const Node*> unvisited{&start};
    std::unordered_set<const Node*> seen;
    while (!unvisited.empty()) {
      const Node* node = unvisited.back();
      unvisited.pop_back();
      if (node->sequence <= earlier_sequence || !seen.insert(node).second) continue;
      for (const Edge& edge : node->inputs) {
        if (std::ranges::count(weights, edge.leaf.get()) > 0) return true;
        if (edge.node) unvisited.push_back(edge.node.get());
      }
    }
    return false;
  }
};

}  // namespace

std::uint64_t siblings_of_norm(const Tensor& input, const Tensor& weight) {
  const Node* node = TensorImpl::of(input).node.get();
  if (Recorder::active() == nullptr || node == nullptr || !needs_tape({weight})) return 0;
  auto& latest = per_thread<Siblings>();
  const std::uint64_t recording = Recorder::active()->id();
  if (latest.recording != recording || latest.weights.size() == kMostSiblings || latest.are_ancestors_of(*node)) {
    latest = {recording, latest.number + 1, {}, node->sequence};
  }
  latest.weights.push_back(&TensorImpl::of(weight));
  return latest.number;
}

}  // namespace halftone::detail
