// Looking rows up in a dense table, and summing their gradients without atomics. Backward sorts the lookups by row, so
// that each row's are adjacent and in a fixed order. Its work grows with the lookups plus the table, not their product.
#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/fault.h"

namespace halftone::detail {

struct TableShape {
  int64_t count = 0;
  int64_t rows = 0;
  int64_t features = 0;
  int64_t lookups = 0;
  /// A lookup's key is row << position_bits | position. No two keys are equal, so any sort is stable.
  int position_bits = 0;

  /// A stretch is this many adjacent sorted keys. Summing stretches first spreads a frequent row over many threads.
  static constexpr int64_t kStretch = 32;

  /// For kernels with an element for each pack of each line of features.
  struct Place {
    int64_t line;
    int64_t first;
    int elements;
  };

  HT_PORTABLE int64_t packs() const { return ceil_div<int64_t>(features, kPack); }
  HT_PORTABLE Place place(int64_t index) const {
    const int64_t first = index % packs() * kPack;
    return {index / packs(), first, static_cast<int>(lesser<int64_t>(kPack, features - first))};
  }
  HT_PORTABLE int64_t row_of(int64_t key) const { return key >> position_bits; }
  HT_PORTABLE int64_t position_of(int64_t key) const { return key - (row_of(key) << position_bits); }

  HT_PORTABLE void add_line(const Input& lines, int64_t line, const Place& at, float (&sums)[kPack]) const {
    float values[kPack];
    lines.get_floats(line * features + at.first, at.elements, values);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) sums[i] += values[i];
  }
};

/// How many of `length` sorted keys are less than `key`.
HT_PORTABLE int64_t count_below(const int64_t* keys, int64_t length, int64_t key) {
  int64_t low = 0;
  while (low < length) {
    const int64_t middle = (low + length) / 2;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      length = middle;
    }
  }
  return low;
}

struct LookUpRows : TableShape {
  Input indices;
  Input table;
  Output output;
  Fault fault;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index);
    const auto row = indices.get<int64_t>(at.line);
    float values[kPack];
    if (row >= 0 && row < rows) {
      table.get_floats(row * features + at.first, at.elements, values);
    } else {
      fault.raise(row, rows);
      HT_UNROLL
      for (float& value : values) value = NAN;
    }
    output.set_pack(at.line * features + at.first, 1, at.elements, values);
  }
};

/// Lookups that give no gradient get the row after the last, and so sort to the end.
struct MakeLookupKeys : TableShape {
  int64_t padding_row = -1;
  Input indices;
  int64_t* keys = nullptr;

  HT_PORTABLE void operator()(int64_t position) const {
    const auto row = indices.get<int64_t>(position);
    keys[position] = ((row < 0 || row >= rows || row == padding_row ? rows : row) << position_bits) + position;
  }
};

/// One pass of a merge sort. A key's place among the merged runs is the number of smaller keys in them.
struct MergeKeyRuns : TableShape {
  static constexpr int64_t kRuns = 8;

  int64_t run = 0;  ///< The length of those that are sorted already.
  const int64_t* keys = nullptr;
  int64_t* merged = nullptr;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t begin = index - index % (kRuns * run);
    const int64_t end = lesser(begin + kRuns * run, lookups);
    const int64_t key = keys[index];
    int64_t target = begin;
    for (int64_t first = begin; first < end; first += run)
      target += count_below(keys + first, lesser(run, end - first), key);
    merged[target] = key;
  }
};

/// Finds where each row's keys start in the sorted list. One more entry marks the end.
struct FindRowStarts : TableShape {
  const int64_t* keys = nullptr;
  int64_t* starts = nullptr;

  HT_PORTABLE void operator()(int64_t row) const { starts[row] = count_below(keys, lookups, row << position_bits); }
};

/// Sums the gradients of each stretch whose keys all have one row. Any other stretch gets 0, and is not read again.
struct SumStretches : TableShape {
  const int64_t* keys = nullptr;
  Input grad;
  Output stretch_sums;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index);
    const int64_t* own = keys + at.line * kStretch;
    float sums[kPack] = {};
    if (row_of(own[0]) == row_of(own[kStretch - 1])) {
      HT_UNROLL_SOME
      for (int i = 0; i < kStretch; ++i) add_line(grad, position_of(own[i]), at, sums);
    }
    stretch_sums.set_pack(at.line * features + at.first, 1, at.elements, sums);
  }
};

/// Sums each table row's gradient: the whole stretches among its keys, and the single keys before and after those.
struct SumRowGradients : TableShape {
  const int64_t* keys = nullptr;
  const int64_t* starts = nullptr;
  Input grad;
  Input stretch_sums;
  Output table_grad;

  HT_PORTABLE void operator()(int64_t index) const {
    const Place at = place(index);
    const int64_t begin = starts[at.line];
    const int64_t end = starts[at.line + 1];
    const int64_t first_stretch = ceil_div(begin, kStretch);
    const int64_t end_stretch = greater(end / kStretch, first_stretch);
    float sums[kPack] = {};
    add_keys(begin, lesser(first_stretch * kStretch, end), at, sums);
    HT_UNROLL_SOME
    for (int64_t stretch = first_stretch; stretch < end_stretch; ++stretch) add_line(stretch_sums, stretch, at, sums);
    add_keys(end_stretch * kStretch, end, at, sums);
    table_grad.set_pack(at.line * features + at.first, 1, at.elements, sums);
  }

  HT_PORTABLE void add_keys(int64_t begin, int64_t end, const Place& at, float (&sums)[kPack]) const {
    HT_UNROLL_SOME
    for (int64_t i = begin; i < end; ++i) add_line(grad, position_of(keys[i]), at, sums);
  }
};

}  // namespace halftone::detail
