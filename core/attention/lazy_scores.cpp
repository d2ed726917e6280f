#include "core/attention/lazy_scores.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <optional>

#include "core/attention/attention.h"
#include "core/attention/flash.h"
#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/launch/launch_record.h"
#include "core/launch/observer.h"
#include "core/launch/pending.h"
#include "core/module/master.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"

namespace halftone::detail {
namespace {

/// What has been done to the first product so far.
struct Scores {
  Attention attention;  ///< Without a value. Its tensors are on the tape as far as the scores' gradient reaches them.
  bool is_normalised = false;
  int ops = 0;
  std::vector<std::weak_ptr<Node>> nodes;  ///< Of the product and all after it, in order.

  std::vector<Tensor*> tensors() {
    std::vector<Tensor*> all{&attention.query, &attention.key};
    for (ScoreMask& mask : attention.masks) all.push_back(&mask.values);
    return all;
  }
};

struct PendingScores : Pending {
  void compute(const std::vector<Tensor>& outputs) override {
    fill(outputs.front());
    if (!observed_op.empty())
      Observer::notify([&](Observer& observer) { observer.on_output(observed_op, outputs.front()); });
  }
  bool is_wider_when_fused() const override { return true; }

  std::string observed_op;  ///< An observer hears of its output only if that is computed. Empty outside autograd.
  Scores scores;
  Shape shape;
  std::function<void(const Tensor&)> fill;
};

void defer_as(std::string_view op, Scores scores, const Tensor& result, std::vector<Tensor> reads,
              std::function<void(const Tensor&)> fill) {
  if (const std::shared_ptr<Node>& node = TensorImpl::of(result).node) scores.nodes.push_back(node);
  for (const Tensor* tensor : scores.tensors()) reads.push_back(*tensor);
  const auto pending = std::make_shared<PendingScores>();
  pending->observed_op = grad_enabled() ? op : "";
  pending->scores = std::move(scores);
  pending->shape = result.shape();
  pending->fill = std::move(fill);
  defer(pending, {result}, reads);
}

/// What `x` is, if it is all of some pending scores, with the same rows. Needs a FusionScope.
std::optional<Scores> scores_of(const Tensor& x) {
  if (!x.defined() || x.dim() < 2 || LaunchCollector::active() != nullptr) return std::nullopt;
  const auto pending = std::dynamic_pointer_cast<PendingScores>(TensorImpl::of(x).storage->pending());
  if (!pending || !x.is_contiguous() || x.numel() != element_count(pending->shape) ||
      !std::equal(x.shape().end() - 2, x.shape().end(), pending->shape.end() - 2) ||
      pending_of(view_of(x, pending->shape, contiguous_strides(pending->shape))) != pending) {
    return std::nullopt;
  }
  Scores scores = pending->scores;
  if (!needs_tape({x})) {
    for (Tensor* tensor : scores.tensors()) *tensor = tensor->detach();
    scores.nodes.clear();
    return scores;
  }
  // Only views may lie between the last op and `x`.
  const std::shared_ptr<Node> last = scores.nodes.empty() ? nullptr : scores.nodes.back().lock();
  for (std::shared_ptr<Node> node = TensorImpl::of(x).node; !last || node != last; node = node->inputs.front().node) {
    if (!node || (node->name != "reshape" && node->name != "permute")) return std::nullopt;
    scores.nodes.push_back(node);
  }
  return scores;
}

/// Takes an op's launches in place of the device, and notes what they would have touched.
struct DryRun : LaunchCollector {
  void add(LaunchRecord record, const std::vector<Declared>& declared) override {
    name = std::move(record.name);
    for (const Declared& each : declared) (each.access == Access::Read ? reads : writes).push_back(each.tensor);
  }

