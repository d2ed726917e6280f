#include "train/export/traces.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/device/card.h"
#include "core/launch/observer.h"
#include "core/launch/recorder.h"

namespace halftone::train::onnx {
namespace {

bool are_same_constant(const Tensor& a, const Tensor& b) {
  if (a.defined() != b.defined()) return false;
  if (!a.defined() || a.is_same(b)) return true;
  return a.shape() == b.shape() &&
         sum(logical_and(a != b, a == a)).item<std::int64_t>() == 0;  // NOLINT(misc-redundant-expression)
}

std::string place_of(const Trace::Op& op) {
  return op.layer.empty() ? op.name : fmt::format("{} in {}", op.name, op.layer);
}

/// Empty if they differ only in their numbers and sizes.
std::string difference(const Trace& a, const Trace& b) {
  const auto are_alike = [&](int value) {
    const Trace::Value& x = a.values[value];
    const Trace::Value& y = b.values[value];
    return x.dtype == y.dtype && x.shape.size() == y.shape.size() && are_same_constant(x.constant, y.constant);
  };
  const auto are_same = [&](const std::vector<int>& x, const std::vector<int>& y) {
    return x == y && std::ranges::all_of(x, [&](int value) { return value == Trace::kAbsent || are_alike(value); });
  };
  const auto have_same_form = [&](const Trace::Argument& x, const Trace::Argument& y) {
    return are_same(x.values, y.values) && x.integers.size() == y.integers.size() &&
           x.numbers.size() == y.numbers.size() && x.text == y.text;
  };
  for (std::size_t i = 0; i < std::min(a.ops.size(), b.ops.size()); ++i) {
    const Trace::Op& x = a.ops[i];
    const Trace::Op& y = b.ops[i];
    if (x.name != y.name || !are_same(x.results, y.results) ||
        !std::ranges::equal(x.arguments, y.arguments, have_same_form))
      return fmt::format("at another size, the ops or their constants differ from {} on", place_of(x));
  }
  return a.ops.size() == b.ops.size() && are_same(a.outputs, b.outputs) ? ""
                                                                        : "at another size, the model runs other ops";
}

}  // namespace

Tracing::Tracing(Forward forward, std::vector<Tensor> examples, bool wants_half)
    : forward_(std::move(forward)), examples_(std::move(examples)), wants_half_(wants_half) {
  for (const Tensor& example : examples_) example_.push_back(example.shape());
  traces_.emplace(example_, trace(example_));
}

Trace Tracing::trace(const Point& point) const {
  const NoGrad no_grad;
  // Planning for a card that is not there times no kernels.
  const bool is_on_gpu = examples_.front().device() == Device::CUDA;
  const detail::ScopedValue card(detail::assumed_card(), is_on_gpu ? &detail::kAbsentH100 : nullptr);
  const detail::ScopedValue<detail::Observer*> unobserved(detail::Observer::active(), nullptr);
  const detail::Recorder never_run;
  detail::Tracer tracer(wants_half_);
  std::vector<Tensor> inputs;
  for (const Tensor& example : examples_)
    inputs.push_back(tracer.new_input(point[inputs.size()], example.dtype(), example.device()));
  const std::vector<Tensor> outputs = forward_(inputs);
  if (outputs.empty() || !std::ranges::all_of(outputs, &Tensor::defined))
    detail::fail("export_onnx", "the model must give at least one output, and none that is undefined");
  return tracer.finish(outputs);
}

Verdict Tracing::compare(const Point& base, const Point& other) {
  for (const Point& point : {base, other}) {
    try {
      if (!traces_.contains(point)) traces_.emplace(point, trace(point));
    } catch (const std::exception& refusal) {
      traces_.emplace(point, refusal.what());
    }
    if (const auto* refusal = std::get_if<std::string>(&traces_.at(point))) return {Verdict::Refused, *refusal};
  }
  std::string found = difference(at(base), at(other));
  return {found.empty() ? Verdict::Same : Verdict::Differs, std::move(found)};
}

}  // namespace halftone::train::onnx
