#include "train/export/traces.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <random>

#include "core/device/card.h"
#include "core/launch/observer.h"
#include "core/launch/recorder.h"
#include "train/export/sizes.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

/// So many that a wrong formula does not fit them all, even for a number that is only ever 0 or 1.
constexpr int kTraces = 32;

/// An op may skip a broadcast or a copy at a size of 1, so free sizes start above it.
int64_t first_size(const Axis& axis) { return std::max<int64_t>(axis.size, 2); }

/// Past two periods of a stride of 32, but no further than the model's limits on elements are likely to allow.
int64_t most_steps(const Axis& axis) {
  const int64_t wanted = axis.dim == 0 || axis.step > 4 ? 12 : 70;
  return axis.shrinks ? std::min(wanted, first_size(axis) / 2 / axis.step) : wanted;
}

bool are_same_constant(const Tensor& a, const Tensor& b) {
  if (a.defined() != b.defined()) return false;
  if (!a.defined() || a.is_same(b)) return true;
  return a.shape() == b.shape() &&
         sum(logical_and(a != b, a == a)).item<int64_t>() == 0;  // NOLINT(misc-redundant-expression)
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

Shape ranks_of_outputs(const Trace& trace) {
  Shape ranks;
  for (const int output : trace.outputs) ranks.push_back(std::ssize(trace.values[output].shape));
  return ranks;
}

}  // namespace

Tracing::Tracing(Forward forward, std::vector<Tensor> examples, bool wants_half)
    : forward_(std::move(forward)), examples_(std::move(examples)), wants_half_(wants_half), example_(at({}, {})) {}

Trace Tracing::at(const std::vector<Axis>& axes, const Shape& steps) const {
  std::vector<Shape> shapes;
  for (const Tensor& example : examples_) shapes.push_back(example.shape());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Axis& axis = axes[i];
    for (const std::size_t input : axis.inputs)
      shapes[input][axis.dim] = first_size(axis) + (axis.shrinks ? -1 : 1) * axis.step * steps[i];
  }
  const NoGrad no_grad;
  // Planning for a card that is not there times no kernels.
  const bool is_on_gpu = examples_.front().device() == Device::CUDA;
  const detail::ScopedValue card(detail::assumed_card(), is_on_gpu ? &detail::kAbsentH100 : nullptr);
  const detail::ScopedValue<detail::Observer*> unobserved(detail::Observer::active(), nullptr);
  const detail::Recorder never_run;
  detail::Tracer tracer(wants_half_);
  std::vector<Tensor> inputs;
  for (const Tensor& example : examples_)
    inputs.push_back(tracer.new_input(shapes[inputs.size()], example.dtype(), example.device()));
  const std::vector<Tensor> outputs = forward_(inputs);
  if (outputs.empty() || !std::ranges::all_of(outputs, &Tensor::defined))
    detail::fail("export_onnx", "the model must give at least one output, and none that is undefined");
  return tracer.finish(outputs);
}

std::string Tracing::objection_to(const Axis& axis) const try {
  const int64_t most = most_steps(axis);
  if (most < 3) return "it is too small to vary";
  std::optional<Trace> lifted;
  const Trace& first = first_size(axis) == axis.size ? example_ : lifted.emplace(at({axis}, {0}));
  if (ranks_of_outputs(first) != ranks_of_outputs(example_)) return "at another size, an output has other dimensions";
  for (const int64_t steps : {int64_t{1}, most, most / 2}) {
    if (std::string found = difference(first, at({axis}, {steps})); !found.empty()) return found;
  }
  return "";
} catch (const std::exception& refusal) {
  return refusal.what();
}

std::vector<Axis> Tracing::free_axes(std::string& refusal) const {
  std::map<std::pair<int64_t, int64_t>, Axis> all;
  for (std::size_t input = 0; input < examples_.size(); ++input) {
    for (int64_t dim = 0; dim < examples_[input].dim(); ++dim) {
      const int64_t size = examples_[input].size(dim);
      all.try_emplace({dim, size}, Axis{dim, size}).first->second.inputs.push_back(input);
    }
  }
  std::vector<Axis> free;
  for (auto& [key, axis] : all) {
    const auto is_free = [&, &own = axis] {
      for (const bool shrinks : {false, true}) {
        // A U-Net takes multiples of a power of two, and a transformer those of its patch.
        for (const int64_t step : {1, 2, 4, 8, 14, 16, 32, 64}) {
          if (step > 1 && (own.dim == 0 || own.size % step != 0)) continue;
          own.step = step;
          own.shrinks = shrinks;
          const std::string objection = objection_to(own);
          if (objection.empty()) return true;
          if (own.dim == 0 && own.inputs.front() == 0 && refusal.empty()) refusal = objection;
        }
      }
      return false;
    };
    if (is_free()) free.push_back(axis);
  }
  return free;
}

std::vector<Trace> Tracing::over(const std::vector<Axis>& axes) const {
  if (axes.empty()) return {example_};
  std::vector<Trace> traces;
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the same model must give the same file
  while (std::ssize(traces) < kTraces) {
    Shape steps;
    for (const Axis& axis : axes) {
      // Formulas that round in different ways part at a multiple of a stride, and just beside one.
      const int64_t around_multiple = 64 - first_size(axis) % 64 + std::ssize(traces) - 2;
      const bool is_chosen = std::ssize(traces) < 4 && axis.step == 1 && !axis.shrinks && axis.dim > 0;
      const auto drawn = static_cast<int64_t>(random() >> 8) % (most_steps(axis) + 1);
      steps.push_back(traces.empty() ? 0 : is_chosen ? around_multiple : drawn);
    }
    try {
      traces.push_back(at(axes, steps));
    } catch (const std::exception& refusal) {
      throw SizeError(refusal.what());
    }
    if (const std::string found = difference(traces.front(), traces.back()); !found.empty()) throw SizeError(found);
  }
  return traces;
}

}  // namespace halftone::train::onnx
