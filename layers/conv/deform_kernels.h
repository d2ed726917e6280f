// A deformable convolution samples its taps into columns, [groups, output pixels, taps, channels of a group], which
// meet the weights in a matrix product. These kernels make the columns, and take their gradient apart.
//
// A sample is one tap of one output pixel for one group of offsets. They are numbered as the channels-last mask is.
#pragma once

#include "core/kernels/generic.h"
#include "core/kernels/reorder/sort.h"
#include "layers/conv/problem.h"

namespace halftone::detail {

struct Deformation {
  int64_t count = 0;
  ConvProblem conv;
  int offset_groups = 1;
  int vector_width = 1;  ///< The channels that a thread takes: a pack, or as many as lie in one group of either kind.
  Input offset;
  Input mask;

  /// Where a sample reads: between the pixel at (top, left), which may be just outside, and the next ones.
  struct Point {
    bool is_inside;
    int top;
    int left;
    float down;
    float across;

    HT_PORTABLE float weight(int corner) const {
      return (corner / 2 == 1 ? down : 1 - down) * (corner % 2 == 1 ? across : 1 - across);
    }
  };

  HT_PORTABLE int taps() const { return conv.height.kernel * conv.width.kernel; }
  HT_PORTABLE int samples_per_pixel() const { return offset_groups * taps(); }
  HT_PORTABLE int offset_group_size() const { return conv.in_channels / offset_groups; }
  HT_PORTABLE float factor(int sample) const { return mask ? mask.get(sample) : 1; }
  HT_PORTABLE int image_of(int sample) const {
    return sample / samples_per_pixel() / (conv.height.output * conv.width.output);
  }

  HT_PORTABLE Point point_of(int sample) const {
    const auto position = [](const ConvAxis& axis, int output, int tap) {
      return static_cast<float>(output * axis.stride - axis.padding + tap * axis.dilation);
    };
    const int pixel = sample / samples_per_pixel();
    const int tap = sample % taps();
    const float y = position(conv.height, pixel / conv.width.output % conv.height.output, tap / conv.width.kernel) +
                    offset.get(int64_t{2} * sample);
    const float x =
        position(conv.width, pixel % conv.width.output, tap % conv.width.kernel) + offset.get(int64_t{2} * sample + 1);
    if (!(y >= -1 && y < static_cast<float>(conv.height.input) && x >= -1 &&
          x < static_cast<float>(conv.width.input))) {
      // What is not finite stays so, or an overflow in the offsets would go unseen.
      return {false, 0, 0, y - y + x - x, 0};  // NOLINT(misc-redundant-expression)
    }
    return {true, static_cast<int>(floorf(y)), static_cast<int>(floorf(x)), y - floorf(y), x - floorf(x)};
  }

  /// The cells that points fall in, of all images and groups of offsets. The first row and column lie outside.
  HT_PORTABLE int cell_of(int image, int offset_group, int top, int left) const {
    return ((image * offset_groups + offset_group) * (conv.height.input + 1) + top + 1) * (conv.width.input + 1) +
           left + 1;
  }

  HT_PORTABLE int64_t column_of(int sample, int channel) const {
    const int group_size = conv.in_channels / conv.groups;
    return ((channel / group_size * conv.output_pixels() + sample / samples_per_pixel()) * taps() + sample % taps()) *
               group_size +
           channel % group_size;
  }

  /// Zeros outside the image.
  HT_PORTABLE void read_corner(const Input& input, int image, const Point& at, int corner, int channel,
                               float (&values)[kPack]) const {
    const int row = at.top + corner / 2;
    const int column = at.left + corner % 2;
    const bool exists = at.is_inside && row >= 0 && row < conv.height.input && column >= 0 && column < conv.width.input;
    const int64_t pixel = exists ? (int64_t{image} * conv.height.input + row) * conv.width.input + column : 0;
    input.get_floats(pixel * conv.in_channels + channel, exists ? vector_width : 0, values);
  }
};

struct SampleColumns : Deformation {
  Input input;
  Output columns;

