// What detectors do with boxes, all on the device. A box is x0, y0, x1, y1 in a tensor's last dimension. It may have
// any floating type, and is computed with and returned in FP32. Only take_rows() passes gradients on.
//
// Shapes never depend on values, so a step with them can be captured. Lists are padded to a fixed capacity: a `valid`
// argument (Bool, or undefined for all) tells which entries are real, and a list of positions ends in -1s. What the
// padding holds never changes a result.
#pragma once

#include <halftone/core/tensor.h>
#include <halftone/layers/size2d.h>

#include <array>

namespace halftone {

/// [A, 4] and [B, 4] give [A, B]. Boxes that do not overlap have 0, also if they have no area.
Tensor box_iou(const Tensor& a, const Tensor& b);

/// [height * width * ratios * sizes, 4], in that order, as torchvision's AnchorGenerator makes them: centred on the
/// corners of a grid's cells, with whole half-sides. A ratio is height to width. There are at most 32 in a cell.
Tensor grid_anchors(Size2d grid, Size2d stride, const std::vector<double>& sizes, const std::vector<double>& ratios,
                    std::optional<Device> device = {});

/// Multiply the steps of the centre's x and y, and of the width and height.
using BoxWeights = std::array<double, 4>;

/// The steps from `references`, which are broadcast, to `boxes`. They are 0 where either has no area.
Tensor encode_boxes(const Tensor& boxes, const Tensor& references, const BoxWeights& weights = {1, 1, 1, 1});
/// The inverse. A side grows by a factor of at most 62.5.
Tensor decode_boxes(const Tensor& steps, const Tensor& references, const BoxWeights& weights = {1, 1, 1, 1});
/// Cuts boxes [N, ..., 4] to their images, whose `sizes` are [N, 2]: height, then width.
Tensor clip_boxes(const Tensor& boxes, const Tensor& sizes);

// What match_boxes() gives a candidate that matches no object.
constexpr std::int64_t kBackground = -1;
constexpr std::int64_t kUndecided = -2;

struct MatchOptions {
  double foreground_iou = 0.5;  ///< At least.
  double background_iou = 0.5;  ///< Less than. Candidates between the two, and padding, are undecided.
  /// The candidates that overlap an object most are foreground however little that is.
  bool keep_best = false;
  Tensor valid_candidates{};  ///< [N, K]
  Tensor valid_objects{};     ///< [N, G]
};

/// For candidates [N, K, 4] or [K, 4], the position of the best of their image's `objects` [N, G, 4], as Int64 [N, K].
/// No table of overlaps is stored. An object without an area is an error that names it and its image.
Tensor match_boxes(const Tensor& candidates, const Tensor& objects, const MatchOptions& options = {});

struct SampleOptions {
  double foreground_fraction = 0.5;  ///< At most. Background fills the rest.
  bool random = true;                ///< Otherwise the first ones are taken.
};

/// Draws up to `count` of each image's `matches` [N, K]. Returns positions [N, count], the foreground first.
Tensor sample_matches(const Tensor& matches, std::int64_t count, const SampleOptions& options = {});

/// The positions [..., count] of the highest valid `scores` [..., K], in falling order, and equal ones in their own.
Tensor top_scores(const Tensor& scores, std::int64_t count, const Tensor& valid = {});

/// The entries of `lists` [N, K, ...] at `positions` [N, M], and `fill` where those are negative. Backward takes time
/// in proportion to M^2.
Tensor take_rows(const Tensor& lists, const Tensor& positions, double fill = 0);

struct NmsOptions {
  Tensor valid{};   ///< [..., K]
  Tensor groups{};  ///< Integers [..., K]. Only boxes of one group suppress each other.
};

/// Non-maximum suppression within each list of `boxes` [..., K, 4]. Returns Bool [..., K]: false where a kept box of
/// a higher score overlaps by more than `iou`. A list takes K^2 / 8 bytes of workspace.
Tensor nms(const Tensor& boxes, const Tensor& scores, double iou, const NmsOptions& options = {});

}  // namespace halftone
