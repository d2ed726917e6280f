// ROIAlign over channels-last maps. A thread has a pack of channels, or in backward several.
//
// Backward gathers: each pixel sums the gradients from the boxes that cover it, in FP32 and in the boxes' order, and is
// stored once. That takes no atomics, and no FP32 copy of the maps.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/fault.h"
#include "layers/roi/sampling.h"

namespace halftone::detail {

struct Pyramid {
  static constexpr int kMostLevels = 8;
  static constexpr int kTile = 8;  ///< The side in pixels of the tiles of TileBits.

  struct Level {
    int height = 0;
    int width = 0;
    // Where this level starts, when the pixels and the tiles of all levels and images are numbered in one sequence.
    int64_t first_pixel = 0;
    int64_t first_tile = 0;

    HT_PORTABLE int tiles_down() const { return ceil_div(height, kTile); }
    HT_PORTABLE int tiles_across() const { return ceil_div(width, kTile); }
  };

  int64_t count = 0;
  int images = 0;
  int channels = 0;
  int bins_down = 0;
  int bins_across = 0;
  int level_count = 0;
  Level levels[kMostLevels + 1];  ///< One more marks the end.

  HT_PORTABLE int packs() const { return ceil_div(channels, kPack); }
  HT_PORTABLE int level_at(int64_t index, int64_t Level::*first) const {
    int level = 0;
    while (index >= levels[level + 1].*first) ++level;
    return level;
  }
};

struct PlaceRois : Pyramid {
  int64_t per_image = 0;  ///< 0 if each box starts with its image's number.
  float scale = 0;
  float first_level = 0;  ///< The first level's scale is 2 to minus this.
  int sampling_ratio = 0;
  bool aligned = false;
  const float* boxes = nullptr;
  Validity valid;
  Roi* rois = nullptr;
  Fault bad_image;
  Fault not_finite;

  HT_PORTABLE void operator()(int64_t index) const {
    rois[index] = {};
    if (!valid[index]) return;
    const float* given = per_image > 0 ? boxes + 4 * index : boxes + 5 * index + 1;
    const Box box{given[0], given[1], given[2], given[3]};
    const int64_t own_image = per_image > 0 ? index / per_image : 0;
    const float image = per_image > 0 ? static_cast<float>(own_image) : given[-1];
    if (!(image >= 0 && image < static_cast<float>(images)) || image != floorf(image))
      return bad_image.raise(index, images);
    if (!box.has_finite_sides()) return not_finite.raise(index, 0);

    constexpr float kSideAtLevel4 = 224;
    const float wanted = floorf(4 + log2f(sqrtf(box.area()) / kSideAtLevel4) + 1e-6F);
    const int level = RoiAxis::within(wanted - first_level, 0, level_count - 1);
    const float to_map = scale / static_cast<float>(1 << level);
    rois[index] = {static_cast<int>(image),
                   level,
                   {rounded_product(box.y0, to_map), rounded_product(box.y1, to_map), bins_down, levels[level].height,
                    sampling_ratio, aligned},
                   {rounded_product(box.x0, to_map), rounded_product(box.x1, to_map), bins_across, levels[level].width,
                    sampling_ratio, aligned}};
  }
};

struct AlignRois : Pyramid {
  const Roi* rois = nullptr;
  Input maps[kMostLevels];
  Output output;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t bin = index / packs();
    const int first = static_cast<int>(index - bin * packs()) * kPack;
    const int elements = lesser(kPack, channels - first);
    const int64_t which = bin / (bins_down * bins_across);
    const auto within = static_cast<int>(bin - which * bins_down * bins_across);
    const Roi roi = rois[which];
    const Input map = maps[roi.level];
    float sums[kPack] = {};
    roi.visit_bin(within / bins_across, within % bins_across, [&](int row, int column, float weight) {
      float values[kPack];
      map.get_floats(((int64_t{roi.image} * roi.y.pixels + row) * roi.x.pixels + column) * channels + first, elements,
                     values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sums[i] += weight * values[i];
    });
    HT_UNROLL
    for (float& sum : sums) sum *= roi.share();
    output.set_pack(bin * channels + first, 1, elements, sums);
  }
};

/// A bit mask [tiles, words] of the boxes that may touch each tile, so that a pixel visits only those in backward.
struct TileBits : Pyramid {
  static constexpr int kWordBits = 32;

  int64_t roi_count = 0;
  int words = 0;
  const Roi* rois = nullptr;
};

struct MarkTiles : TileBits {
  std::uint32_t* bits = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    // Neighbouring threads take neighbouring tiles, and so read the same boxes.
    const int64_t tiles = levels[level_count].first_tile;
    const int64_t tile = index % tiles;
    const int64_t first = index / tiles * kWordBits;
    const int level = level_at(tile, &Level::first_tile);
    const Level& own = levels[level];
    const int64_t tile_row = (tile - own.first_tile) / own.tiles_across();
    const auto meets = [](const Span& reach, int64_t place) {
      return reach.first / kTile <= place && place <= reach.last / kTile;
    };
    std::uint32_t word = 0;
    for (int64_t i = first; i < lesser(first + kWordBits, roi_count); ++i) {
      const Roi& roi = rois[i];
      if (roi.level == level && roi.image == tile_row / own.tiles_down() &&
          meets(roi.y.reach(), tile_row % own.tiles_down()) &&
          meets(roi.x.reach(), (tile - own.first_tile) % own.tiles_across())) {
        word |= 1U << (i - first);
      }
    }
    bits[tile * words + index / tiles] = word;
  }
};

