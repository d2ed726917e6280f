// The forms of what detectors do at inference. As in Halftone, lists keep a fixed capacity.
#include <halftone/core/ops.h>
#include <halftone/layers/boxes.h>

#include <cfloat>
#include <cmath>
#include <numbers>

#include "train/export/lowering.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

Value floats(Graph& graph, const std::vector<double>& numbers) {
  return graph.constant(tensor(numbers, {.device = Device::CPU}));
}
Value corner(const Value& boxes) { return slice(boxes, -1, 0, 2); }
Value far_corner(const Value& boxes) { return slice(boxes, -1, 2, 4); }
/// It keeps the last dimension.
Value product_of_pair(const Value& sides) { return slice(sides, -1, 0, 1) * slice(sides, -1, 1, 2); }
Value area(const Value& boxes) { return product_of_pair(far_corner(boxes) - corner(boxes)); }

/// Adds dimensions at the end until `x` has `rank`, where it has `own`.
Value aligned_left(const Value& x, int64_t own, int64_t rank) {
  Shape axes;
  for (int64_t axis = own; axis < rank; ++axis) axes.push_back(axis);
  return unsqueeze(x, axes);
}

/// The scores, with minus infinity for padding.
Value valid_scores(const Value& scores, const Value& valid) {
  return valid.defined() ? where(valid, scores, like(scores, -INFINITY)) : scores;
}

Value overlaps(const Call& call) {
  const Value a = unsqueeze(call.as(0, DType::Float32), {1});
  const Value b = call.as(1, DType::Float32);
  const Value sides = node("Min", {far_corner(a), far_corner(b)}) - node("Max", {corner(a), corner(b)});
  const Value common = product_of_pair(node("Relu", {sides}));
  const Value share = where(less(like(a, 0), common), common / (area(a) + area(b) - common), like(a, 0));
  return node("Squeeze", {share, call.graph().list({2})});
}

Value anchors(const Call& call) {
  Graph& graph = call.graph();
  const std::vector<Series> grid = call.series(0);
  const std::vector<Series> stride = call.series(1);
  const auto positions = [&](int axis, const std::vector<double>& sides) {
    const Value along = cast(range(call.explained(grid[axis])) * call.explained(stride[axis]), DType::Float32);
    return aligned_left(along, 1, 4 - axis) * floats(graph, sides);
  };
  const Value first_cell = graph.constant(grid_anchors(1, 1, call.numbers(2), call.numbers(3), Device::CPU));
  return reshape(positions(0, {0, 1, 0, 1}) + positions(1, {1, 0, 1, 0}) + first_cell, Shape{-1, 4});
}

Value decoded(const Call& call) {
  const Value steps = call.as(0, DType::Float32) / floats(call.graph(), call.numbers(2));
  const Value references = call.as(1, DType::Float32);
  const Value sides = far_corner(references) - corner(references);
  const Value centre = corner(steps) * sides + (corner(references) + sides * 0.5);
  const Value half = node("Exp", {node("Min", {far_corner(steps), like(steps, std::log(62.5))})}) * 0.5 * sides;
  return concat({centre - half, centre + half}, -1);
}

Value clipped(const Call& call) {
  Value ends = node("Gather", {call.as(1, DType::Float32), call.graph().list({1, 0, 1, 0})}, {{"axis", 1}});
  for (int64_t rank = 2; rank < call.rank(0); ++rank) ends = unsqueeze(ends, {1});
  return node("Min", {node("Relu", {call.as(0, DType::Float32)}), ends});
}

Value best_positions(const Call& call) {
  Graph& graph = call.graph();
  const Value scores = call.as(0, DType::Float32);
  const Value count = call.sizes(1);
  // Every valid score ranks above the padding, of which there is enough for a list that is shorter than the count.
  const Value keys = valid_scores(node("Max", {scores, like(scores, -FLT_MAX)}), call.tensor(2));
  const Value pads = concat({graph.list(Shape(2 * call.rank(0) - 1)), count});
  const Values best = graph.add_node("TopK", {node("Pad", {keys, pads, like(keys, -INFINITY)}), count}, {},
                                     {DType::Float32, DType::Int64});
  return where(less(best[0], like(keys, -FLT_MAX)), like(best[1], -1), best[1]);
}

