#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/philox.h"

namespace halftone::detail {

/// Forward and backward alike. One index draws 16 bits for each element of a pack, so the mask is never stored.
struct DropElements {
  int64_t count = 0;
  int64_t elements = 0;
  std::uint32_t threshold = 0;  ///< Elements that draw less are dropped.
  float scale = 0;
  const RandomState* random = nullptr;
  Input input;
  Output output;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto width = static_cast<int>(lesser<int64_t>(kPack, elements - index * kPack));
    float values[kPack];
    input.get_pack(index * kPack, 1, width, values);
    const RandomBits bits = random->bits(index);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      // A product, so that a dropped NaN still shows.
      values[i] *= bits.half_word(i) < threshold ? 0 : scale;
    }
    output.set_pack(index * kPack, 1, width, values);
  }
};

}  // namespace halftone::detail
