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

/// The greedy pass. A team takes one list and decides 32 boxes at a time, with one round of loads for each such word.
/// `kept` must start as all false.
struct SweepBoxes : RankedLists {
  static constexpr bool kHasFewRows = true;
  static constexpr bool kHasLongRows = true;

  const std::uint32_t* bits = nullptr;
  /// [lists, words]. Every member of the team writes each word, so that it only ever reads its own stores.
  std::uint32_t* kept_words = nullptr;
  std::uint8_t* kept = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t list, Team team) const {
    constexpr int kLoadsTogether = 8;
    const int64_t* own_order = order + list * length;
    std::uint32_t* settled = kept_words + list * words;
    const auto is_kept = [&](int i) { return settled[i / kWordBits] >> i % kWordBits & 1; };
    int boxes = 0;
    HT_UNROLL_SOME
    for (int64_t i = team.lane(); i < length; i += Team::kSize) boxes += own_order[i] >= 0 ? 1 : 0;
    boxes = team.reduce(boxes, Plus{});
    for (int first = 0; first < boxes; first += kWordBits) {
      const std::uint32_t* column = bits + (list * words + first / kWordBits) * length;
      std::uint32_t among[kWordBits];
      HT_UNROLL
      for (int i = 0; i < kWordBits; ++i) among[i] = column[lesser(first + i, boxes - 1)];
      std::uint32_t gone = 0;
      for (int start = team.lane(); start < first; start += kLoadsTogether * Team::kSize) {
        HT_UNROLL
        for (int turn = 0; turn < kLoadsTogether; ++turn) {
          const int i = lesser(start + turn * Team::kSize, first - 1);
          gone |= column[i] * is_kept(i);
        }
      }
      gone = team.reduce(gone, [](std::uint32_t a, std::uint32_t b) { return a | b; });
      HT_UNROLL
      for (int i = 0; i < kWordBits; ++i) gone |= (gone >> i & 1) != 0 ? 0 : among[i];
      settled[first / kWordBits] = ~gone;
    }
    HT_UNROLL_SOME
    for (int i = team.lane(); i < boxes; i += Team::kSize) kept[list * length + own_order[i]] = is_kept(i);
  }
};

}  // namespace halftone::detail
