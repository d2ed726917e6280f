// The forms of the ops that make tensors, view them, pick from them and write into them.
#include "train/export/lowering.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

Value reshaped(const Call& call) {
  std::vector<Series> shape = call.series(1);
  const auto constant = [](const Series& like, int64_t size) { return Series(like.size(), size); };
  const auto count_of = [&](int64_t size) {
    return std::ranges::count_if(shape, [&](const Series& each) { return each == constant(each, size); });
  };
  if (count_of(0) > 0) return node("Reshape", {call.tensor(0), call.joined(shape)}, {{"allowzero", 1}});
  // ONNX copies a size of 0 from the input and infers one of -1, which spares most formulas.
  std::vector<Series*> varying;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (is_constant(shape[dim])) continue;
    if (dim < call.rank(0) && shape[dim] == call.dimension(0, dim)) {
      shape[dim] = constant(shape[dim], 0);
    } else {
      varying.push_back(&shape[dim]);
    }
  }
  for (Series* size : varying) {
    if (count_of(-1) == 0 && (size == varying.back() || !call.try_to_explain(*size).defined()))
      *size = constant(*size, -1);
  }
  return reshape(call.tensor(0), call.joined(shape));
}

Value sliced(const Call& call) {
  Graph& graph = call.graph();
  const Series stop = call.series(3).front();
  const Value start = call.sizes(2);
  Value end = stop == call.dimension(0, call.axis(1)) ? graph.list({INT64_MAX}) : call.try_to_explain(stop);
  if (!end.defined()) {
    Series length = stop;
    std::ranges::transform(stop, call.series(2).front(), length.begin(), std::minus());
    end = start + call.explained(length);
  }
  return node("Slice", {call.tensor(0), start, end, graph.list({call.axis(1)}), call.sizes(4)});
}

Value rolled(const Call& call) {
  Graph& graph = call.graph();
  Value x = call.tensor(0);
  const Shape dims = call.integers(2);
  for (std::size_t i = 0; i < dims.size(); ++i) {
    const int64_t dim = dims[i] < 0 ? dims[i] + call.rank(0) : dims[i];
    const Value length = size_of(x, dim);
    const Value cut = length - node("Mod", {call.explained(call.series(1)[i]), node("Max", {length, like(length, 1)})});
    x = concat({node("Slice", {x, cut, length, graph.list({dim})}),
                node("Slice", {x, graph.list({0}), cut, graph.list({dim})})},
               dim);
  }
  return x;
}

Value expanded(const Call& call) {
  std::vector<Series> shape = call.series(1);
  const int64_t added = std::ssize(shape) - call.rank(0);
  for (int64_t dim = added; dim < std::ssize(shape); ++dim) {
    // In ONNX a size of 1 keeps the input's.
    if (shape[dim].front() == -1 || shape[dim] == call.dimension(0, dim - added)) std::ranges::fill(shape[dim], 1);
  }
  return expand(call.tensor(0), call.joined(shape));
}

Value scattered(const Call& call, const char* reduction) {
  const Value index = call.as(2, DType::Int64);
  const DType dtype = is_floating(call.dtype()) ? DType::Float32 : DType::Int64;
  Value source = call.as(3, dtype);
  if (call.rank(0) == 0) return reduction == std::string_view("add") ? call.as(0, dtype) + source : source;
  if (!call.is_tensor(3)) {
    source = expand(source, shape_of(index));
  } else if (!call.have_same_shape(2, 3)) {
    source = node("Slice", {source, call.graph().list(Shape(call.rank(0))), shape_of(index)});
  }
  return node("ScatterElements", {call.as(0, dtype), index, source},
              {{"axis", call.axis(1)}, {"reduction", reduction}});
}

Value zeros_for(const Call& call) { return expand(call.graph().scalar(0, call.dtype()), call.sizes(0)); }

}  // namespace

void add_shaping_forms(Forms& forms) {
  forms.add("empty", zeros_for);
  forms.add("arange", [](const Call& call) { return range(call.sizes(0)); });
  forms.add("rand", [](const Call& call) { return node("RandomUniformLike", {zeros_for(call)}); });
  forms.add("randn", [](const Call& call) { return node("RandomNormalLike", {zeros_for(call)}); });

  forms.add("reshape", reshaped);
  forms.add("slice", sliced);
  forms.add("roll", rolled);
  forms.add("expand", expanded);
  forms.add("unsqueeze", [](const Call& call) { return unsqueeze(call.tensor(0), {call.integer(1)}); });
  forms.add("permute", [](const Call& call) {
    Shape order = call.integers(1);
    for (int64_t& dim : order) dim += dim < 0 ? call.rank(0) : 0;
    return transpose(call.tensor(0), order);
  });
  forms.add("select", [](const Call& call) {
    return node("Gather", {call.tensor(0), call.as(2, DType::Int64)}, {{"axis", call.axis(1)}});
  });
  forms.add("cat", [](const Call& call) {
    Values parts = call.tensors(0);
    for (Value& part : parts) part = cast(part, call.dtype());
    return concat(parts, call.axis(1));
  });
  forms.add("repeat", [](const Call& call) {
    Value x = call.tensor(0);
    const int64_t rank = std::ssize(call.series(1));
    for (int64_t dims = call.rank(0); dims < rank; ++dims) x = unsqueeze(x, {0});
    return rank == 0 ? x : node("Tile", {x, call.sizes(1)});
  });
  forms.add("flip", [](const Call& call) {
    Graph& graph = call.graph();
    if (call.rank(0) == 0) return call.tensor(0);
    return node("Slice", {call.tensor(0), graph.list({-1}), graph.list({INT64_MIN}), graph.list({call.axis(1)}),
                          graph.list({-1})});
  });

  forms.add("positions", [](const Call& call) {
    const Value index = call.as(0, DType::Int64);
    return call.integer(2) == 0 ? index : where(less(index, like(index, 0)), index + call.as(1, DType::Int64), index);
  });
  forms.add("take_along", [](const Call& call) {
    return node("Gather", {call.as_result(0), call.as(2, DType::Int64)}, {{"axis", call.axis(1)}});
  });
  forms.add("gather", [](const Call& call) {
    if (call.rank(0) == 0) return call.tensor(0);
    return node("GatherElements", {call.tensor(0), call.as(2, DType::Int64)}, {{"axis", call.axis(1)}});
  });
  forms.add("scatter", [](const Call& call) { return scattered(call, "none"); });
  forms.add("scatter_add", [](const Call& call) { return scattered(call, "add"); });

  // The tracer makes these of a write in place.
  forms.add("broadcast_like", [](const Call& call) {
    return call.have_same_shape(0, 1) ? call.tensor(1) : expand(call.as_result(1), shape_of(call.tensor(0)));
  });
  forms.add("positions_like", [](const Call& call) {
    const Value count = node("Size", {call.tensor(0)}, {}, DType::Int64);
    return node("Reshape", {range(count), shape_of(call.tensor(0))}, {{"allowzero", 1}});
  });
  forms.add("put", [](const Call& call) {
    const auto flat = [&](std::size_t argument) { return reshape(call.tensor(argument), Shape{-1}); };
    return node("Reshape", {node("ScatterElements", {flat(0), flat(1), flat(2)}), shape_of(call.tensor(0))},
                {{"allowzero", 1}});
  });
}

}  // namespace halftone::train::onnx
