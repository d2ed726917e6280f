// The forms of activations, norms, linear layers, convolutions and the LSTM.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <numbers>

#include "core/module/master.h"
#include "train/export/lowering.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

void add_activation_forms(Forms& forms) {
  const auto add = [&](const char* name, Value (*of)(const Value&)) {
    forms.add(name, [of](const Call& call) { return of(call.as_result(0)); });
  };
  add("relu", [](const Value& x) { return node("Relu", {x}); });
  add("relu6", [](const Value& x) { return node("Clip", {x, like(x, 0), like(x, 6)}); });
  add("sigmoid", [](const Value& x) { return node("Sigmoid", {x}); });
  add("tanh", [](const Value& x) { return node("Tanh", {x}); });
  add("silu", [](const Value& x) { return x * node("Sigmoid", {x}); });
  add("hardswish", [](const Value& x) { return node("HardSwish", {x}); });
  add("hardsigmoid", [](const Value& x) { return node("HardSigmoid", {x}, {{"alpha", 1.0 / 6}}); });
  // In the order in which runtimes recognise it.
  add("gelu", [](const Value& x) { return x * (node("Erf", {x / std::numbers::sqrt2}) + 1) * 0.5; });
  add("gelu_tanh", [](const Value& input) {
    const Value x = cast(input, DType::Float32);
    return x * 0.5 * (node("Tanh", {(x + x * x * x * 0.044715) * std::sqrt(2 / std::numbers::pi)}) + 1);
  });
  forms.add("leaky_relu", [](const Call& call) {
    return node("LeakyRelu", {call.as_result(0)}, {{"alpha", call.number(1)}});
  });
}

/// That argument, or else `absent` in each of the places of this shape.
Value or_filled(const Call& call, std::size_t argument, DType dtype, const Shape& shape, double absent) {
  const Value given = call.tensor(argument);
  return cast(given.defined() ? given : call.graph().constant(full(shape, absent, {.device = Device::CPU})), dtype);
}

Value length_of(const Value& x, int64_t axis, double eps) {
  const Value length = node("ReduceL2", {x}, {{"axes", Shape{axis}}});
  return node("Max", {length, like(x, eps)});
}

// Half norms take their statistics in FP32, as Halftone's do.
void add_norm_forms(Forms& forms) {
  forms.add("batch_norm", [](const Call& call) {
    const Shape channels{call.fixed(call.dimension(0, 1))};
    const auto row = [&](std::size_t argument, double absent) {
      return or_filled(call, argument, DType::Float32, channels, absent);
    };
    return node("BatchNormalization", {call.as(0, DType::Float32), row(3, 1), row(4, 0), row(1, 0), row(2, 1)},
                {{"epsilon", call.number(5)}});
  });
  forms.add("layer_norm", [](const Call& call) {
    const Value x = call.as_result(0);
    const int64_t axis = -std::ssize(call.series(1));
    const Value weight = call.tensor(2).defined() ? call.as_result(2) : expand(like(x, 1), call.sizes(1));
    return node("LayerNormalization", {x, weight, call.as_result(3)}, {{"axis", axis}, {"epsilon", call.number(4)}});
  });
  forms.add("group_norm", [](const Call& call) {
    const Value x = call.as(0, DType::Float32);
    const int64_t groups = call.integer(1);
    const auto for_groups = [&](double number) {
      return call.graph().constant(full({groups}, number, {.device = Device::CPU}));
    };
    Value y = reshape(node("InstanceNormalization", {reshape(x, {0, groups, -1}), for_groups(1), for_groups(0)},
                           {{"epsilon", call.number(4)}}),
                      shape_of(x));
    Shape by_channel(call.rank(0) - 1, 1);
    by_channel.front() = -1;
    if (call.tensor(2).defined()) y = y * reshape(call.as(2, DType::Float32), by_channel);
    return call.tensor(3).defined() ? y + reshape(call.as(3, DType::Float32), by_channel) : y;
  });
  forms.add("normalize", [](const Call& call) {
    const Value x = call.as(0, DType::Float32);
    return x / length_of(x, call.axis(1), call.number(2));
  });
  forms.add("cosine_similarity", [](const Call& call) {
    const auto direction = [&](std::size_t own) {
      const Value x = expand(call.as(own, DType::Float32), shape_of(call.tensor(1 - own)));
      return x / length_of(x, call.integer(2), call.number(3));
    };
    return node("ReduceSum", {direction(0) * direction(1), call.graph().list(call.integers(2))}, {{"keepdims", 0}});
  });
}

