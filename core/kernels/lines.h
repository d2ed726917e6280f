// Softmax, top-k and gather. A line is the elements along the op's dimension: `length` of them, `step` apart.
#pragma once

#include <cfloat>

#include "core/kernels/fault.h"
#include "core/kernels/reduce.h"

namespace halftone::detail {

template <int kOperands>
struct Lines {
  int64_t count = 0;
  int64_t length = 0;  ///< Of the first operand's lines.
  Strided<kOperands> starts;
  int64_t step[kOperands] = {};
};

/// Up to kPack consecutive positions of a line.
struct LinePack {
  int64_t first;
  int count;

  /// The values past `count` become 0.
  HT_PORTABLE void get(const Input& input, int64_t start, int64_t step, float (&values)[kPack]) const {
    if (step == 1) return input.get_floats(start + first, count, values);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) values[i] = i < count ? input.get(start + (first + i) * step) : 0;
  }
  HT_PORTABLE void set(const Output& output, int64_t start, int64_t step, const float (&values)[kPack]) const {
    if (step == 1 && count == kPack && (start + first) % kPack == 0)
      return output.set_pack(start + first, 1, kPack, values);
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      if (i < count) output.set(start + (first + i) * step, values[i]);
    }
  }
};

/// Lines of floats, which a team takes in packs.
template <int kOperands>
struct PackedLines : Lines<kOperands> {
  static constexpr bool kHasLongRows = true;
  static constexpr int64_t kShortestLongLine = 256;

  /// A long line's first pack is cut short so that the others are aligned, since a vocabulary can have any size.
  /// `start` is the first operand's.
  template <class Team, class Visit>
  HT_PORTABLE void for_each_pack(int64_t start, Team team, const Visit& visit) const {
    const int64_t skew = this->step[0] == 1 && this->length >= kShortestLongLine ? start % kPack : 0;
    for (int64_t at = team.lane() * kPack - skew; at < this->length; at += Team::kSize * kPack) {
      const int64_t first = greater<int64_t>(at, 0);
      visit(LinePack{first, static_cast<int>(lesser(at + kPack, this->length) - first)});
    }
  }
};

/// exp(x - largest) summed over a line is in [1, length], so it can neither overflow nor vanish.
struct alignas(8) Normaliser {
  float largest;
  float log_sum;

  HT_PORTABLE float log_probability(float logit) const { return logit - largest - log_sum; }
};

/// Of the first operand's line, in one pass: each thread rescales its sum as its largest value rises.
template <int kOperands, class Team>
HT_PORTABLE Normaliser normaliser_of(const PackedLines<kOperands>& lines, const Input& logits, int64_t start,
                                     Team team) {
  // Starting at minus infinity would turn masked logits into NaN. A NaN logit reaches the sum by its own term.
  float largest = -FLT_MAX;
  float sum = 0;
  lines.for_each_pack(start, team, [&](LinePack pack) {
    float values[kPack];
    pack.get(logits, start, lines.step[0], values);
    const float before = largest;
    HT_UNROLL
    for (int i = 0; i < kPack; ++i) {
      values[i] = i < pack.count ? values[i] : -INFINITY;
      largest = fmaxf(largest, values[i]);
    }
    float terms = 0;
    HT_UNROLL
    for (const float value : values) terms += expf(value - largest);
    sum = fmaf(sum, expf(before - largest), terms);
  });
  const float overall = team.reduce(largest, Largest{});
  return {overall, logf(team.reduce(sum * expf(largest - overall), Plus{}))};
}

struct Softmax : PackedLines<2> {
  bool logarithm = false;
  Input input;
  Output output;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const Normaliser normaliser = normaliser_of(*this, input, start.of[0], team);
    for_each_pack(start.of[0], team, [&](LinePack pack) {
      float values[kPack];
      pack.get(input, start.of[0], step[0], values);
      HT_UNROLL
      for (float& value : values)
        value = logarithm ? normaliser.log_probability(value) : expf(normaliser.log_probability(value));
      pack.set(output, start.of[1], step[1], values);
    });
  }
};

struct SoftmaxBackward : PackedLines<3> {
  bool logarithm = false;
  Input result;
  Input grad;
  Output input_grad;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    float ys[kPack] = {};
    float grads[kPack];
    float sum = 0;
    for_each_pack(start.of[0], team, [&](LinePack pack) {
      pack.get(grad, start.of[1], step[1], grads);
      if (!logarithm) pack.get(result, start.of[0], step[0], ys);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) sum += grads[i] * (logarithm ? 1 : ys[i]);
    });
    sum = team.reduce(sum, Plus{});
    for_each_pack(start.of[0], team, [&](LinePack pack) {
      pack.get(grad, start.of[1], step[1], grads);
      pack.get(result, start.of[0], step[0], ys);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) grads[i] = logarithm ? grads[i] - expf(ys[i]) * sum : ys[i] * (grads[i] - sum);
      pack.set(input_grad, start.of[2], step[2], grads);
    });
  }
};

