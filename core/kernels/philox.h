// Philox-4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): random bits as a pure function of a key and a counter.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

struct RandomBits {
  std::uint32_t word[4];

  /// One of the eight groups of 16 bits. Chosen by value, since an index would put a GPU's array in local memory.
  HT_PORTABLE std::uint32_t half_word(int which) const {
    const std::uint32_t chosen = which < 4 ? (which < 2 ? word[0] : word[1]) : (which < 6 ? word[2] : word[3]);
    return chosen >> 16 * (which % 2) & 0xFFFF;
  }
};

/// The 128-bit counter is `index` (low half) and `stream` (high half).
HT_PORTABLE RandomBits philox(std::uint64_t key, std::uint64_t stream, std::uint64_t index) {
  auto c0 = static_cast<std::uint32_t>(index);
  auto c1 = static_cast<std::uint32_t>(index >> 32);
  auto c2 = static_cast<std::uint32_t>(stream);
  auto c3 = static_cast<std::uint32_t>(stream >> 32);
  auto k0 = static_cast<std::uint32_t>(key);
  auto k1 = static_cast<std::uint32_t>(key >> 32);
  HT_UNROLL
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * c0;
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * c2;
    c0 = static_cast<std::uint32_t>(second >> 32) ^ c1 ^ k0;
    c1 = static_cast<std::uint32_t>(second);
    c2 = static_cast<std::uint32_t>(first >> 32) ^ c3 ^ k1;
    c3 = static_cast<std::uint32_t>(first);
    k0 += 0x9E3779B9;
    k1 += 0xBB67AE85;
  }
  return {{c0, c1, c2, c3}};
}

/// In [0, 1).
HT_PORTABLE float unit_float(std::uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

/// A device's generator. Each random op takes a copy and advances `stream`, which is Philox's subsequence number.
struct RandomState {
  std::uint64_t seed;
  std::uint64_t stream;

  HT_PORTABLE RandomBits bits(int64_t index) const { return philox(seed, stream, static_cast<std::uint64_t>(index)); }
};

}  // namespace halftone::detail