/// Arguments 3 to 6 of every convolution.
Attributes conv_attributes(const Call& call) {
  const Shape padding = call.integers(4);
  return {{"strides", call.integers(3)},
          {"pads", Shape{padding[0], padding[1], padding[0], padding[1]}},
          {"dilations", call.integers(5)},
          {"group", call.integer(6)}};
}

/// A batch norm that follows goes into the weights, which in FP16 also spares two conversions.
std::pair<Value, Value> weight_and_bias(const Call& call) {
  const std::optional<Call> norm = call.only_reader("batch_norm");
  if (!norm || !call.has_constants(1, 3) || !norm->has_constants(1, 5)) return {call.as_result(1), call.as_result(2)};
  const auto exact = [](const Value& value, double absent) -> Operand {
    if (!value.defined()) return absent;
    return detail::precise(value.constant).to(DType::Float32);
  };
  const Tensor scale = exact(norm->tensor(3), 1) / sqrt(exact(norm->tensor(2), 1) + norm->number(5));
  const Tensor weight = exact(call.tensor(1), 1) * scale.reshape({-1, 1, 1, 1});
  const Tensor bias = (exact(call.tensor(2), 0) - exact(norm->tensor(1), 0)) * scale + exact(norm->tensor(4), 0);
  call.absorb(*norm);
  const std::string name = call.tensor(1).name.substr(1);
  return {cast(call.graph().constant(weight, name + ".folded"), call.dtype()),
          cast(call.graph().constant(bias, name + ".folded_bias"), call.dtype())};
}

/// ONNX's own operator is of a later opset, and few runtimes have it. This samples all taps at once, as extra rows of
/// one image, and then weighs them with a 1x1 convolution.
Value deformable_conv(const Call& call) {
  Graph& graph = call.graph();
  const int64_t rows = call.fixed(call.dimension(1, 2));
  const int64_t columns = call.fixed(call.dimension(1, 3));
  const int64_t taps = rows * columns;
  const int64_t channels = call.fixed(call.dimension(0, 1));
  const int64_t groups = call.fixed(call.dimension(7, 1)) / (2 * taps);
  const Value x = call.as(0, DType::Float32);
  const Value height = size_of(call.tensor(7), 2);
  const Value width = size_of(call.tensor(7), 3);
  const Value offsets = reshape(call.as(7, DType::Float32), concat({graph.list({-1, taps, 2}), height, width}));

  // From -1 to 1, as [N * groups, taps, 1, H', W'].
  const auto coordinates = [&](int64_t axis) {
    std::vector<double> of_taps;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t place = axis == 0 ? tap / columns : tap % columns;
      of_taps.push_back(static_cast<double>(place * call.integers(5)[axis] - call.integers(4)[axis]));
    }
    const Value outputs =
        cast(range(axis == 0 ? height : width), DType::Float32) * static_cast<double>(call.integers(3)[axis]);
    const Value start = graph.constant(tensor(of_taps, {.device = Device::CPU}).reshape({taps, 1, 1, 1})) +
                        (axis == 0 ? unsqueeze(outputs, {1}) : outputs);
    return ((slice(offsets, 2, axis, axis + 1) + start) * 2 + 1) / cast(size_of(x, 2 + axis), DType::Float32) - 1;
  };
  const Value grid = transpose(concat({coordinates(1), coordinates(0)}, 2), {0, 1, 3, 4, 2});
  Value sampled = node("GridSample", {reshape(x, concat({graph.list({-1, channels / groups}), shape_of(x, 2)})),
                                      reshape(grid, concat({graph.list({0, -1}), width, graph.list({2})}))});
  if (call.tensor(8).defined())
    sampled = sampled * reshape(call.as(8, DType::Float32), concat({graph.list({-1, 1}), shape_of(sampled, 2)}));
  const auto [weight, bias] = weight_and_bias(call);
  return node("Conv",
              {cast(reshape(sampled, concat({graph.list({-1, channels * taps}), height, width})), call.dtype()),
               reshape(weight, {0, -1, 1, 1}), bias},
              {{"group", call.integer(6)}});
}