  std::string name;
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
};

/// The result of `op` on `x`, on the tape but pending as `scores`, or undefined if it cannot be so. A dry run makes the
/// tensor and its node. If the values are ever needed, `op` runs again.
Tensor continue_scores(Scores scores, const Tensor& x, const std::function<Tensor()>& op) {
  // Computing a pending value recurses through those before it.
  constexpr int kMostOps = 12;
  if (++scores.ops > kMostOps) return {};
  DryRun dry;
  Tensor result = [&] {
    const ScopedValue<LaunchCollector*> collecting(LaunchCollector::active(), &dry);
    const ScopedValue<Observer*> unobserved(Observer::active(), nullptr);
    return op();
  }();
  // The node could have saved any other tensor that the op writes.
  if (dry.writes.size() != 1 || TensorImpl::of(dry.writes.front()).storage != TensorImpl::of(result).storage ||
      result.shape() != x.shape() || !result.is_contiguous()) {
    return {};
  }
  defer_as(dry.name, std::move(scores), result, dry.reads, [x, op](const Tensor& output) {
    force(x);
    copy_into(output, op());
  });
  return result;
}

bool add_mask(Scores& scores, ScoreMask mask) {
  std::vector<ScoreMask>& masks = scores.attention.masks;
  const bool follows_fill =
      std::ranges::any_of(masks, [](const ScoreMask& each) { return each.kind != ScoreMask::Kind::Adds; });
  if (!mask.values.defined() || masks.size() == kMostScoreMasks || (follows_fill && needs_tape({mask.values})))
    return false;
  if (!needs_tape({mask.values})) mask.values = mask.values.detach();
  masks.push_back(std::move(mask));
  return true;
}

bool rescale(Scores& scores, double factor) {
  if (!std::isnormal(static_cast<float>(factor))) return false;
  scores.attention.scale *= factor;
  for (ScoreMask& mask : scores.attention.masks) mask.number *= static_cast<float>(factor);
  return true;
}

}  // namespace

bool may_be_scores(const Tensor& a, const Tensor& b) {
  // With a wider head the scores are hardly larger than the operands, and storing them is faster.
  return settings().fusion && Tracer::under_way() == nullptr && LaunchCollector::active() == nullptr &&
         greater(a.dim(), b.dim()) > 2 && a.size(-1) <= kWidestFlashHead && a.numel() > 0 && b.numel() > 0;
}

void defer_scores(const Tensor& product, const Tensor& a, const Tensor& b, const Tensor& left, const Tensor& right,
                  std::function<void(const Tensor&)> compute) {
  const auto operand = [&](const Tensor& taped, const Tensor& values) {
    Shape shape = product.shape();
    std::copy(values.shape().end() - 2, values.shape().end(), shape.end() - 2);
    Tensor result = needs_tape({taped}) ? taped : values;
    if (result.dtype() != values.dtype()) {
      result =
          with_backward("to", values, {taped}, {}, [](const Backward& context) { return std::vector{context.grad}; });
    }
    return result.shape() == shape ? result : result.expand(shape);
  };
  Scores scores;
  scores.attention.query = operand(a, left);
  scores.attention.key = operand(b, right).transpose(-1, -2);
  scores.attention.empty_row = NAN;
  defer_as("matmul", std::move(scores), product, {}, std::move(compute));
}

Tensor lazy_arithmetic(char operation, const Operand& a, const Operand& b) {
  const FusionScope fusing;
  const bool commutes = operation == '+' || operation == '*';
  for (int side = 0; side < (commutes ? 2 : 1); ++side) {
    const Tensor& x = contents_of(side == 0 ? a : b).tensor;
    const OperandContents& other = contents_of(side == 0 ? b : a);
    std::optional<Scores> scores = scores_of(x);
    if (!scores || scores->is_normalised || reads_masters({a, b})) continue;
    const bool fits =
        operation == '*' || operation == '/'
            ? other.is_number && rescale(*scores, operation == '*' ? other.number : 1 / other.number)
            : add_mask(*scores, {other.tensor, x.shape(), ScoreMask::Kind::Adds, operation == '+' ? 1.0F : -1.0F});
    if (!fits) continue;
    // Or the op might look into this operand, and compute it within the dry run.
    force(other.tensor);
    return continue_scores(*scores, x, [=] {
      return operation == '+' ? a + b : operation == '-' ? a - b : operation == '*' ? a * b : a / b;
    });
  }
  return {};
}

Tensor lazy_where(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  const FusionScope fusing;
  const bool fills_where_true = contents_of(if_true).is_number;
  const Tensor& x = contents_of(fills_where_true ? if_false : if_true).tensor;
  const Operand& filler = fills_where_true ? if_true : if_false;
  std::optional<Scores> scores = scores_of(x);
  if (!scores || scores->is_normalised || !contents_of(filler).is_number) return {};
  const float fill = rounded_to(x.dtype(), static_cast<float>(contents_of(saturate(filler, x.dtype())).number));
  const auto kind = fills_where_true ? ScoreMask::Kind::FillsWhereTrue : ScoreMask::Kind::FillsWhereFalse;
  if (!add_mask(*scores, {condition, x.shape(), kind, fill})) return {};
  return continue_scores(*scores, x, [=] { return where(condition, if_true, if_false); });
}

Tensor lazy_conversion(const Tensor& x, DType dtype) {
  const FusionScope fusing;
  const std::optional<Scores> scores = scores_of(x);
  // A third type would round more than the products do.
  if (!scores || (dtype != DType::Float32 && dtype != scores->attention.query.dtype())) return {};
  return continue_scores(*scores, x, [=] { return x.to(dtype); });
}

Tensor lazy_softmax(const Tensor& x, int64_t dim) {
  const FusionScope fusing;
  std::optional<Scores> scores = scores_of(x);
  if (!scores || scores->is_normalised || (dim != -1 && dim != x.dim() - 1)) return {};
  scores->is_normalised = true;
  return continue_scores(*scores, x, [=] { return softmax(x, dim); });
}

Tensor lazy_dropout(const Tensor& x, double p, const Tensor& random, const std::function<Tensor()>& drop) {
  const FusionScope fusing;
  std::optional<Scores> scores = scores_of(x);
  if (!scores || !scores->is_normalised || scores->attention.random.defined()) return drop();
  scores->attention.dropout = p;
  scores->attention.random = random;
  const Tensor result = continue_scores(*scores, x, drop);
  return result.defined() ? result : drop();
}

Tensor fuse_attention(const Tensor& weights, const Tensor& value, DType dtype,
                      const std::function<Tensor(const Tensor&)>& attach_matmul) {
  const FusionScope fusing;
  std::optional<Scores> scores = scores_of(weights);
  if (!scores || !scores->is_normalised || dtype != scores->attention.query.dtype()) return {};
  Shape shape = weights.shape();
  std::copy(value.shape().end() - 2, value.shape().end(), shape.end() - 2);
  if (broadcast_shape("matmul", shape, value.shape()) != shape) return {};
  scores->attention.value = value.shape() == shape ? value.to(dtype) : value.to(dtype).expand(shape);
  Tensor fused = attend(scores->attention);
  if (scores->nodes.empty()) return fused;

  const auto choose = [nodes = scores->nodes](const Backward& context) {
    const bool goes_around = std::ranges::all_of(nodes, [](const std::weak_ptr<Node>& each) {
      const std::shared_ptr<Node> node = each.lock();
      return node && node->may_be_bypassed;
    });
    return goes_around ? std::vector{context.grad, Tensor()} : std::vector{Tensor(), context.grad};
  };
  return with_backward("attention", fused, {fused, attach_matmul(fused.detach())}, {}, choose);
}

}  // namespace halftone::detail
