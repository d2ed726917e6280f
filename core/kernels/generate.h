// Kernels that make values out of nothing but their index.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/philox.h"

namespace halftone::detail {

struct Iota {
  int64_t count = 0;
  Output output;

  HT_PORTABLE void operator()(int64_t index) const { output.set(index, index); }
};

struct AdvanceGenerator {
  int64_t count = 1;
  std::uint64_t first_stream = 0;
  RandomState* generator = nullptr;
  RandomState* share = nullptr;

  HT_PORTABLE void operator()(int64_t /*index*/) const {
    *share = *generator;
    share->stream += first_stream;
    ++generator->stream;
  }
};

enum class Distribution : std::uint8_t { Uniform, Normal, Integer };

struct Sample {
  int64_t count = 0;
  Distribution distribution = Distribution::Uniform;
  int64_t low = 0;
  std::uint64_t range = 1;
  const RandomState* random = nullptr;
  Output output;

  HT_PORTABLE void operator()(int64_t index) const {
    const RandomBits bits = random->bits(index);
    switch (distribution) {
      case Distribution::Integer: {
        const std::uint64_t drawn = (std::uint64_t{bits.word[0]} << 32 | bits.word[1]) % range;
        return output.set(index, static_cast<int64_t>(static_cast<std::uint64_t>(low) + drawn));
      }
      case Distribution::Normal: {
        constexpr float kTwoPi = 6.283185307F;
        return output.set(index,
                          sqrtf(-2 * logf(1 - unit_float(bits.word[0]))) * cosf(kTwoPi * unit_float(bits.word[1])));
      }
      case Distribution::Uniform: {
        // A half type may round up to 1, which is outside the range.
        const float value = rounded_to(output.dtype, unit_float(bits.word[0]));
        return output.set(index, value < 1 ? value : 0.0F);
      }
    }
  }
};

}  // namespace halftone::detail
