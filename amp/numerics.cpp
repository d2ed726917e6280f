#include "amp/numerics.h"

#include <halftone/core/ops.h>

#include "amp/fp8/choice.h"
#include "amp/measure.h"
#include "core/launch/observer.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"

namespace halftone {
namespace detail {
namespace {

class NumericsObserver : public Observer {
 public:
  explicit NumericsObserver(const std::vector<NamedTensor>& parameters) {
    for (const auto& [name, parameter] : parameters) {
      row_of_parameter_.emplace(&TensorImpl::of(parameter), report.parameters.size());
      report.parameters.push_back({name, parameter.dtype(), !parameter.requires_grad(), {}, {}});
    }
  }

  void on_output(std::string_view op, const Tensor& output) override {
    NumericsReport::Op& row = row_of(op);
    row.dtype = output.dtype();
    merge(row.output, measure(output));
  }
  void on_gradient(std::string_view op, const Tensor& gradient) override {
    if (row_of_op_.contains({current_layer(), std::string(op)})) merge(row_of(op).gradient, measure(gradient));
  }
  void on_leaf_gradient(const Tensor& leaf, const Tensor& gradient) override {
    const auto [first, last] = row_of_parameter_.equal_range(&TensorImpl::of(leaf));
    for (auto row = first; row != last; ++row) merge(report.parameters[row->second].gradient, measure(gradient));
  }

  NumericsReport report;

 private:
  NumericsReport::Op& row_of(std::string_view op) {
    const auto [entry, is_new] = row_of_op_.try_emplace({current_layer(), std::string(op)}, report.ops.size());
    if (is_new) report.ops.push_back({current_layer(), std::string(op), DType::Float32, {}, {}});
    return report.ops[entry->second];
  }

  std::map<std::pair<std::string, std::string>, std::size_t> row_of_op_;
  std::multimap<const TensorImpl*, std::size_t> row_of_parameter_;  ///< A shared weight has several names.
};

std::string range_text(const ValueRange& range) {
  if (range.count == 0) return "";
  if (range.not_finite > 0) return fmt::format("{} not finite", range.not_finite);
  return fmt::format("{:.2g} to {:.2g}", range.lowest, range.highest);
}

std::string share_text(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? "" : fmt::format("{:.1f}%", 100 * static_cast<double>(part) / static_cast<double>(whole));
}

std::string concern_about(const NumericsReport::Parameter& parameter) {
  if (parameter.frozen) return "";
  if (parameter.gradient.count == 0) return "got no gradient: the loss does not depend on it";
  if (parameter.gradient.zeros == parameter.gradient.count) return "got only zeros as its gradient";
  return parameter.changed == false ? "never changed: is it in the optimizer, with a rate above 0?" : "";
}

std::string fp8_table(const std::vector<NumericsReport::Fp8Layer>& layers) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:<26} {:<20} {:>7} {:>7} {:>7} {:>7} {:>9} {:>9}\n", cells...);
  };
  std::string text = row("layer", "runs in", "output", "dgrad", "wgrad", "loss", "saturated", "underflow");
  for (const NumericsReport::Fp8Layer& layer : layers) {
    using Choice = NumericsReport::Fp8Layer::Choice;
    const bool is_fp8 = layer.choice == Choice::Fp8;
    const auto error = [&](double share) {
      return layer.choice == Choice::NotCalibrated ? "" : fmt::format("{:.1f}%", 100 * share);
    };
    const auto count = [&](double share) { return is_fp8 ? fmt::format("{:.3f}%", 100 * share) : ""; };
    text += row(layer.name, is_fp8 ? "fp8" : fmt::format("fp16: {}", name_of(layer.choice)), error(layer.output_error),
                error(layer.input_gradient_error), error(layer.weight_gradient_error), error(layer.loss_error),
                count(layer.saturated), count(layer.underflowing));
  }
  text += "\nThe errors are FP8's against FP16. The last two columns are shares of the values that are not zero.\n";
  for (const NumericsReport::Fp8Layer& layer : layers) {
    const Fp8Errors errors{static_cast<float>(layer.output_error), static_cast<float>(layer.input_gradient_error),
                           static_cast<float>(layer.weight_gradient_error)};
    if (layer.choice == NumericsReport::Fp8Layer::Choice::Fp8 && !errors.are_tolerable())
      text += fmt::format("{} has become too inaccurate for FP8: calibrate again, or keep it in FP16\n", layer.name);
  }
  return text;
}

}  // namespace

NumericsReport observe_numerics(const std::vector<NamedTensor>& parameters, const std::function<void()>& steps,
                                const std::function<std::int64_t()>& applied) {
  forbid_in_capture("Amp::inspect", "inspecting steps");
  std::vector<Tensor> before;
  before.reserve(parameters.size());
  for (const auto& [name, parameter] : parameters) before.push_back(full_precision_copy(parameter));
  const std::int64_t applied_before = applied();

  NumericsObserver observer(parameters);
  {
    const ScopedValue<Observer*> observing(Observer::active(), &observer);
    steps();
  }
  const bool was_updated = applied() > applied_before;
  for (std::size_t index = 0; index < parameters.size() && was_updated; ++index) {
    observer.report.parameters[index].changed =
        sum(full_precision_copy(parameters[index].tensor) != before[index]).item() > 0;
  }
  return observer.report;
}

}  // namespace detail

const char* name_of(NumericsReport::Fp8Layer::Choice choice) {
  using Choice = NumericsReport::Fp8Layer::Choice;
  switch (choice) {
    case Choice::Fp8: return "fp8";
    case Choice::Inaccurate: return "inaccurate";
    case Choice::Slower: return "slower";
    case Choice::NotCalibrated: break;
  }
  return "not_calibrated";
}

std::string to_string(const NumericsReport& report) {
  const auto row = [](const auto&... cells) {
    return fmt::format("{:<26} {:<16} {:<5} {:<20} {:<20} {:>7} {:>9} {:>9}\n", cells...);
  };
  std::string text = row("layer", "op", "type", "output", "gradient", "zero", "subnormal", "underflow");
  for (const NumericsReport::Op& op : report.ops) {
    const ValueRange& gradient = op.gradient;
    const std::int64_t nonzero = gradient.count - gradient.zeros;
    text += row(op.layer, op.name, name_of(op.dtype), detail::range_text(op.output), detail::range_text(gradient),
                detail::share_text(gradient.zeros, gradient.count), detail::share_text(gradient.subnormal, nonzero),
                detail::share_text(gradient.underflowing, nonzero));
  }
  text += fmt::format("\nThe shares are of the gradients, at a loss scale of {:g}, against FP16's range.\n",
                      report.loss_scale);
  if (!report.fp8_layers.empty()) text += "\n" + detail::fp8_table(report.fp8_layers);
  if (report.ops.empty()) return text;
  std::string concerns;
  for (const NumericsReport::Parameter& parameter : report.parameters) {
    const std::string concern = detail::concern_about(parameter);
    if (!concern.empty()) concerns += fmt::format("{} {}\n", parameter.name, concern);
  }
  if (!report.parameters.empty() && !report.parameters.front().changed.has_value())
    concerns += "No step was applied.\n";
  return text + (concerns.empty() ? "Every trainable parameter got a gradient and changed.\n" : concerns);
}

}  // namespace halftone
