#include "train/export/graph.h"

#include <halftone/core/ops.h>
#include <onnx.pb.h>

#include <set>

#include "core/base/check.h"
#include "core/build_config.h"
#include "core/module/master.h"
#include "core/ops/copy.h"

namespace halftone::train::onnx {
namespace {

using Proto = ::halftone_onnx::TensorProto;
using std::int64_t;

constexpr int kIrVersionOfOpset = 8;

Proto::DataType data_type_of(DType dtype) {
  switch (dtype) {
    case DType::Float32: return Proto::FLOAT;
    case DType::Float16: return Proto::FLOAT16;
    case DType::BFloat16: return Proto::BFLOAT16;
    case DType::Int64: return Proto::INT64;
    case DType::Int32: return Proto::INT32;
    case DType::UInt8: return Proto::UINT8;
    case DType::Bool: return Proto::BOOL;
  }
  __builtin_unreachable();
}

void describe(::halftone_onnx::ValueInfoProto& info, const std::string& name, DType dtype,
              const std::vector<Dimension>& shape) {
  info.set_name(name);
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(data_type_of(dtype));
  auto& sizes = *type.mutable_shape();
  for (const Dimension& size : shape) {
    const auto* fixed = std::get_if<int64_t>(&size);
    fixed != nullptr ? sizes.add_dim()->set_dim_value(*fixed)
                     : sizes.add_dim()->set_dim_param(std::get<std::string>(size));
  }
}

void fill(::halftone_onnx::AttributeProto& attribute, const OnnxAttribute& value) {
  using Kind = ::halftone_onnx::AttributeProto;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    attribute.set_type(Kind::INT);
    attribute.set_i(*integer);
  } else if (const auto* number = std::get_if<double>(&value)) {
    attribute.set_type(Kind::FLOAT);
    attribute.set_f(static_cast<float>(*number));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    attribute.set_type(Kind::STRING);
    attribute.set_s(*text);
  } else if (const auto* integers = std::get_if<Shape>(&value)) {
    attribute.set_type(Kind::INTS);
    attribute.mutable_ints()->Add(integers->begin(), integers->end());
  } else {
    attribute.set_type(Kind::FLOATS);
    for (const double each : std::get<std::vector<double>>(value)) attribute.add_floats(static_cast<float>(each));
  }
}

}  // namespace

struct Graph::State {
  std::string fresh_name(const std::string& wanted) {
    std::string name = wanted;
    while (!names.insert(name).second) name = fmt::format("{}_{}", wanted, ++repeats[wanted]);
    return name;
  }

  ::halftone_onnx::ModelProto model;
  ::halftone_onnx::GraphProto& graph = *model.mutable_graph();
  std::string scope;
  std::set<std::string> names;
  std::map<std::string, int> repeats;
  std::set<std::string> domains;
  std::map<std::pair<std::string, DType>, std::string> written;  ///< Each constant's initializer in each type.
  std::map<std::string, Value> small_constants;                  ///< By their contents, as text.
};

Graph::Graph() : state_(std::make_unique<State>()) {}
Graph::~Graph() = default;

Value Graph::add_input(const std::string& name, DType dtype, const std::vector<Dimension>& shape) {
  describe(*state_->graph.add_input(), name, dtype, shape);
  return {this, name, dtype};
}

void Graph::add_output(const std::string& name, const Value& value, const std::vector<Dimension>& shape) {
  add_node("Identity", {value}, {}, {value.dtype});
  state_->graph.mutable_node()->rbegin()->set_output(0, name);
  describe(*state_->graph.add_output(), name, value.dtype, shape);
}

void Graph::set_scope(std::string scope) { state_->scope = std::move(scope); }

const std::string& Graph::name_for_reading(const Value& value) {
  if (!value.constant.defined()) return value.name;
  std::string& name = state_->written[{value.name, value.dtype}];
  if (!name.empty()) return name;
  const bool is_first =
      state_->written.count({value.name, DType::Float32}) + state_->written.count({value.name, DType::Float16}) < 2;
  name = is_first ? value.name : state_->fresh_name(value.name);
  Proto& proto = *state_->graph.add_initializer();
  proto.set_name(name);
  proto.set_data_type(data_type_of(value.dtype));
  proto.mutable_dims()->Add(value.constant.shape().begin(), value.constant.shape().end());
  std::string& bytes = *proto.mutable_raw_data();
  bytes.resize(value.constant.numel() * halftone::size_of(value.dtype));
  detail::read_to_host(detail::precise(value.constant), value.dtype, bytes.data());
  return name;
}

Values Graph::add_node(const std::string& op, const Values& inputs, const Attributes& attributes,
                       const std::vector<DType>& results, const std::string& domain) {
  auto& proto = *state_->graph.add_node();
  // The names of a user's inputs and outputs have no slash first, so they cannot clash with these.
  proto.set_name(state_->fresh_name(fmt::format("/{}{}{}", state_->scope, state_->scope.empty() ? "" : "/", op)));
  proto.set_op_type(op);
  if (!domain.empty()) proto.set_domain(*state_->domains.insert(domain).first);
  auto end = inputs.end();
  while (end != inputs.begin() && !end[-1].defined()) --end;
  for (auto input = inputs.begin(); input != end; ++input) proto.add_input(name_for_reading(*input));
  for (const auto& [name, value] : attributes) {
    auto& attribute = *proto.add_attribute();
    attribute.set_name(name);
    fill(attribute, value);
  }
  Values values;
  for (const DType dtype : results) {
    values.push_back({this, fmt::format("{}:{}", proto.name(), values.size()), dtype});
    proto.add_output(values.back().name);
  }
  return values;
}