  HT_PORTABLE void operator()(int64_t index) const {
    const int threads = offset_group_size() / vector_width;
    const auto sample = static_cast<int>(index / threads);
    const int channel =
        sample / taps() % offset_groups * offset_group_size() + static_cast<int>(index % threads) * vector_width;
    const Point at = point_of(sample);
    float sums[kPack] = {};
    HT_UNROLL
    for (int corner = 0; corner < 4; ++corner) {
      float values[kPack];
      read_corner(input, image_of(sample), at, corner, channel, values);
      const float weight = at.weight(corner) * factor(sample);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sums[i] += weight * values[i];
    }
    columns.set_pack(column_of(sample, channel), 1, vector_width, sums);
  }
};

/// A row is a sample, over its channels.
struct DeformationGradient : Deformation {
  static constexpr bool kHasFewRows = true;

  int64_t length = 0;
  Input input;
  Input column_grads;
  Output offset_grad;
  Output mask_grad;

  /// For each of the four corners, the dot product of its channels with the columns' gradient.
  struct Products {
    float of[4];
  };

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto sample = static_cast<int>(index);
    const Point at = point_of(sample);
    Products sums{};
    for (int part = team.lane(); part < length; part += Team::kSize) {
      const int channel = sample / taps() % offset_groups * offset_group_size() + part * vector_width;
      float grads[kPack];
      column_grads.get_floats(column_of(sample, channel), vector_width, grads);
      HT_UNROLL
      for (int corner = 0; corner < 4; ++corner) {
        float values[kPack];
        read_corner(input, image_of(sample), at, corner, channel, values);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) sums.of[corner] += values[i] * grads[i];
      }
    }
    sums = team.reduce(sums, [](const Products& a, const Products& b) {
      return Products{{a.of[0] + b.of[0], a.of[1] + b.of[1], a.of[2] + b.of[2], a.of[3] + b.of[3]}};
    });
    if (team.lane() != 0) return;
    const float(&p)[4] = sums.of;
    if (offset_grad) {
      offset_grad.set(2 * index, factor(sample) * ((p[2] - p[0]) * (1 - at.across) + (p[3] - p[1]) * at.across));
      offset_grad.set(2 * index + 1, factor(sample) * ((p[1] - p[0]) * (1 - at.down) + (p[3] - p[2]) * at.down));
    }
    if (mask_grad)
      mask_grad.set(index, p[0] * at.weight(0) + p[1] * at.weight(1) + p[2] * at.weight(2) + p[3] * at.weight(3));
  }
};

// The input's gradient is gathered, so that it needs no atomics: the samples are sorted by their cells, and each pixel
// goes through those of the four cells that it is a corner of.

struct CellKeys : Deformation {
  int64_t* keys = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto sample = static_cast<int>(index);
    const Point at = point_of(sample);
    const int cell = cell_of(image_of(sample), sample / taps() % offset_groups, at.top, at.left);
    keys[index] = sort_key(at.is_inside ? -cell : kNoRank, index);
  }
};

/// For each cell, and for the end, how many samples are in earlier ones.
struct CellStarts {
  int64_t count = 0;
  int samples = 0;
  const int64_t* keys = nullptr;
  int* starts = nullptr;

  HT_PORTABLE void operator()(int64_t cell) const {
    starts[cell] = count_above(keys, samples, sort_key(-static_cast<int>(cell), 0));
  }
};

struct GatherInputGradient : Deformation {
  const int64_t* keys = nullptr;
  const int* starts = nullptr;
  Input column_grads;
  Output input_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const int threads = conv.in_channels / vector_width;
    const auto pixel = static_cast<int>(index / threads);
    const int channel = static_cast<int>(index % threads) * vector_width;
    const int column = pixel % conv.width.input;
    const int row = pixel / conv.width.input % conv.height.input;
    const int image = pixel / conv.width.input / conv.height.input;
    float sums[kPack] = {};
    HT_ROLLED
    for (int corner = 0; corner < 4; ++corner) {
      const int cell = cell_of(image, channel / offset_group_size(), row - corner / 2, column - corner % 2);
      for (int place = starts[cell]; place < starts[cell + 1]; ++place) {
        const auto sample = static_cast<int>(position_in(keys[place]));
        const float weight = point_of(sample).weight(corner) * factor(sample);
        float grads[kPack];
        column_grads.get_floats(column_of(sample, channel), vector_width, grads);
        HT_UNROLL
        for (int i = 0; i < kPack; ++i) sums[i] += weight * grads[i];
      }
    }
    input_grad.set_pack(int64_t{pixel} * conv.in_channels + channel, 1, vector_width, sums);
  }
};

}  // namespace halftone::detail
