// The forms of elementwise ops, reductions and matrix products.
#include <cmath>
#include <numeric>

#include "train/export/lowering.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

/// Runtimes have arithmetic for few integer types, and FP16 cannot hold every number that an op may be given.
DType arithmetic_type(const Call& call, std::size_t first = 0) {
  DType dtype = is_floating(call.dtype()) ? call.dtype() : DType::Int64;
  for (std::size_t i = first; i < call.arguments(); ++i) {
    if (is_half(dtype) && !call.is_tensor(i) && !call.suits_half(i)) dtype = DType::Float32;
  }
  return dtype;
}

/// A number is rounded as the elements of a half tensor were.
DType comparison_type(const Call& call) {
  std::optional<DType> floating;
  bool has_fraction = false;
  for (std::size_t i = 0; i < 2; ++i) {
    if (!call.is_tensor(i)) {
      has_fraction = call.series(i).empty();
    } else if (const DType own = call.tensor(i).dtype; is_floating(own)) {
      floating = floating.value_or(own) == own ? own : DType::Float32;
    }
  }
  return floating.value_or(has_fraction ? DType::Float32 : DType::Int64);
}

Value negated(const Value& truth) { return node("Not", {truth}); }

void add_elementwise_forms(Forms& forms) {
  using Names = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& [name, op] : Names{{"add", "Add"},
                                      {"sub", "Sub"},
                                      {"mul", "Mul"},
                                      {"div", "Div"},
                                      {"pow", "Pow"},
                                      {"maximum", "Max"},
                                      {"minimum", "Min"},
                                      {"neg", "Neg"},
                                      {"abs", "Abs"},
                                      {"sign", "Sign"},
                                      {"exp", "Exp"},
                                      {"log", "Log"},
                                      {"erf", "Erf"},
                                      {"sqrt", "Sqrt"},
                                      {"sin", "Sin"},
                                      {"cos", "Cos"},
                                      {"floor", "Floor"},
                                      {"ceil", "Ceil"},
                                      {"round", "Round"}}) {
    forms.add(name, [op = op](const Call& call) {
      Values operands;
      for (std::size_t i = 0; i < call.arguments(); ++i) operands.push_back(call.as(i, arithmetic_type(call)));
      return node(op, operands);
    });
  }
  forms.add("expm1", [](const Call& call) { return node("Exp", {call.as(0, DType::Float32)}) - 1; });
  forms.add("log1p", [](const Call& call) { return node("Log", {call.as(0, DType::Float32) + 1}); });
  forms.add("rsqrt", [](const Call& call) { return node("Reciprocal", {node("Sqrt", {call.as(0, DType::Float32)})}); });
  forms.add("clamp", [](const Call& call) {
    const DType dtype = arithmetic_type(call);
    // ONNX takes an absent bound for the type's largest finite value.
    const auto bound = [&](std::size_t i) {
      return !is_floating(dtype) && call.suits_half(i) && std::isinf(call.number(i)) ? Value() : call.as(i, dtype);
    };
    return node("Clip", {call.as(0, dtype), bound(1), bound(2)});
  });
  forms.add("where", [](const Call& call) {
    const DType dtype = arithmetic_type(call, 1);
    return where(call.tensor(0), call.as(1, dtype), call.as(2, dtype));
  });
  forms.add("to", [](const Call& call) { return call.tensor(0); });

  // The operands of gt and ge arrive swapped, and logical_not is a comparison with 0.
  const auto compare = [](const char* op, const Call& call) {
    return node(op, {call.as(0, comparison_type(call)), call.as(1, comparison_type(call))}, {}, DType::Bool);
  };
  for (const auto& [name, op] : Names{{"eq", "Equal"},
                                      {"logical_not", "Equal"},
                                      {"lt", "Less"},
                                      {"gt", "Less"},
                                      {"le", "LessOrEqual"},
                                      {"ge", "LessOrEqual"}}) {
    forms.add(name, [compare, op = op](const Call& call) { return compare(op, call); });
  }
  forms.add("ne", [compare](const Call& call) { return negated(compare("Equal", call)); });
  for (const auto& [name, op] : Names{{"logical_and", "And"}, {"logical_or", "Or"}})
    forms.add(name, [op = op](const Call& call) {
      return node(op, {call.as(0, DType::Bool), call.as(1, DType::Bool)});
    });
  forms.add("isfinite", [](const Call& call) {
    const Value x = call.as(0, DType::Float32);
    return less(node("Abs", {x}), like(x, INFINITY));
  });
}

/// Argument 1 has the dimensions, of which none means all.
Shape reduced_axes(const Call& call) {
  Shape axes = call.integers(1);
  if (axes.empty()) {
    axes.resize(call.rank(0));
    std::iota(axes.begin(), axes.end(), 0);
  }
  for (int64_t& axis : axes) axis += axis < 0 ? call.rank(0) : 0;
  return axes;
}

