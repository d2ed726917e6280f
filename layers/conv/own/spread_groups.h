#pragma once

#include "layers/conv/own/gather.h"

namespace halftone::detail {

/// Lays grouped weights [filters, taps, width] out as [filters, taps, kBlock], over the block of channels that holds
/// each filter's group, with zeros for the other groups. One index writes an element.
struct SpreadGroups {
  int64_t count = 0;
  int taps = 0;
  int width = 0;
  Input grouped{};
  Output spread{};

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / kBlock;
    const auto place = static_cast<int>(index % kBlock) - static_cast<int>(row / taps % kBlock) / width * width;
    spread.set(index, place >= 0 && place < width ? grouped.get(row * width + place) : 0.0F);
  }
};

}  // namespace halftone::detail
