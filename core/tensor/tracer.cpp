#include "core/tensor/tracer.h"

#include <halftone/core/onnx.h>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {
namespace detail {
namespace {

const std::shared_ptr<Storage>& storage_of(const Tensor& tensor) { return TensorImpl::handle(tensor)->storage; }

/// An op may return its input at some sizes, and the trace must be the same at all.
Tensor new_handle(const Tensor& tensor) { return view_of(tensor, tensor.shape(), tensor.strides()); }

}  // namespace

TracedArgument::TracedArgument(const Operand& operand) {
  const OperandContents& given = contents_of(operand);
  if (!given.is_number) {
    tensors = {given.tensor};
  } else if (given.is_integer) {
    plain.integers = {given.integer};
  } else {
    plain.numbers = {given.number};
  }
}

Tracer::Tracer(bool wants_half) : wants_half_(wants_half) { active() = under_way() = this; }
Tracer::~Tracer() { active() = under_way() = nullptr; }

Tracer*& Tracer::active() {
  thread_local Tracer* tracer = nullptr;
  return tracer;
}

Tracer*& Tracer::under_way() {
  thread_local Tracer* tracer = nullptr;
  return tracer;
}

Tensor Tracer::new_input(const Shape& shape, DType dtype, Device device) {
  Tensor input = new_contiguous(shape, dtype, device);
  trace_.inputs.push_back(add_entry(input, new_value(shape, dtype)).value);
  return input;
}

Trace Tracer::finish(const std::vector<Tensor>& outputs) {
  for (const Tensor& output : outputs) trace_.outputs.push_back(value_of(output));
  return std::move(trace_);
}

int Tracer::new_value(Shape shape, DType dtype) {
  trace_.values.push_back({std::move(shape), dtype});
  return static_cast<int>(trace_.values.size()) - 1;
}

int Tracer::add_op(Trace::Op op, int like, DType dtype) {
  op.results = {new_value(trace_.values[like].shape, dtype)};
  return trace_.ops.emplace_back(std::move(op)).results.front();
}

Tracer::Entry& Tracer::add_entry(const Tensor& tensor, int value) {
  const auto memory = std::make_shared<Memory>(Memory{value});
  memories_[storage_of(tensor)].push_back(memory);
  return entries_[TensorImpl::handle(tensor)] = {memory, value};
}

Tracer::Entry& Tracer::entry_of(const Tensor& tensor) {
  if (const auto known = entries_.find(TensorImpl::handle(tensor)); known != entries_.end()) return known->second;
  const int value = new_value(tensor.shape(), tensor.dtype());
  const auto writer = opaque_writers_.find(storage_of(tensor));
  const std::vector<std::shared_ptr<Memory>>& shared = memories_[storage_of(tensor)];
  const bool is_constant = writer == opaque_writers_.end() && (shared.empty() || shared.front()->is_constant);
  if (is_constant) {
    trace_.values[value].constant = tensor;
  } else {
    trace_.ops.push_back(
        {writer != opaque_writers_.end() ? writer->second : "a view", current_layer(), {}, {value}, true});
  }
  Entry& entry = add_entry(tensor, value);
  entry.memory->is_constant = is_constant;
  return entry;
}

int Tracer::through_views(int whole, const std::vector<std::size_t>& views) {
  for (const std::size_t index : views) {
    Trace::Op view = trace_.ops[index];
    view.arguments.front().values = {whole};
    const int like = view.results.front();
    whole = add_op(std::move(view), like, trace_.values[whole].dtype);
  }
  return whole;
}

int Tracer::value_of(const Tensor& tensor) {
  if (!tensor.defined()) return Trace::kAbsent;
  Entry& entry = entry_of(tensor);
  if (std::exchange(entry.writes_seen, entry.memory->writes) != entry.memory->writes)
    entry.value = through_views(entry.memory->whole, entry.views);
  return entry.value;
}

Trace::Argument Tracer::argument_of(const TracedArgument& given) {
  Trace::Argument argument = given.plain;
  for (const Tensor& tensor : given.tensors) argument.values.push_back(value_of(tensor));
  return argument;
}

void Tracer::add(std::string_view name, const TracedArguments& arguments, const std::vector<Tensor>& results,
                 bool is_view) {
  Trace::Op op{std::string(name), current_layer()};
  for (const TracedArgument& given : arguments) op.arguments.push_back(argument_of(given));
  for (const Tensor& result : results) {
    const int value = op.results.emplace_back(new_value(result.shape(), result.dtype()));
    if (is_view && storage_of(result) == storage_of(arguments.front().tensors.front())) {
      Entry& entry = entries_[TensorImpl::handle(result)] = entry_of(arguments.front().tensors.front());
      entry.value = value;
      entry.views.push_back(trace_.ops.size());
    } else {
      add_entry(result, value);
    }
  }
  trace_.ops.push_back(std::move(op));
}

void Tracer::add_alias(const Tensor& alias, const Tensor& source) {
  const int value = value_of(source);
  if (storage_of(alias) == storage_of(source)) {
    entries_[TensorImpl::handle(alias)] = Entry(entry_of(source));
  } else {
    add_entry(alias, value);
  }
}

void Tracer::assign(const Tensor& target, const Operand& source) {
  const int before = value_of(target);
  const Trace::Argument given = argument_of(source);
  Entry& entry = entry_of(target);
  Memory& memory = *entry.memory;
  if (memory.is_constant) {
    fail("export_onnx",
         "the model writes {}, which outlives the call, and ONNX has no such state. Pass it in, and "
         "return its new value",
         text_of(target));
  }
  const std::string& layer = current_layer();
  const DType dtype = target.dtype();
  entry.value = add_op({"broadcast_like", layer, {{{before}}, given}}, before, dtype);
  if (entry.views.empty()) {
    memory.whole = entry.value;
  } else {
    // The views pick the target's elements out of the whole. Given the whole's positions, they pick the target's.
    const int all = add_op({"positions_like", layer, {{{memory.whole}}}}, memory.whole, DType::Int64);
    const int positions = through_views(all, entry.views);
    memory.whole = add_op({"put", layer, {{{memory.whole}}, {{positions}}, {{entry.value}}}}, memory.whole, dtype);
  }
  entry.writes_seen = ++memory.writes;
}

void Tracer::add_opaque(std::string_view launch, const Tensor& target) {
  opaque_writers_[storage_of(target)] = launch;
  entry_of(target);
  for (const std::shared_ptr<Memory>& memory : memories_[storage_of(target)]) {
    memory->whole =
        add_op({std::string(launch), current_layer(), {}, {}, true}, memory->whole, trace_.values[memory->whole].dtype);
    ++memory->writes;
  }
}

std::vector<Tensor> traced_all(std::string_view name, const TracedArguments& arguments,
                               const std::function<std::vector<Tensor>()>& call) {
  std::vector<Tensor> results = untraced(call);
  for (Tensor& result : results) result = new_handle(result);
  Tracer::active()->add(name, arguments, results);
  return results;
}

Tensor traced(std::string_view name, const TracedArguments& arguments, const std::function<Tensor()>& call) {
  return traced_all(name, arguments, [&] { return std::vector{call()}; }).front();
}

Tensor traced_view(std::string_view name, const TracedArguments& arguments, const std::function<Tensor()>& call) {
  Tensor result = untraced(call);
  Tracer::active()->add(name, arguments, {result}, true);
  return result;
}

Tensor traced_alias(const Tensor& source, const std::function<Tensor()>& call) {
  Tensor result = untraced(call);
  Tracer::active()->add_alias(result, source);
  return result;
}

}  // namespace detail

bool is_exporting() { return detail::Tracer::under_way() != nullptr; }

Tensor with_onnx(const Tensor& output, const OnnxNode& node) {
  detail::require_defined("with_onnx", "output", output);
  if (node.op_type.empty()) detail::fail("with_onnx", "the node has no op_type");
  if (!detail::is_tracing()) return output;
  // Each attribute takes three arguments: its name, its place in the variant, and its value.
  detail::TracedArguments arguments{node.inputs, node.op_type, node.domain};
  for (const auto& [name, value] : node.attributes) {
    arguments.insert(arguments.end(), {name, value.index()});
    std::visit([&](const auto& each) { arguments.emplace_back(each); }, value);
  }
  return detail::traced("onnx", arguments, [&] { return output; });
}

}  // namespace halftone