Values recurrence(const Call& call) {
  Graph& graph = call.graph();
  const Values all = call.tensors(1);
  const bool is_batch_first = call.integer(5) != 0;
  const int64_t directions = 1 + call.integer(6);
  const int64_t hidden = call.fixed(call.result_dimension(2)) / directions;
  // ONNX has the gates in the order input, output, forget, cell.
  Shape rows;
  for (const int64_t gate : {0, 3, 1, 2}) {
    for (int64_t unit = 0; unit < hidden; ++unit) rows.push_back(gate * hidden + unit);
  }
  const Value lengths = call.as(4, DType::Int32);
  Value x = is_batch_first ? transpose(call.as_result(0), {1, 0, 2}) : call.as_result(0);
  std::array<Values, 2> states;
  for (int64_t first = 0; 4 * first < std::ssize(all); first += directions) {
    const auto stacked = [&](int64_t role) {
      Values parts;
      for (int64_t index = first; index < first + directions; ++index) {
        const Value& given = all[4 * index + role];
        const Value part = given.defined() ? given : graph.constant(zeros({4 * hidden}, {.device = Device::CPU}));
        parts.push_back(unsqueeze(node("Gather", {cast(part, x.dtype), graph.list(rows)}), {0}));
      }
      return concat(parts);
    };
    const auto initial = [&](std::size_t argument) {
      return call.tensor(argument).defined() ? slice(call.as_result(argument), 0, first, first + directions) : Value();
    };
    const std::array<Value, 2> starts{initial(2), initial(3)};
    const Values results = graph.add_node(
        "LSTM", {x, stacked(0), stacked(1), concat({stacked(2), stacked(3)}, 1), lengths, starts[0], starts[1]},
        {{"hidden_size", hidden}, {"direction", directions == 2 ? "bidirectional" : "forward"}},
        {x.dtype, x.dtype, x.dtype});
    x = reshape(transpose(results[0], {0, 2, 1, 3}), {0, 0, -1});
    for (std::size_t part = 0; part < states.size(); ++part) {
      // ONNX Runtime ends an empty sequence in a state of zeros, and Halftone in the initial one.
      const bool may_stand_still = lengths.defined() && starts[part].defined();
      states[part].push_back(
          may_stand_still ? where(unsqueeze(less(lengths, like(lengths, 1)), {1}), starts[part], results[1 + part])
                          : results[1 + part]);
    }
  }
  return {is_batch_first ? transpose(x, {1, 0, 2}) : x, concat(states[0]), concat(states[1])};
}

}  // namespace

void add_layer_forms(Forms& forms) {
  add_activation_forms(forms);
  add_norm_forms(forms);
  forms.add("linear", [](const Call& call) {
    const Value x = call.as_result(0);
    const Value bias = call.as_result(2);
    if (call.rank(0) == 2) return node("Gemm", {x, call.as_result(1), bias}, {{"transB", 1}});
    const Value product = node("MatMul", {x, transpose(call.as_result(1), {1, 0})});
    return bias.defined() ? product + bias : product;
  });
  forms.add("conv2d", [](const Call& call) {
    const auto [weight, bias] = weight_and_bias(call);
    return node("Conv", {call.as_result(0), weight, bias}, conv_attributes(call));
  });
  forms.add("conv_transpose2d", [](const Call& call) {
    Attributes attributes = conv_attributes(call);
    attributes["output_padding"] = call.integers(7);
    return node("ConvTranspose", {call.as_result(0), call.as_result(1), call.as_result(2)}, attributes);
  });
  forms.add("deform_conv2d", deformable_conv);
  forms.add("lstm", recurrence);
}

}  // namespace halftone::train::onnx
