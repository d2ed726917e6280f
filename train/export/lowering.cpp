#include "train/export/lowering.h"

#include <cmath>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

/// Stands among a value's readers for the graph's outputs.
constexpr std::size_t kOutput = SIZE_MAX;

std::string where_is(const Trace::Op& op) {
  return fmt::format("{}, {},", op.name, op.layer.empty() ? "outside the model's layers" : "in the layer " + op.layer);
}

std::string name_of_free_size(std::size_t rank, std::size_t dim) {
  if (dim == 0) return "batch";
  return rank == 4 && dim >= 2 ? dim == 2 ? "height" : "width" : fmt::format("size_{}", dim);
}

/// ONNX has no assertion. This is a Reshape that fails, and whose name a runtime then reports.
Value checked(const Value& input, const Axis& axis) {
  Graph& graph = *input.graph;
  graph.set_scope("this file takes only " + text_of(axis));
  const Value size = size_of(input, axis.dim);
  const Value excess = node("Max", {size - static_cast<double>(axis.most), graph.list({axis.least}) - size,
                                    node("Mod", {size, graph.list({axis.step})})});
  return expand(input, reshape(graph.list({1}), excess + 1));
}

}  // namespace

const Form* Forms::find(const std::string& name) const {
  const auto found = forms_.find(name);
  return found != forms_.end() ? &found->second : nullptr;
}

Call::Call(Lowering& lowering, std::size_t index) : lowering_(lowering), index_(index) {}

const Trace::Op& Call::op(std::size_t trace) const { return lowering_.traces_[trace].ops[index_]; }
Graph& Call::graph() const { return lowering_.graph_; }
DType Call::dtype() const { return lowering_.dtype_of(op().results.front()); }

void Call::refuse(const std::string& reason) const {
  throw Error(fmt::format("export_onnx: {} has no ONNX form{}", where_is(op()), reason));
}

void Call::refuse_size() const {
  throw SizeError(fmt::format("{} takes a number that changes with the sizes, by no formula that the export knows",
                              where_is(op())));
}

Value Call::tensor(std::size_t argument, std::size_t item) const {
  return lowering_.value(op().arguments[argument].values[item]);
}

Values Call::tensors(std::size_t argument) const {
  Values all;
  for (const int index : op().arguments[argument].values) all.push_back(lowering_.value(index));
  return all;
}

Value Call::as(std::size_t argument, DType dtype) const {
  if (is_tensor(argument)) return cast(tensor(argument), dtype);
  const Trace::Argument& given = op().arguments[argument];
  for (std::size_t trace = 1; trace < lowering_.traces_.size(); ++trace) {
    const Trace::Argument& other = op(trace).arguments[argument];
    const bool is_same_number = given.numbers.empty() || std::isnan(given.numbers[0]) || other.numbers == given.numbers;
    if (other.integers != given.integers || !is_same_number) return cast(varying_number(argument), dtype);
  }
  return graph().scalar(given.numbers.empty() ? Operand(given.integers[0]) : Operand(given.numbers[0]), dtype);
}

Value Call::varying_number(std::size_t argument) const {
  if (op().arguments[argument].numbers.empty()) return node("Squeeze", {sizes(argument)});
  // Models divide by a count or by its root, or multiply by their reciprocals. Some also halve it.
  for (const double power : {1.0, -1.0, 2.0, -2.0}) {
    Series halves;
    for (std::size_t trace = 0; trace < lowering_.traces_.size(); ++trace) {
      const double number = op(trace).arguments[argument].numbers[0];
      const double count = 2 * std::pow(number, power);
      const bool is_whole = std::abs(count) < 0x1p53 && std::abs(count - std::round(count)) <= 1e-6 * std::abs(count);
      if (is_whole && (power == 1 || number > 0)) halves.push_back(std::llround(count));
    }
    const Value count = halves.size() == lowering_.traces_.size() ? try_to_explain(halves) : Value();
    if (!count.defined()) continue;
    const Value base = cast(node("Squeeze", {count}), DType::Float32) / 2;
    return power == 1 ? base : node("Pow", {base, like(base, 1 / power)});
  }
  refuse_size();
}