Value suppressed(const Call& call) {
  Graph& graph = call.graph();
  const Value scores = call.as(1, DType::Float32);
  const Value length = size_of(scores, -1);
  const Value lists = concat({graph.list({-1, 1}), length});
  Value keys = reshape(valid_scores(scores, call.tensor(3)), lists);
  if (call.tensor(4).defined()) {
    // Each group becomes a class, in which the other groups' boxes are padding.
    const Value groups = reshape(call.as(4, DType::Int64), lists);
    const Value all = unsqueeze(node("Unique", {reshape(groups, Shape{-1})}), {1});
    keys = valid_scores(keys, node("Equal", {groups, all}, {}, DType::Bool));
  }
  const Value boxes = reshape(call.as(0, DType::Float32), concat({graph.list({-1}), length, graph.list({4})}));
  // Each row has a list, a class and a position.
  const Value chosen =
      node("NonMaxSuppression", {boxes, keys, length, floats(graph, {call.number(2)}), floats(graph, {-FLT_MAX})}, {},
           DType::Int64);
  const Value places = node("Gather", {chosen, graph.list({0, 2})}, {{"axis", 1}});
  const Value kept = node("ScatterND", {expand(graph.scalar(0, DType::Int32), shape_of(boxes, 0, 2)), places,
                                        expand(graph.scalar(1, DType::Int32), size_of(chosen, 0))});
  return reshape(kept, shape_of(scores));
}

Value taken_rows(const Call& call) {
  const Value positions = call.as(1, DType::Int64);
  const Value rows = node("GatherND", {call.tensor(0), unsqueeze(node("Max", {positions, like(positions, 0)}), {2})},
                          {{"batch_dims", 1}});
  return where(aligned_left(less(positions, like(positions, 0)), 2, call.rank(0)), call.as(2, rows.dtype), rows);
}

Value aligned_regions(const Call& call) {
  Graph& graph = call.graph();
  const Values levels = call.tensors(0);
  const Value given = call.as(1, DType::Float32);
  const bool is_by_image = call.rank(1) == 3;
  const Value boxes = is_by_image ? reshape(given, Shape{-1, 4}) : slice(given, 1, 1, 5);
  const Value count = size_of(boxes, 0);
  const Value images =
      is_by_image ? range(count) / size_of(given, 1) : cast(reshape(slice(given, 1, 0, 1), Shape{-1}), DType::Int64);

  const double scale = call.number(3);
  Value level = expand(like(boxes, 0), count);
  if (levels.size() > 1) {
    const Value side = node("Sqrt", {node("Max", {reshape(area(boxes), Shape{-1}), like(boxes, 1)})});
    const Value wanted = node("Floor", {node("Log", {side / 224}) / std::numbers::ln2 + 4 + 1e-6});
    level = node("Clip", {wanted - std::round(-std::log2(scale)), like(boxes, 0), like(boxes, levels.size() - 1)});
  }
  if (const Value valid = call.tensor(6); valid.defined())
    level = where(reshape(valid, Shape{-1}), level, like(level, -1));

  const Shape bins = call.integers(2);
  Value regions = expand(like(boxes, 0), concat({count, size_of(levels[0], 1), graph.list(bins)}));
  for (std::size_t index = 0; index < levels.size(); ++index) {
    const Value is_own = node("Equal", {level, like(level, index)}, {}, DType::Bool);
    const Value own = reshape(node("NonZero", {is_own}, {}, DType::Int64), Shape{-1});
    const Value pooled = node(
        "RoiAlign", {cast(levels[index], DType::Float32), node("Gather", {boxes, own}), node("Gather", {images, own})},
        {{"output_height", bins[0]},
         {"output_width", bins[1]},
         {"sampling_ratio", std::max<int64_t>(call.integer(4), 0)},
         {"spatial_scale", std::ldexp(scale, -static_cast<int>(index))},
         {"coordinate_transformation_mode", call.integer(5) != 0 ? "half_pixel" : "output_half_pixel"}});
    regions = node("ScatterND", {regions, unsqueeze(own, {1}), pooled});
  }
  return regions;
}

}  // namespace

void add_box_forms(Forms& forms) {
  forms.add("box_iou", overlaps);
  forms.add("grid_anchors", anchors);
  forms.add("decode_boxes", decoded);
  forms.add("clip_boxes", clipped);
  forms.add("top_scores", best_positions);
  forms.add("nms", suppressed);
  forms.add("take_rows", taken_rows);
  forms.add("roi_align", aligned_regions);
}

}  // namespace halftone::train::onnx
