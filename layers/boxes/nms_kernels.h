// Non-maximum suppression: all pairs are compared at once, and only the sweep over their bits goes in order.
#pragma once

#include "layers/boxes/box.h"

namespace halftone::detail {

/// Lists of boxes in the order of their scores. A word has a bit for each of 32 boxes that follow each other.
struct RankedLists {
  static constexpr int kWordBits = 32;

  int64_t count = 0;
  int64_t length = 0;
  int64_t words = 0;
  const int64_t* order = nullptr;  ///< [lists, length], ending in -1s.
};

/// Writes bit masks [lists, words, length] of the lower-scored boxes that each box overlaps: the upper triangle only.
struct CompareBoxes : RankedLists {
  float threshold = 0;
  const Box* boxes = nullptr;
  const int64_t* groups = nullptr;
  std::uint32_t* bits = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t place = index % length;
    const int64_t first = index / length % words * kWordBits;
    if (place >= first + kWordBits) return;
    const int64_t start = index / length / words * length;
    const int64_t own = order[start + place];
    std::uint32_t word = 0;
    if (own >= 0) {
      const Box box = boxes[start + own];
      for (int64_t i = greater(first, place + 1); i < lesser(first + kWordBits, length); ++i) {
        const int64_t other = order[start + i];
        if (other < 0) break;
        const bool is_rival = groups == nullptr || groups[start + other] == groups[start + own];
        if (is_rival && overlap(box, boxes[start + other]) > threshold) word |= 1U << (i - first);
      }
    }
    bits[index] = word;
  }
};

/// The greedy pass. A team takes one list and decides 32 boxes at a time. `kept` must start as all false.
struct SweepBoxes : RankedLists {
  const std::uint32_t* bits = nullptr;
  /// [lists, words]. Every member of the team writes each word, so that it only ever reads its own stores.
  std::uint32_t* kept_words = nullptr;
  std::uint8_t* kept = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t list, Team team) const {
    const int64_t* own_order = order + list * length;
    std::uint32_t* settled = kept_words + list * words;
    for (int64_t first = 0; first < length && own_order[first] >= 0; first += kWordBits) {
      const std::uint32_t* column = bits + (list * words + first / kWordBits) * length;
      std::uint32_t gone = 0;
      HT_UNROLL_SOME
      for (int64_t i = team.lane(); i < first; i += Team::kSize) {
        gone |= column[i] * (settled[i / kWordBits] >> i % kWordBits & 1);
      }
      gone = team.reduce(gone, [](std::uint32_t a, std::uint32_t b) { return a | b; });
      const auto members = static_cast<int>(lesser<int64_t>(kWordBits, length - first));
      HT_UNROLL
      for (int i = 0; i < kWordBits; ++i) gone |= column[first + lesser(i, members - 1)] * (~gone >> i & 1);
      settled[first / kWordBits] = ~gone;
      for (int i = team.lane(); i < members; i += Team::kSize) {
        if (own_order[first + i] >= 0) kept[list * length + own_order[first + i]] = ~gone >> i & 1;
      }
    }
  }
};

}  // namespace halftone::detail
