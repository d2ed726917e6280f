#pragma once

#include "core/kernels/elements.h"
#include "core/kernels/generic.h"
#include "core/kernels/strided.h"

namespace halftone::detail {

/// A value and where it was found, ordered by value and then by earliest index, with NaN as the largest value.
template <class Value>
struct Ranked {
  Value value;
  int64_t index;  ///< Negative for no element.

  HT_PORTABLE bool precedes(const Ranked& other, bool largest) const {
    if (index < 0 || other.index < 0) return index > other.index;
    const bool nan = is_nan(value);
    if (nan != is_nan(other.value)) return nan == largest;
    if (nan || value == other.value) return index < other.index;
    return (value > other.value) == largest;
  }
};

enum class Reducer : std::uint8_t { Sum, Max, Min };

/// One stage of a reduction: each output's elements are cut into chunks, and each chunk gives one partial result.
/// Stages repeat until one chunk is left. That needs no atomics, and rounding errors grow as in a tree.
template <class Value>
struct Reduce {
  int64_t count = 0;   ///< Chunks times outputs.
  int64_t length = 0;  ///< 1 where neighbouring threads should take neighbouring outputs instead of sharing a chunk.
  int64_t outputs = 0;
  int64_t chunk = 0;
  int64_t reduced_count = 0;
  Reducer reducer = Reducer::Sum;
  float divisor = 1;
  Strided<2> kept;  ///< In the input and the output.
  Strided<1> reduced;
  Input input;
  const int64_t* input_index = nullptr;  ///< From the stage before; laid out as the input.
  Output output;                         ///< [chunks, outputs].
  int64_t* output_index = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const int64_t part = index / outputs;
    const auto start = kept.offsets(index - part * outputs);
    const int64_t target = part * outputs + start.of[1];
    const int64_t first = part * chunk + team.lane();
    const int64_t end = lesser(reduced_count, (part + 1) * chunk);

    switch (reducer) {
      case Reducer::Max:
      case Reducer::Min: break;
      case Reducer::Sum: {
        // In FP64, so that the order of the terms does not show. See fusion::kMostExactPoints.
        std::conditional_t<std::is_same_v<Value, float>, double, Value> sum = 0;
        if (std::is_same_v<Value, float> && input.dtype == DType::Float32 && reduced.dims == 1) {
          // With no branch on the type in the loop, the compiler can keep several loads in flight.
          const float* values = input.as<float>() + start.of[0];
          HT_UNROLL_SOME
          for (int64_t i = first; i < end; i += Team::kSize) sum += values[i * reduced.stride[0][0]];
        } else {
          for (int64_t i = first; i < end; i += Team::kSize)
            sum += input.get<Value>(start.of[0] + reduced.offsets(i).of[0]);
        }
        auto result = static_cast<Value>(team.reduce(sum, Plus{}));
        if constexpr (std::is_same_v<Value, float>) result /= divisor;
        if (team.lane() == 0) output.set(target, result);
        return;
      }
    }
    // NaN wins a minimum too.
    const auto better = [largest = reducer == Reducer::Max](const Ranked<Value>& a, const Ranked<Value>& b) {
      return a.precedes(b, largest || is_nan(a.value) || is_nan(b.value)) ? a : b;
    };
    Ranked<Value> best{0, -1};
    for (int64_t i = first; i < end; i += Team::kSize) {
      const int64_t offset = start.of[0] + reduced.offsets(i).of[0];
      best = better(best, {input.get<Value>(offset), input_index != nullptr ? input_index[offset] : i});
    }
    best = team.reduce(best, better);
    if (team.lane() != 0) return;
    output.set(target, best.value);
    if (output_index != nullptr) output_index[target] = best.index;
  }
};

}  // namespace halftone::detail