bool Call::suits_half(std::size_t argument) const {
  const Trace::Argument& given = op().arguments[argument];
  for (std::size_t trace = 1; trace < lowering_.traces_.size(); ++trace) {
    const Trace::Argument& other = op(trace).arguments[argument];
    if (other.integers != given.integers || other.numbers != given.numbers) return false;
  }
  const double size = std::abs(given.numbers.empty() ? static_cast<double>(given.integers[0]) : given.numbers[0]);
  return size == 0 || std::isinf(size) || (size >= 0x1p-14 && size <= 65504);
}

int64_t Call::rank(std::size_t argument) const {
  return std::ssize(lowering_.traces_.front().values[op().arguments[argument].values.front()].shape);
}

Series Call::dimension(std::size_t argument, int64_t dim) const {
  return lowering_.dimension(op().arguments[argument].values.front(), dim < 0 ? dim + rank(argument) : dim);
}

Series Call::result_dimension(int64_t dim) const { return lowering_.dimension(op().results.front(), dim); }

bool Call::has_constants(std::size_t first, std::size_t end) const {
  return std::ranges::all_of(
      std::span(op().arguments).subspan(first, end - first), [&](const Trace::Argument& argument) {
        const int value = argument.values.front();
        return value == Trace::kAbsent || lowering_.traces_.front().values[value].constant.defined();
      });
}

bool Call::have_same_shape(std::size_t a, std::size_t b) const {
  return is_tensor(a) && is_tensor(b) && std::ranges::all_of(lowering_.traces_, [&](const Trace& trace) {
           return trace.values[op().arguments[a].values[0]].shape == trace.values[op().arguments[b].values[0]].shape;
         });
}

int64_t Call::fixed(const Series& series) const {
  if (!is_constant(series)) refuse_size();
  return series.front();
}

Shape Call::integers(std::size_t argument) const {
  Shape all;
  for (const Series& each : series(argument)) all.push_back(fixed(each));
  return all;
}

std::vector<double> Call::numbers(std::size_t argument) const {
  const std::vector<double>& given = op().arguments[argument].numbers;
  for (std::size_t trace = 1; trace < lowering_.traces_.size(); ++trace) {
    if (op(trace).arguments[argument].numbers != given) refuse_size();
  }
  return given;
}

int64_t Call::axis(std::size_t argument) const {
  const int64_t dim = integer(argument);
  return dim < 0 ? dim + std::max<int64_t>(rank(0), 1) : dim;
}

std::vector<Series> Call::series(std::size_t argument) const {
  std::vector<Series> all(op().arguments[argument].integers.size());
  for (std::size_t trace = 0; trace < lowering_.traces_.size(); ++trace) {
    for (std::size_t i = 0; i < all.size(); ++i) all[i].push_back(op(trace).arguments[argument].integers[i]);
  }
  return all;
}

Value Call::try_to_explain(const Series& series) const { return lowering_.sizes_.explain(series); }

Value Call::explained(const Series& series) const {
  Value value = try_to_explain(series);
  if (!value.defined()) refuse_size();
  return value;
}

Value Call::joined(const std::vector<Series>& all) const {
  Values parts;
  Shape run;
  for (const Series& each : all) {
    if (is_constant(each)) {
      run.push_back(each.front());
      continue;
    }
    if (!run.empty()) parts.push_back(graph().list(std::exchange(run, {})));
    parts.push_back(explained(each));
  }
  if (!run.empty() || parts.empty()) parts.push_back(graph().list(run));
  return concat(parts);
}

std::optional<Call> Call::only_reader(std::string_view name) const {
  const int result = op().results.front();
  const std::vector<std::size_t>& readers = lowering_.readers_[result];
  if (readers.size() != 1 || readers[0] == kOutput) return {};
  const Call reader(lowering_, readers[0]);
  if (reader.op().name != name || reader.op().arguments[0].values[0] != result) return {};
  return reader;
}

void Call::absorb(const Call& reader) const { lowering_.is_absorbed_[reader.index_] = true; }

Lowering::Lowering(Graph& graph, std::vector<Trace> traces, DType half, const std::vector<NamedTensor>& names)
    : graph_(graph),
      traces_(std::move(traces)),
      half_(half),
      sizes_(graph),
      values_(traces_.front().values.size()),
      readers_(values_.size()),
      is_absorbed_(traces_.front().ops.size()) {
  for (const auto& [name, tensor] : names) constant_names_[detail::TensorImpl::handle(tensor).get()] = name;
  for (const auto add : {add_arithmetic_forms, add_shaping_forms, add_layer_forms, add_image_forms, add_box_forms})
    add(forms_);
}

