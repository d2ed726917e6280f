#include "layers/conv/own/gather.h"

#include <numeric>

namespace halftone::detail {
namespace {

GatherAxis forward_axis(const ConvAxis& axis) {
  GatherAxis made;
  made.positions = Divisor(axis.output);
  made.extent = axis.input;
  made.stride = axis.stride;
  made.lower = -axis.padding;
  made.span = (axis.kernel - 1) * axis.dilation;
  made.kernel = axis.kernel;
  made.offset_step = axis.dilation;
  made.result = axis.output;
  made.taps[0] = {0, axis.kernel, 0};
  return made;
}

/// In a data gradient, input pixel i gets tap r of output (i + padding - r * dilation) / stride, if that divides
/// exactly.
GatherAxis backward_axis(const ConvAxis& axis) {
  GatherAxis made;
  const int common = std::gcd(axis.stride, axis.dilation);
  made.positions = Divisor(ceil_div(axis.input, axis.stride));
  made.extent = axis.output;
  made.kernel = axis.kernel;
  made.tap_step = axis.stride / common;
  made.offset_step = -axis.dilation / common;
  made.result = axis.input;
  made.phases = Divisor(axis.stride);
  int lowest = INT32_MAX;
  int highest = INT32_MIN;
  for (int phase = 0; phase < axis.stride; ++phase) {
    for (int tap = 0; tap < axis.kernel; ++tap) {
      const int distance = phase + axis.padding - tap * axis.dilation;
      if (distance % axis.stride != 0) continue;
      const int offset = distance / axis.stride;
      if (made.taps[phase].count++ == 0) made.taps[phase] = {tap, 1, offset};
      lowest = lesser(lowest, offset);
      highest = greater(highest, offset);
    }
  }
  for (GatherAxis::Taps& taps : made.taps) taps.offset -= lowest;
  made.lower = lowest;
  made.span = highest - lowest;
  return made;
}

/// Widens the grid for a halo. A position plus an offset may wrap into the next line, provided that both the place
/// reached and the one meant are padding. So one line's trailing padding doubles as the next one's leading padding.
void take_in_padding(GatherAxis& axis) {
  const int reach = axis.positions.value() + axis.span;
  const int sharing = greater(axis.extent - axis.lower, reach + axis.lower);
  axis.positions = Divisor(greater(axis.positions.value(), lesser(reach, sharing)));
}

}  // namespace

Gather Gather::over_result(int result_channels) const {
  Gather made = *this;
  for (GatherAxis* axis : {&made.y, &made.x}) {
    const Divisor grid = axis->positions;
    *axis = forward_axis({.input = axis->result, .output = axis->result, .kernel = 1});
    axis->positions = grid;
  }
  made.channels = result_channels;
  made.row_pixels = x.result;
  return made;
}

bool has_gatherable_groups(const ConvProblem& problem) {
  return problem.groups == 1 ||
         (problem.in_channels == problem.out_channels && kBlock % (problem.in_channels / problem.groups) == 0);
}

std::optional<Gather> make_gather(const ConvProblem& problem, ConvPass pass, bool halo, bool may_merge) {
  const ConvAxis& width = problem.width;
  if (greater(problem.height.stride, width.stride) > kLargestOwnStride) return std::nullopt;
  const bool is_backward = pass == ConvPass::DataGradient;
  Gather made;
  made.y = is_backward ? backward_axis(problem.height) : forward_axis(problem.height);
  made.x = is_backward ? backward_axis(width) : forward_axis(width);
  made.images = problem.batch;
  made.channels = is_backward ? problem.out_channels : problem.in_channels;
  made.row_pixels = made.x.extent;
  made.halo = halo;
  made.group_width = problem.groups == 1 ? 0 : problem.in_channels / problem.groups;
  if (may_merge && !made.is_grouped() && !is_backward && made.is_narrow() && width.padding == 0 &&
      width.dilation == 1) {
    made.channels *= width.kernel;
    made.x = forward_axis({width.input - width.kernel + 1, width.output, 1, width.stride});
  }
  if (halo) {
    if (made.y.stride > 1 || made.x.stride > 1 || made.y.span + made.x.span == 0) return std::nullopt;
    take_in_padding(made.y);
    take_in_padding(made.x);
  }
  // Pixels are numbered in 32 bits, with room for what a last tile runs over by.
  constexpr int64_t kMostPixels = int64_t{1} << 30;
  const int64_t positions = int64_t{made.images} * made.y.positions.value() * made.x.positions.value();
  if (greater(greater(problem.input_pixels(), problem.output_pixels()), greater(positions, problem.weight_count())) >
      kMostPixels) {
    return std::nullopt;
  }
  made.positions = static_cast<int>(positions);
  return made;
}

}  // namespace halftone::detail
