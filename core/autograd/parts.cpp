#include "core/autograd/parts.h"

#include <map>

#include "core/launch/pending.h"
#include "core/ops/copy.h"

namespace halftone::detail {
namespace {

struct PendingParts : Pending {
  void compute(const std::vector<Tensor>& outputs) override {
    const Tensor& whole = outputs.front();
    if (covered() < whole.size(dim)) whole.fill_(0);
    for (const auto& [start, grad] : by_start) copy_into(whole.slice(dim, start, start + grad.size(dim)), grad);
  }

  int64_t covered() const {
    int64_t length = 0;
    for (const auto& [start, grad] : by_start) length += grad.size(dim);
    return length;
  }
  std::vector<Tensor> grads() const {
    std::vector<Tensor> all;
    all.reserve(by_start.size());
    for (const auto& [start, grad] : by_start) all.push_back(grad);
    return all;
  }

  int64_t dim = 0;
  std::map<int64_t, Tensor> by_start;
};

}  // namespace

Tensor joined_view(const std::vector<Tensor>& parts, int64_t dim) {
  const TensorImpl& first = TensorImpl::of(parts.front());
  if (parts.size() < 2 || parts.front().numel() == 0) return {};
  Shape shape = first.shape;
  Shape strides = first.strides;
  // A part of length 1 has no stride of its own along `dim`.
  strides[dim] = (TensorImpl::of(parts[1]).offset - first.offset) / first.shape[dim];
  shape[dim] = 0;
  for (const Tensor& part : parts) {
    const TensorImpl& impl = TensorImpl::of(part);
    if (impl.storage != first.storage || impl.dtype != first.dtype || part.numel() == 0 ||
        impl.offset != first.offset + shape[dim] * strides[dim] || !same_layout(impl.shape, impl.strides, strides)) {
      return {};
    }
    shape[dim] += impl.shape[dim];
  }
  return strides[dim] > 0 ? view_of(parts.front(), shape, strides) : Tensor();
}

void defer_part_gradient(const Tensor& whole, int64_t dim, int64_t start, const Tensor& grad) {
  const auto pending = std::make_shared<PendingParts>();
  pending->dim = dim;
  pending->by_start[start] = grad;
  defer(pending, {whole}, {grad});
}

Tensor merge_part_gradients(const Tensor& earlier, const Tensor& later) {
  // Each merge copies the list.
  constexpr std::size_t kMostParts = 16;
  const auto first = pending_as<PendingParts>(earlier);
  const auto second = pending_as<PendingParts>(later);
  if (!first || !second || first->dim != second->dim || earlier.dtype() != later.dtype() ||
      first->by_start.size() + second->by_start.size() > kMostParts) {
    return {};
  }
  const auto merged = std::make_shared<PendingParts>();
  merged->dim = first->dim;
  merged->by_start = first->by_start;
  for (const auto& part : second->by_start) {
    if (!merged->by_start.insert(part).second) return {};
  }
  int64_t end = 0;
  for (const auto& [start, grad] : merged->by_start) {
    if (start < end) return {};
    end = start + grad.size(merged->dim);
  }
  if (merged->covered() == later.size(merged->dim)) {
    if (Tensor view = joined_view(merged->grads(), merged->dim); view.defined()) return view;
  }
  Tensor whole = new_like(later, later.dtype());
  defer(merged, {whole}, merged->grads());
  return whole;
}

}  // namespace halftone::detail