/// Top-k by selection, for small k: each of k scans of the line finds the best element after the previous scan's.
template <class Value>
struct SelectTop : Lines<2> {
  int64_t k = 0;
  bool largest = true;
  Input input;
  int64_t* indices = nullptr;

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const auto start = starts.offsets(index);
    const auto better = [order = largest](const Ranked<Value>& a, const Ranked<Value>& b) {
      return a.precedes(b, order) ? a : b;
    };
    Ranked<Value> previous{0, -1};
    for (int64_t round = 0; round < k; ++round) {
      Ranked<Value> best{0, -1};
      for (int64_t i = team.lane(); i < length; i += Team::kSize) {
        const Ranked<Value> candidate{input.get<Value>(start.of[0] + i * step[0]), i};
        if (round == 0 || previous.precedes(candidate, largest)) best = better(best, candidate);
      }
      previous = team.reduce(best, better);
      if (team.lane() == 0) indices[start.of[1] + round * step[1]] = previous.index;
    }
  }
};

/// One thread for each element of the result, so that a few long lines fill a GPU too. `places` has the strides of the
/// index, the output and the source, in that order.
struct GatherElements {
  int64_t count = 0;
  Strided<3> places;  ///< The source's step along the dimension is left out.
  int64_t source_step = 0;
  int64_t source_length = 0;
  Input index;
  Output output;
  Input source;
  Fault fault;

  HT_PORTABLE void operator()(int64_t element) const {
    const auto at = places.offsets(element);
    const auto position = index.get<int64_t>(at.of[0]);
    if (position < 0 || position >= source_length) {
      fault.raise(position, source_length);
      output.set(at.of[1], is_floating(output.dtype) ? NAN : 0.0F);
    } else if (is_floating(output.dtype)) {
      output.set(at.of[1], source.get(at.of[2] + position * source_step));
    } else {
      output.set(at.of[1], source.get<int64_t>(at.of[2] + position * source_step));
    }
  }
};

/// The operands are the index, the source and the target. With one thread for a line, repeated indices are taken in
/// order. With one for each element, which only a GPU uses, they are added by atomics in any order.
template <class Value>
struct Scatter : Lines<3> {
  int64_t threads_per_line = 1;
  int64_t target_length = 0;
  bool adds = false;
  Input index;
  Input source;
  Value* target = nullptr;
  Fault fault;

  HT_PORTABLE void operator()(int64_t thread) const {
    const auto start = starts.offsets(thread / threads_per_line);
    for (int64_t i = thread % threads_per_line; i < length; i += threads_per_line) {
      const auto position = index.get<int64_t>(start.of[0] + i * step[0]);
      if (position >= 0 && position < target_length) {
        place(target + start.of[2] + position * step[2], source.get<Value>(start.of[1] + i * step[1]));
      } else if (fault.slot != nullptr) {
        fault.raise(position, target_length);
      }
    }
  }

 private:
  HT_PORTABLE void place(Value* at, Value value) const {
#ifdef __CUDA_ARCH__
    if (adds && threads_per_line > 1) {
      using Word = std::conditional_t<std::is_same_v<Value, float>, float, unsigned long long>;
      atomicAdd(reinterpret_cast<Word*>(at), static_cast<Word>(value));
      return;
    }
#endif
    *at = adds ? *at + value : value;
  }
};

struct CheckPositions {
  int64_t count = 0;
  int64_t size = 0;
  bool wraps = false;
  Input given;
  int64_t* positions = nullptr;
  Fault fault;

  HT_PORTABLE void operator()(int64_t index) const {
    const auto value = given.get<int64_t>(index);
    const int64_t position = wraps && value < 0 ? value + size : value;
    const bool is_inside = position >= 0 && position < size;
    if (!is_inside) fault.raise(value, size);
    positions[index] = is_inside ? position : 0;
  }
};

/// An element is one stretch of a line. `totals` and `starts_of_stretches` are [lines, stretches], and like `output`
/// may be absent.
template <class Value>
struct RunningSums : Lines<2> {
  static constexpr int64_t kStretch = 128;
  Input input;
  const Value* starts_of_stretches = nullptr;  ///< The running sums of the totals.
  Value* totals = nullptr;
  Output output;

  HT_PORTABLE int64_t stretches() const { return (length + kStretch - 1) / kStretch; }

  HT_PORTABLE void operator()(int64_t index) const {
    const auto start = starts.offsets(index / stretches());
    const int64_t first = index % stretches() * kStretch;
    const Value before = starts_of_stretches != nullptr && first > 0 ? starts_of_stretches[index - 1] : 0;
    Value sum = 0;
    for (int64_t i = first; i < lesser(first + kStretch, length); ++i) {
      sum += input.get<Value>(start.of[0] + i * step[0]);
      if (output.data != nullptr) output.set(start.of[1] + i * step[1], before + sum);
    }
    if (totals != nullptr) totals[index] = sum;
  }
};

}  // namespace halftone::detail
