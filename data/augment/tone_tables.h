// The edits that depend on a whole image's histogram become a table with a result for each byte.
#pragma once

#include "data/augment/photo_record.h"

namespace halftone::detail {

/// An edit's result is clamped and then truncated, as torchvision's is.
HT_PORTABLE std::uint8_t to_level(float value) {
  return static_cast<std::uint8_t>(lesser(greater(value, 0.0F), 255.0F));
}
/// Luma, by ITU-R BT.601, rounded down.
HT_PORTABLE int grey_level(const std::uint8_t* rgb) { return (2989 * rgb[0] + 5870 * rgb[1] + 1140 * rgb[2]) / 10'000; }

/// Fills the tables of those images whose edit in this round needs one. The images have one channel or three.
struct ToneTables {
  static constexpr int kLevels = 256;
  static constexpr int kMostChannels = 3;
  using Histogram = int[kLevels];

  int64_t count = 0;  ///< Of images.
  BatchSize size{};
  int round = 0;
  PhotoRecords records{};
  const std::uint8_t* images = nullptr;
  std::uint8_t* tables = nullptr;  ///< [count, channels, kLevels]

  void cpu() const;
  void gpu(GpuStream stream) const;

  HT_PORTABLE static bool has_table(EditKind kind) {
    return kind == EditKind::Contrast || kind == EditKind::AutoContrast || kind == EditKind::Equalize;
  }

  /// Calls `add(channel, level)` for what a pixel adds to the histograms. Contrast has one histogram, of grey.
  template <class Add>
  HT_PORTABLE void count_pixel(const Edit& edit, const std::uint8_t* pixel, const Add& add) const {
    if (edit.kind == EditKind::Contrast && size.channels == 3) return add(0, grey_level(pixel));
    for (int c = 0; c < size.channels; ++c) add(c, pixel[c]);
  }

  HT_PORTABLE std::uint8_t entry(const Edit& edit, const Histogram* histograms, int channel, int level) const {
    if (edit.kind == EditKind::Contrast) {
      int64_t sum = 0;
      for (int each = 0; each < kLevels; ++each) sum += int64_t{each} * histograms[0][each];
      const float mean = static_cast<float>(sum) / static_cast<float>(size.pixels());
      return to_level(static_cast<float>(level) * edit.amount + mean * (1 - edit.amount));
    }
    const Histogram& counts = histograms[channel];
    int lowest = kLevels;
    int highest = 0;
    int64_t below = 0;
    for (int each = 0; each < kLevels; ++each) {
      if (counts[each] == 0) continue;
      lowest = lesser(lowest, each);
      highest = each;
      if (each < level) below += counts[each];
    }
    if (edit.kind == EditKind::AutoContrast) {
      const int stretched = lowest == highest ? level : (level - lowest) * 255 / (highest - lowest);
      return to_level(static_cast<float>(stretched));
    }
    // The brightest level's pixels end at 255 whatever their number, so the others share the range.
    const int64_t per_level = (size.pixels() - counts[highest]) / 255;
    return static_cast<std::uint8_t>(per_level == 0 ? level
                                                    : lesser<int64_t>((below + per_level / 2) / per_level, 255));
  }
};

}  // namespace halftone::detail
