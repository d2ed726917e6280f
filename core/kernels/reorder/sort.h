// Row-wise top-k and sort, as a multiway merge sort with one launch for each round. A thread takes one key and finds
// its place by a binary search in each other run, so there are no barriers. Runs are cut to k keys as they grow.
//
// A key is an int64 with the rank (what is sorted by) in its high half and its position in the low half, so it is
// unique.
#pragma once

#include <climits>

#include "core/kernels/elements.h"

namespace halftone::detail {

/// Among equal ranks, an earlier position has the larger key.
HT_PORTABLE int64_t sort_key(int rank, int64_t position) { return rank * (int64_t{1} << 32) + (UINT32_MAX - position); }
HT_PORTABLE int rank_in(int64_t key) { return static_cast<int>(key >> 32); }
HT_PORTABLE int64_t position_in(int64_t key) { return UINT32_MAX - (key & UINT32_MAX); }

/// The rank of an element that is masked out. It is below every score's.
constexpr int kNoRank = INT_MIN;

/// Maps a float to an int with the same order. NaN is the largest, and -0 equals 0.
HT_PORTABLE int rank_of(float score) {
  if (is_nan(score)) return INT_MAX;
  const int bits = same_bits<int>(score == 0 ? 0.0F : score);
  return bits < 0 ? bits ^ INT_MAX : bits;
}

/// How many of `count` keys, sorted in descending order, are greater than `key`.
HT_PORTABLE int count_above(const int64_t* keys, int count, int64_t key) {
  int above = 0;
  while (count > 0) {
    const int half = count / 2;
    const bool is_above = keys[above + half] > key;
    above += is_above ? half + 1 : 0;
    count = is_above ? count - half - 1 : half;
  }
  return above;
}

/// A row's layout between rounds: sorted runs, each of which holds the largest `kept` of `span` original keys.
struct Runs {
  int length = 0;
  int kept = 0;
  int span = 1;

  HT_PORTABLE int count() const { return (length - 1) / span + 1; }
  HT_PORTABLE int pitch() const { return lesser(span, kept); }
  HT_PORTABLE int size_of(int run) const { return lesser(pitch(), length - run * span); }
  HT_PORTABLE int64_t row_pitch() const { return int64_t{count()} * pitch(); }
};

/// The first round, whose runs are single keys and need no search.
struct RankKeys {
  static constexpr int kWays = 32;

  int64_t count = 0;
  Runs to;
  const int64_t* keys = nullptr;
  int64_t* merged = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / to.length;
    const auto within = static_cast<int>(index - row * to.length);
    const int members = lesser(kWays, to.length - within / kWays * kWays);
    const int64_t* rivals = keys + index - within % kWays;
    const int64_t key = keys[index];
    int place = 0;
    HT_UNROLL
    for (int i = 0; i < kWays; ++i) place += i < members && rivals[i] > key ? 1 : 0;
    if (place < to.kept) merged[row * to.row_pitch() + within / kWays * to.pitch() + place] = key;
  }
};

/// A later round. Its time is the latency of the searches, so they all advance together.
struct MergeRuns {
  static constexpr int kWays = 8;

  int64_t count = 0;
  Runs from;
  Runs to;
  const int64_t* keys = nullptr;
  int64_t* merged = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t row = index / from.row_pitch();
    const auto within = static_cast<int>(index - row * from.row_pitch());
    const int pitch = from.pitch();
    const int run = within / pitch;
    if (within - run * pitch >= from.size_of(run)) return;
    const int64_t key = keys[index];
    const int first = run / kWays * kWays;
    const int64_t* rivals = keys + (index - within) + first * pitch;
    const int ways = lesser(kWays, from.count() - first);
    int sizes[kWays];
    int above[kWays] = {};
    HT_UNROLL
    for (int way = 0; way < kWays; ++way) sizes[way] = way < ways ? from.size_of(first + way) : 0;
    int step = 1;
    while (step <= pitch / 2) step *= 2;
    // The counts are found from their highest bit down, so their sum only grows.
    int place = 0;
    for (; step > 0 && place < to.kept; step /= 2) {
      int64_t probed[kWays];
      HT_UNROLL
      for (int way = 0; way < kWays; ++way)
        probed[way] = step <= sizes[way] - above[way] ? rivals[way * pitch + above[way] + step - 1] : key;
      HT_UNROLL
      for (int way = 0; way < kWays; ++way) {
        const int more = probed[way] > key ? step : 0;
        above[way] += more;
        place += more;
      }
    }
    if (place < to.kept) merged[row * to.row_pitch() + run / kWays * to.pitch() + place] = key;
  }
};

struct ScoreKeys {
  int64_t count = 0;
  int64_t length = 0;
  bool largest = true;
  Input scores;
  const std::uint8_t* valid = nullptr;  ///< Null for all.
  int64_t* keys = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int rank = rank_of(scores.get(index));
    keys[index] = sort_key(valid != nullptr && valid[index] == 0 ? kNoRank : largest ? rank : -rank, index % length);
  }
};

/// Rows of `wanted` positions from rows of `kept` keys, with -1 for what is left out or not there.
struct KeyPositions {
  int64_t count = 0;
  int64_t wanted = 0;
  int64_t kept = 0;
  const int64_t* keys = nullptr;
  int64_t* positions = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t place = index % wanted;
    const int64_t key = place < kept ? keys[index / wanted * kept + place] : sort_key(kNoRank, 0);
    positions[index] = rank_in(key) == kNoRank ? -1 : position_in(key);
  }
};

}  // namespace halftone::detail
