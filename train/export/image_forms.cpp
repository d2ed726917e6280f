// The forms of pooling, resizing, padding and sampling.
#include <halftone/layers/sampling.h>

#include <cmath>

#include "train/export/lowering.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

Value at_least(const Value& x, double least) { return node("Max", {x, like(x, least)}); }

Value pooled(const Call& call, const char* op, Attributes attributes) {
  const Shape kernel = call.integers(1);
  const Shape padding = call.integers(3);
  attributes.insert({{"kernel_shape", kernel},
                     {"strides", call.integers(2)},
                     {"pads", Shape{padding[0], padding[1], padding[0], padding[1]}},
                     {"ceil_mode", call.integer(4)}});
  Value result = node(op, {call.as_result(0)}, attributes);
  if (call.integer(4) == 0) return result;
  // In this opset a runtime may keep a last window that starts in the padding, which PyTorch and Halftone drop.
  const Value limits =
      (shape_of(call.tensor(0), 2) + call.graph().list({padding[0] - 1, padding[1] - 1})) / call.sizes(2) + 1;
  return node("Slice", {result, call.graph().list({0, 0}), limits, call.graph().list({2, 3})});
}

/// As in `avg_pool2d(x, x.size(2))`, whose kernel follows a free size.
bool covers_image(const Call& call) {
  const std::vector<Series> padding = call.series(3);
  const Series none(padding.front().size());
  return call.series(1) == std::vector{call.dimension(0, 2), call.dimension(0, 3)} &&
         padding == std::vector{none, none};
}

/// Bool [outputs, inputs]: the pixels in each window of an adaptive pool.
Value windows(const Value& inputs, const Value& outputs) {
  const Value places = unsqueeze(range(outputs), {1});
  const Value pixels = range(inputs);
  const Value first = places * inputs / outputs;
  const Value end = ((places + 1) * inputs + outputs - 1) / outputs;
  return node("And", {node("Not", {less(pixels, first)}), less(pixels, end)});
}

Value adaptively_pooled(const Call& call, bool takes_maximum) {
  const std::vector<Series> size = call.series(1);
  const Series one(size.front().size(), 1);
  if (size == std::vector{one, one})
    return node(takes_maximum ? "GlobalMaxPool" : "GlobalAveragePool", {call.as_result(0)});
  Value x = call.as(0, DType::Float32);
  // Each turn pools the last axis, and swaps the two.
  for (const int axis : {1, 0}) {
    const Value is_inside = windows(size_of(x, 3), call.explained(size[axis]));
    if (takes_maximum) {
      x = node("ReduceMax", {where(is_inside, unsqueeze(x, {3}), like(x, -INFINITY))},
               {{"axes", Shape{4}}, {"keepdims", 0}});
    } else {
      const Value weights = cast(is_inside, DType::Float32);
      x = node("MatMul", {x, transpose(weights / node("ReduceSum", {weights, call.graph().list({1})}), {1, 0})});
    }
    x = transpose(x, {0, 1, 3, 2});
  }
  return x;
}

/// Runtimes compute a nearest pixel's position with other roundings, so they pick others where the factor is not whole.
Value nearest_along(const Value& x, int64_t axis, const Value& outputs, Interpolation mode, bool aligns) {
  const Value last = size_of(x, axis) - 1;
  const Value scale =
      cast(last + (aligns ? 0 : 1), DType::Float32) / cast(at_least(outputs - (aligns ? 1 : 0), 1), DType::Float32);
  Value positions = cast(range(outputs), DType::Float32);
  positions = (aligns                                ? positions * scale + 0.5
               : mode == Interpolation::NearestExact ? (positions + 0.5) * scale
                                                     : positions * scale);
  return node("Gather", {x, node("Min", {cast(positions, DType::Int64), last})}, {{"axis", axis}});
}

Value interpolated(const Call& call) {
  const Value x = call.as_result(0);
  const auto mode = static_cast<Interpolation>(call.integer(2));
  const bool aligns = call.integer(3) != 0;
  const std::vector<Series> size = call.series(1);
  const auto resize = [&](const Attributes& attributes) {
    return node("Resize", {x, {}, {}, concat({shape_of(x, 0, 2), call.sizes(1)})}, attributes);
  };
  if (mode == Interpolation::Bilinear)
    return resize({{"mode", "linear"}, {"coordinate_transformation_mode", aligns ? "align_corners" : "half_pixel"}});
  const auto is_whole_factor = [&](int64_t axis) {
    return std::ranges::equal(size[axis], call.dimension(0, 2 + axis),
                              [](int64_t to, int64_t from) { return to % from == 0; });
  };
  if (!aligns && is_whole_factor(0) && is_whole_factor(1))
    return resize({{"mode", "nearest"}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
  return nearest_along(nearest_along(x, 2, call.explained(size[0]), mode, aligns), 3, call.explained(size[1]), mode,
                       aligns);
}

Value padded(const Call& call) {
  const std::vector<Series> amounts = call.series(1);
  if (amounts.empty()) return call.tensor(0);
  // ONNX lists all the dimensions' starts, and then their ends.
  std::vector<Series> pads(2 * call.rank(0), Series(amounts.front().size()));
  bool crops = false;
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    pads[(i % 2 + 1) * call.rank(0) - 1 - i / 2] = amounts[i];
    crops |= std::ranges::min(amounts[i]) < 0;
  }
  const Value x = call.tensor(0);
  const Value all = call.joined(pads);
  const auto mode = static_cast<PadMode>(call.integer(2));
  if (mode == PadMode::Constant) return node("Pad", {x, all, call.as(3, x.dtype)});
  const Attributes attributes{{"mode", mode == PadMode::Reflect ? "reflect" : "edge"}};
  if (!crops) return node("Pad", {x, all}, attributes);
  return node("Pad", {node("Pad", {x, node("Min", {all, like(all, 0)})}), at_least(all, 0)}, attributes);
}

Value sampled(const Call& call) {
  constexpr std::array kPaddings{"zeros", "border", "reflection"};
  const bool is_bilinear = static_cast<Interpolation>(call.integer(2)) == Interpolation::Bilinear;
  return node("GridSample", {call.as(0, DType::Float32), call.as(1, DType::Float32)},
              {{"mode", is_bilinear ? "bilinear" : "nearest"},
               {"padding_mode", kPaddings.at(call.integer(3))},
               {"align_corners", call.integer(4)}});
}

}  // namespace

void add_image_forms(Forms& forms) {
  forms.add("max_pool2d", [](const Call& call) {
    return covers_image(call) ? node("GlobalMaxPool", {call.as_result(0)}) : pooled(call, "MaxPool", {});
  });
  forms.add("avg_pool2d", [](const Call& call) {
    return covers_image(call) ? node("GlobalAveragePool", {call.as_result(0)})
                              : pooled(call, "AveragePool", {{"count_include_pad", call.integer(5)}});
  });
  forms.add("adaptive_max_pool2d", [](const Call& call) { return adaptively_pooled(call, true); });
  forms.add("adaptive_avg_pool2d", [](const Call& call) { return adaptively_pooled(call, false); });
  forms.add("interpolate", interpolated);
  forms.add("pad", padded);
  forms.add("grid_sample", sampled);
}

}  // namespace halftone::train::onnx