HT_PORTABLE int lowest_bit(std::uint32_t word) {
#ifdef __CUDA_ARCH__
  return __ffs(static_cast<int>(word)) - 1;
#else
  return __builtin_ctz(word);
#endif
}

struct AlignRoisBackward : TileBits {
  static constexpr int kWordsTogether = 4;  ///< `words` is a multiple of this.
  struct alignas(16) SomeWords {
    std::uint32_t of[kWordsTogether];
  };

  /// A pixel's weights cost more than its sums, so a thread uses them for several packs. They are a row of threads
  /// apart, so that neighbouring threads read neighbouring packs.
  static constexpr int kPacksTogether = 4;
  using Sums = float[kPacksTogether][kPack];
  HT_PORTABLE int pixel_threads() const { return ceil_div(packs(), kPacksTogether); }

  const SomeWords* bits = nullptr;
  Input grad;
  bool has_whole_packs = false;  ///< Every thread has kPacksTogether whole, aligned packs.
  Output map_grads[kMostLevels];

  HT_PORTABLE void operator()(int64_t index) const {
    // The last levels come first, since their pixels are under the most boxes.
    const int64_t pixel = (count - 1 - index) / pixel_threads();
    const int first = static_cast<int>(count - 1 - index - pixel * pixel_threads()) * kPack;
    const int level = level_at(pixel, &Level::first_pixel);
    if (!map_grads[level]) return;
    const Level& own = levels[level];
    const auto within = static_cast<int>(pixel - own.first_pixel);
    const int column = within % own.width;
    const int row = within / own.width % own.height;
    const int image = within / own.width / own.height;
    const int64_t tile =
        own.first_tile + (image * own.tiles_down() + row / kTile) * own.tiles_across() + column / kTile;
    Sums sums = {};
    for (int word = 0; word < words; word += kWordsTogether) {
      const SomeWords some = bits[(tile * words + word) / kWordsTogether];
      if ((some.of[0] | some.of[1] | some.of[2] | some.of[3]) == 0) continue;
      HT_ROLLED
      for (int part = 0; part < kWordsTogether; ++part) {
        for (std::uint32_t left = bits[(tile * words + word) / kWordsTogether].of[part]; left != 0; left &= left - 1) {
          add_roi(int64_t{word + part} * kWordBits + lowest_bit(left), row, column, first, sums);
        }
      }
    }
    for_packs(first, [&](int pack, int channel, int elements) {
      map_grads[level].set_pack(int64_t{within} * channels + channel, 1, elements, sums[pack]);
    });
  }

 private:
  template <class Use>
  HT_PORTABLE void for_packs(int first, const Use& use) const {
    HT_UNROLL
    for (int pack = 0; pack < kPacksTogether; ++pack) {
      const int channel = first + pack * pixel_threads() * kPack;
      if (channel < channels) use(pack, channel, lesser(kPack, channels - channel));
    }
  }

  /// Where all packs are whole, their loads go out together.
  template <class T>
  HT_PORTABLE void add_whole_packs(const T* first, float weight, Sums& sums) const {
    Pack<T> loaded[kPacksTogether];
    HT_UNROLL
    for (int pack = 0; pack < kPacksTogether; ++pack) loaded[pack] = load_pack(first + pack * pixel_threads() * kPack);
    HT_UNROLL
    for (int pack = 0; pack < kPacksTogether; ++pack) {
      float values[kPack];
      unpack(loaded[pack], values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sums[pack][i] += weight * values[i];
    }
  }

  HT_PORTABLE void add_bin(int64_t start, int first, float weight, Sums& sums) const {
    if (has_whole_packs && grad.dtype == DType::Float16)
      return add_whole_packs(grad.as<Float16>() + start + first, weight, sums);
    if (has_whole_packs && grad.dtype == DType::BFloat16)
      return add_whole_packs(grad.as<BFloat16>() + start + first, weight, sums);
    for_packs(first, [&](int pack, int channel, int elements) {
      float values[kPack];
      grad.get_floats(start + channel, elements, values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sums[pack][i] += weight * values[i];
    });
  }

  HT_PORTABLE void add_roi(int64_t which, int row, int column, int first, Sums& sums) const {
    const Roi roi = rois[which];
    const Span near_row = roi.y.samples_near({row, row});
    const Span near_column = roi.x.samples_near({column, column});
    if (near_row.last < near_row.first || near_column.last < near_column.first) return;
    const Span down = roi.y.bins_of(near_row);
    const Span across = roi.x.bins_of(near_column);
    for (int bin_y = down.first; bin_y <= down.last; ++bin_y) {
      const float row_weight = roi.y.weight_of(row, bin_y, near_row) * roi.share();
      for (int bin_x = across.first; bin_x <= across.last && row_weight != 0; ++bin_x) {
        const float weight = row_weight * roi.x.weight_of(column, bin_x, near_column);
        if (weight != 0) add_bin(((which * bins_down + bin_y) * bins_across + bin_x) * channels, first, weight, sums);
      }
    }
  }
};

}  // namespace halftone::detail