DType Lowering::dtype_of(int value) const {
  const DType dtype = traces_.front().values[value].dtype;
  return is_half(dtype) ? half_ : dtype;
}

Series Lowering::dimension(int value, int64_t dim) const {
  Series series;
  for (const Trace& trace : traces_) series.push_back(trace.values[value].shape[dim]);
  return series;
}

Value Lowering::value(int index) {
  if (index == Trace::kAbsent) return {};
  if (const Tensor& constant = traces_.front().values[index].constant; constant.defined() && !values_[index].defined())
    values_[index] =
        cast(graph_.constant(constant, constant_names_[detail::TensorImpl::handle(constant).get()]), dtype_of(index));
  return values_[index];
}

void Lowering::define(int index, const Value& value) {
  values_[index] = cast(value, dtype_of(index));
  for (int64_t dim = 0; dim < std::ssize(traces_.front().values[index].shape); ++dim)
    sizes_.note_dimension(dimension(index, dim), values_[index], dim);
}

std::vector<bool> Lowering::find_live_ops() {
  const Trace& trace = traces_.front();
  std::vector<bool> is_live(trace.ops.size());
  for (const int output : trace.outputs) readers_[output].push_back(kOutput);
  for (std::size_t index = trace.ops.size(); index-- > 0;) {
    const Trace::Op& op = trace.ops[index];
    is_live[index] = std::ranges::any_of(op.results, [&](int result) { return !readers_[result].empty(); });
    if (!is_live[index]) continue;
    for (const Trace::Argument& argument : op.arguments) {
      for (const int read : argument.values) {
        if (read != Trace::kAbsent) readers_[read].push_back(index);
      }
    }
  }
  return is_live;
}

void Lowering::lower(std::size_t index) {
  const Trace::Op& op = traces_.front().ops[index];
  const Call call(*this, index);
  const Form* form = op.is_opaque ? nullptr : forms_.find(op.name);
  if (form == nullptr)
    call.refuse(
        ". If it acts as in training, call eval() on its module. An op of your own can be given a form with "
        "with_onnx() or is_exporting()");
  graph_.set_scope(op.layer);
  const Values results = is_absorbed_[index] ? Values{call.tensor(0)} : (*form)(call);
  for (std::size_t i = 0; i < results.size(); ++i) define(op.results[i], results[i]);
}

void Lowering::run(const std::vector<std::string>& input_names, const std::vector<std::string>& output_names,
                   const std::vector<Axis>& axes) {
  const Trace& trace = traces_.front();
  std::map<Series, std::string> free_names;
  const auto declared_shape = [&](int value, const std::string& owner, bool is_input) {
    const std::size_t rank = trace.values[value].shape.size();
    std::vector<Dimension> shape;
    for (std::size_t dim = 0; dim < rank; ++dim) {
      const Series series = dimension(value, static_cast<int64_t>(dim));
      std::string name = name_of_free_size(rank, dim);
      const auto has_name = [&name](const auto& named) { return named.second == name; };
      if (!is_input || std::ranges::any_of(free_names, has_name)) name = fmt::format("{}_{}", owner, name);
      shape.push_back(is_constant(series) ? Dimension(series[0]) : free_names.emplace(series, name).first->second);
    }
    return shape;
  };
  const auto outer_type = [&](int value) { return is_floating(dtype_of(value)) ? DType::Float32 : dtype_of(value); };

  for (std::size_t i = 0; i < trace.inputs.size(); ++i) {
    const int input = trace.inputs[i];
    Value given = graph_.add_input(input_names[i], outer_type(input), declared_shape(input, input_names[i], true));
    for (const Axis& axis : axes) {
      if (axis.step > 0 && !axis.limit.empty() && std::ranges::count(axis.inputs, i) > 0) given = checked(given, axis);
    }
    define(input, given);
  }
  const std::vector<bool> is_live = find_live_ops();
  for (std::size_t index = 0; index < trace.ops.size(); ++index) {
    if (is_live[index]) lower(index);
  }
  graph_.set_scope("");
  for (std::size_t i = 0; i < trace.outputs.size(); ++i) {
    const int output = trace.outputs[i];
    graph_.add_output(output_names[i], cast(value(output), outer_type(output)),
                      declared_shape(output, output_names[i], false));
  }
}

}  // namespace halftone::train::onnx
