#include "core/ops/concatenation.h"

#include <algorithm>

#include "core/launch/recorder.h"
#include "core/ops/copy.h"

namespace halftone::detail {
namespace {

bool starts_with_series(const std::vector<Tensor>& parts, const JoinedSeries& series) {
  if (series.thread != &Context::current() || series.recording != Recorder::id_under_way() || series.parts.empty() ||
      parts.size() < series.parts.size())
    return false;
  return std::equal(series.parts.begin(), series.parts.end(), parts.begin(), [&](const auto& seen, const Tensor& part) {
    return seen.lock() == TensorImpl::handle(part) &&
           !TensorImpl::of(part).storage->written_since(series.time, region_of(part));
  });
}

/// A stand-in for the latest result of the series, if the gradients of `parts`, which it joined, may go through it.
Tensor latest_on_tape(const JoinedSeries& series, const std::vector<Tensor>& parts, const Shape& shape) {
  const std::shared_ptr<Node> node = series.node.lock();
  // Such a leaf may not have required one then.
  const auto is_trained_leaf = [](const Tensor& part) { return part.requires_grad() && !TensorImpl::of(part).node; };
  // A hook must not see gradients of results that, to the user, have nothing to do with its own.
  if (!node || !node->may_be_bypassed || std::any_of(parts.begin(), parts.end(), is_trained_leaf) || !grad_enabled()) {
    return {};
  }
  node->bypassed = true;
  Tensor latest = new_channels_last({shape[0], series.channels, shape[2], shape[3]}, node->dtype, parts[0].device());
  TensorImpl::of(latest).node = node;
  TensorImpl::of(latest).requires_grad = true;
  return latest;
}

}  // namespace

void PendingConcatenation::compute(const std::vector<Tensor>& outputs) {
  int64_t first = 0;
  for (const Tensor& part : parts) {
    const Tensor slice = outputs[0].slice(1, first, first + part.size(1));
    first += part.size(1);
    const std::shared_ptr<Pending> pending = has_aligned_rows(slice) ? pending_of(part) : nullptr;
    if (!pending || !pending->write_into(slice)) copy_into(slice, part);
  }
}

std::shared_ptr<PendingConcatenation> own_concatenation(const Tensor& x) {
  const auto pending = pending_as<PendingConcatenation>(x);
  return pending && pending->series->thread == &Context::current() ? pending : nullptr;
}

Tensor join_channels(const std::vector<Tensor>& parts) {
  const FusionScope fusing;
  Shape shape = parts.front().shape();
  shape[1] = 0;
  for (const Tensor& part : parts) shape[1] += part.size(1);
  const auto pending = std::make_shared<PendingConcatenation>();
  std::vector<Tensor> on_tape = parts;
  std::size_t taken = 0;

  // A series goes on as cat({latest, more}), or as cat({a, b, more}) after cat({a, b}).
  const auto before = own_concatenation(parts.front());
  if (before && before->series->channels == parts.front().size(1)) {
    pending->series = before->series;
    pending->parts = before->parts;
    taken = 1;
  }
  for (auto last = parts.rbegin(); last != parts.rend() && !pending->series; ++last) {
    const auto series = TensorImpl::of(*last).storage->attachments.find<JoinedSeries>();
    if (!series || !starts_with_series(parts, *series)) continue;
    pending->series = series;
    const auto more = parts.begin() + std::ssize(series->parts);
    if (const Tensor latest = latest_on_tape(*series, {parts.begin(), more}, shape); latest.defined()) {
      on_tape = {more, parts.end()};
      on_tape.insert(on_tape.begin(), latest);
    }
  }
  if (!pending->series) pending->series = std::make_shared<JoinedSeries>();
  for (std::size_t index = taken; index < parts.size(); ++index) pending->parts.push_back(parts[index].detach());

  const Tensor output = new_channels_last(shape, parts.front().dtype(), parts.front().device());
  defer(pending, {output}, pending->parts);
  Tensor result = attach_cat_backward(output, on_tape, 1);

  JoinedSeries& series = *pending->series;
  series.parts.clear();
  for (std::size_t index = 0; taken == 0 && index < parts.size(); ++index) {
    series.parts.push_back(TensorImpl::handle(parts[index]));
  }
  series.node = TensorImpl::of(result).node;
  series.channels = shape[1];
  series.time = Storage::now();
  series.recording = Recorder::id_under_way();
  ++series.results;
  TensorImpl::of(parts.back()).storage->attachments.set(pending->series);
  return result;
}

Tensor attach_cat_backward(const Tensor& output, const std::vector<Tensor>& parts, int64_t dim) {
  Shape bounds{0};
  for (const Tensor& part : parts) bounds.push_back(bounds.back() + part.size(dim));
  return with_backward("cat", output, parts, {}, [dim, bounds](const Backward& context) {
    std::vector<Tensor> grads;
    for (std::size_t i = 0; i + 1 < bounds.size(); ++i)
      grads.push_back(context.grad.slice(dim, bounds[i], bounds[i + 1]));
    return grads;
  });
}

}  // namespace halftone::detail