Value reduced(const Call& call, const std::string& op, const Value& x, int64_t keepdim) {
  if (call.rank(0) == 0) return x;
  // In this opset, only the sum takes its axes as an input.
  if (op == "ReduceSum") return node(op, {x, call.graph().list(reduced_axes(call))}, {{"keepdims", keepdim}});
  return node(op, {x}, {{"axes", reduced_axes(call)}, {"keepdims", keepdim}});
}

Value widest(const Value& x) { return cast(x, is_floating(x.dtype) ? DType::Float32 : DType::Int64); }

/// Runs an op that takes a dimension. A scalar is given one.
Values along_axis(const Call& call, const Value& x, const std::function<Values(const Value&)>& op) {
  if (call.rank(0) > 0) return op(x);
  Values results = op(unsqueeze(x, {0}));
  for (Value& result : results) result = reshape(result, Shape{});
  return results;
}

void add_reduction_forms(Forms& forms) {
  for (const auto& [name, op] : {std::pair{"sum", "ReduceSum"}, {"amax", "ReduceMax"}, {"amin", "ReduceMin"}})
    forms.add(name, [op = op](const Call& call) { return reduced(call, op, widest(call.tensor(0)), call.integer(2)); });
  forms.add("mean",
            [](const Call& call) { return reduced(call, "ReduceMean", call.as(0, DType::Float32), call.integer(2)); });
  forms.add("var", [](const Call& call) {
    const Value x = call.as(0, DType::Float32);
    const Value deviation = x - reduced(call, "ReduceMean", x, 1);
    Value count = call.graph().list({1});
    for (const int64_t axis : call.rank(0) > 0 ? reduced_axes(call) : Shape()) count = count * size_of(x, axis);
    const Value freedom = node("Max", {count - static_cast<double>(call.integer(3)), like(count, 0)});
    return reduced(call, "ReduceSum", deviation * deviation, call.integer(2)) /
           cast(node("Squeeze", {freedom}), DType::Float32);
  });
  for (const auto& [name, op] : {std::pair{"argmax", "ArgMax"}, {"argmin", "ArgMin"}}) {
    forms.add(name, [op = op](const Call& call) {
      return along_axis(call, widest(call.tensor(0)), [&](const Value& x) {
        return Values{node(op, {x}, {{"axis", call.axis(1)}, {"keepdims", call.integer(2)}}, DType::Int64)};
      });
    });
  }
  for (const auto& [name, op] : {std::pair{"softmax", "Softmax"}, {"log_softmax", "LogSoftmax"}}) {
    forms.add(name, [op = op](const Call& call) {
      return along_axis(call, call.as_result(0), [&](const Value& x) {
        return Values{node(op, {x}, {{"axis", call.axis(1)}})};
      });
    });
  }
  forms.add("cumsum", [](const Call& call) {
    return along_axis(call, widest(call.tensor(0)), [&](const Value& x) {
      return Values{node("CumSum", {x, call.graph().scalar(call.axis(1), DType::Int64)})};
    });
  });
  forms.add("topk", [](const Call& call) {
    return along_axis(call, widest(call.tensor(0)), [&](const Value& x) {
      return call.graph().add_node("TopK", {x, call.sizes(1)}, {{"axis", call.axis(2)}, {"largest", call.integer(3)}},
                                   {x.dtype, DType::Int64});
    });
  });
}

/// See with_onnx().
Value users_node(const Call& call) {
  Values inputs = call.tensors(0);
  for (Value& input : inputs) {
    if (is_floating(input.dtype) && is_floating(call.dtype())) input = cast(input, call.dtype());
  }
  Attributes attributes;
  for (std::size_t i = 3; i < call.arguments(); i += 3) {
    OnnxAttribute& value = attributes[call.text(i)];
    switch (call.integer(i + 1)) {
      case 0: value = call.integer(i + 2); break;
      case 1: value = call.number(i + 2); break;
      case 2: value = call.text(i + 2); break;
      case 3: value = call.integers(i + 2); break;
      default: value = call.numbers(i + 2);
    }
  }
  return call.graph().add_node(call.text(1), inputs, attributes, {call.dtype()}, call.text(2)).front();
}

}  // namespace

void add_arithmetic_forms(Forms& forms) {
  add_elementwise_forms(forms);
  add_reduction_forms(forms);
  forms.add("matmul", [](const Call& call) { return node("MatMul", {call.as_result(0), call.as_result(1)}); });
  forms.add("onnx", users_node);
}

}  // namespace halftone::train::onnx
