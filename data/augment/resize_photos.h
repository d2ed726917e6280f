// The kernel that turns images of any sizes into a batch of one size.
#pragma once

#include "data/augment/photo_record.h"

namespace halftone::detail {

/// Crops, scales with an antialiased bilinear filter, and turns upright. One call makes one 8-bit pixel.
struct ResizePhotos {
  int64_t count = 0;
  BatchSize size{};
  PhotoRecords records{};  ///< The uploaded pixels follow them in the same buffer.
  const std::uint8_t* decoded = nullptr;
  std::uint8_t* images = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t image = index / size.pixels();
    const auto pixel = static_cast<int>(index - image * size.pixels());
    const PhotoView view = records[image].view;
    const bool transposed = view.transpose != 0;
    const int y = transposed ? pixel % size.width : pixel / size.width;
    const int x = transposed ? pixel / size.width : pixel % size.width;
    const Taps rows(view.rows, view.mirror_y != 0 ? (transposed ? size.width : size.height) - 1 - y : y);
    const Taps columns(view.columns, view.mirror_x != 0 ? (transposed ? size.height : size.width) - 1 - x : x);
    const std::uint8_t* source = (view.is_on_device != 0 ? decoded : records.bytes) + view.offset;
    std::uint8_t* target = images + index * size.channels;
    if (view.channels == 3) return filter<3>(source, view, rows, columns, target);
    for (int c = 0; c < size.channels; ++c)
      filter<1>(source + (view.channels == 1 ? 0 : c), view, rows, columns, target + c);
  }

 private:
  /// The inputs under a triangle, along one axis.
  struct Taps {
    HT_PORTABLE Taps(const AxisView& axis, int output)
        : centre(axis.start + (static_cast<float>(output) + 0.5F) * axis.step),
          radius(greater(axis.step, 1.0F)),
          first(greater(static_cast<int>(floorf(centre - radius + 0.5F)), 0)),
          end(lesser(static_cast<int>(floorf(centre + radius + 0.5F)), axis.inputs)) {}
    /// Not normalised.
    HT_PORTABLE float weight(int input) const {
      return greater(radius - fabsf(static_cast<float>(input) + 0.5F - centre), 0.0F);
    }

    float centre;
    float radius;
    int first;
    int end;
  };

  template <int kChannels>
  HT_PORTABLE static void filter(const std::uint8_t* source, const PhotoView& view, const Taps& rows,
                                 const Taps& columns, std::uint8_t* target) {
    float sums[kChannels] = {};
    float total = 0;
    for (int y = rows.first; y < rows.end; ++y) {
      const float row_weight = rows.weight(y);
      const std::uint8_t* input = source + y * view.pitch + int64_t{columns.first} * view.channels;
      for (int x = columns.first; x < columns.end; ++x, input += view.channels) {
        const float weight = row_weight * columns.weight(x);
        total += weight;
        HT_UNROLL
        for (int c = 0; c < kChannels; ++c) sums[c] += weight * static_cast<float>(input[c]);
      }
    }
    HT_UNROLL
    for (int c = 0; c < kChannels; ++c) target[c] = static_cast<std::uint8_t>(lesser(sums[c] / total + 0.5F, 255.0F));
  }
};

}  // namespace halftone::detail