Value Graph::constant(const Tensor& tensor, const std::string& name) {
  return {this, state_->fresh_name(fmt::format("/{}", name.empty() ? "constant" : name)), tensor.dtype(), tensor};
}

Value Graph::scalar(const Operand& number, DType dtype) {
  const detail::OperandContents& given = detail::contents_of(number);
  Value& made = state_->small_constants[fmt::format("{} {} {}", name_of(dtype), given.number, given.integer)];
  if (!made.defined()) made = constant(full({}, number, {dtype, Device::CPU}));
  return made;
}

Value Graph::list(const Shape& integers) {
  Value& made = state_->small_constants[detail::text_of(integers)];
  if (!made.defined()) made = constant(tensor(integers, {.device = Device::CPU}));
  return made;
}

std::string Graph::serialized(const std::map<std::string, std::string>& metadata) {
  auto& model = state_->model;
  model.set_ir_version(kIrVersionOfOpset);
  model.set_producer_name("halftone");
  model.set_producer_version(detail::kVersion);
  model.add_opset_import()->set_version(kOpset);
  for (const std::string& domain : state_->domains) {
    auto& import = *model.add_opset_import();
    import.set_domain(domain);
    import.set_version(1);
  }
  for (const auto& [key, value] : metadata) {
    auto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  state_->graph.set_name("main");
  if (const std::size_t bytes = model.ByteSizeLong(); bytes > INT32_MAX)
    detail::fail("export_onnx", "the file would take {} MiB, and protobuf's limit is 2,047 MiB", bytes >> 20);
  return model.SerializeAsString();
}

Value node(const std::string& op, const Values& inputs, const Attributes& attributes, std::optional<DType> dtype) {
  return inputs.front().graph->add_node(op, inputs, attributes, {dtype.value_or(inputs.front().dtype)}).front();
}

Value cast(const Value& x, DType dtype) {
  if (!x.defined() || x.dtype == dtype) return x;
  // Widening a constant that has been narrowed gives back its digits, which does no harm.
  if (x.constant.defined() && is_floating(x.dtype) && is_floating(dtype)) return {x.graph, x.name, dtype, x.constant};
  return node("Cast", {x}, {{"to", int64_t{data_type_of(dtype)}}}, dtype);
}

Value like(const Value& x, const Operand& number) { return x.graph->scalar(number, x.dtype); }

Value operator+(const Value& a, const Value& b) { return node("Add", {a, b}); }
Value operator-(const Value& a, const Value& b) { return node("Sub", {a, b}); }
Value operator*(const Value& a, const Value& b) { return node("Mul", {a, b}); }
Value operator/(const Value& a, const Value& b) { return node("Div", {a, b}); }
Value operator+(const Value& a, double b) { return b == 0 ? a : a + like(a, b); }
Value operator-(const Value& a, double b) { return b == 0 ? a : a - like(a, b); }
Value operator*(const Value& a, double b) { return b == 1 ? a : a * like(a, b); }
Value operator/(const Value& a, double b) { return b == 1 ? a : a / like(a, b); }
Value less(const Value& a, const Value& b) { return node("Less", {a, b}, {}, DType::Bool); }

Value where(const Value& condition, const Value& if_true, const Value& if_false) {
  const DType dtype = if_true.dtype == DType::Bool ? DType::Int32 : if_true.dtype;
  return cast(node("Where", {condition, cast(if_true, dtype), cast(if_false, dtype)}, {}, dtype), if_true.dtype);
}

Value shape_of(const Value& x, int64_t first, int64_t end) {
  Attributes bounds;
  if (first != 0) bounds["start"] = first;
  if (end != INT32_MAX) bounds["end"] = end;
  return node("Shape", {x}, bounds, DType::Int64);
}

Value size_of(const Value& x, int64_t dim) { return shape_of(x, dim, dim == -1 ? INT32_MAX : dim + 1); }
Value concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts.front() : node("Concat", parts, {{"axis", axis}});
}
Value reshape(const Value& x, const Value& shape) { return node("Reshape", {x, shape}); }
Value reshape(const Value& x, const Shape& shape) { return reshape(x, x.graph->list(shape)); }
Value expand(const Value& x, const Value& shape) { return node("Expand", {x, shape}); }
Value unsqueeze(const Value& x, const Shape& axes) {
  return axes.empty() ? x : node("Unsqueeze", {x, x.graph->list(axes)});
}
Value transpose(const Value& x, const Shape& order) {
  if (order.size() < 2) return x;
  const Value moved = node("Transpose", {x}, {{"perm", order}});
  // On a CPU, ONNX Runtime 1.32 crashes if it can merge such a move of the first dimension into a half MatMul. A
  // Reshape that changes nothing keeps the two apart.
  return x.dtype == DType::Float16 && order.size() > 2 && order[0] == 1 ? reshape(moved, Shape(order.size())) : moved;
}
Value slice(const Value& x, int64_t axis, int64_t start, int64_t stop) {
  return node("Slice", {x, x.graph->list({start}), x.graph->list({stop}), x.graph->list({axis})});
}
Value range(const Value& count) { return node("Range", {like(count, 0), node("Squeeze", {count}), like(count, 1)}); }

}  // namespace halftone::train::onnx
