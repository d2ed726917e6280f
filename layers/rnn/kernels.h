// The LSTM's portable kernels: a step's gates where a library does the product, and what surrounds the recurrence.
#pragma once

#include "core/kernels/fault.h"
#include "core/kernels/generic.h"
#include "layers/rnn/operands.h"

namespace halftone::detail {

/// An element is a unit of `kSequences` sequences. The running state lives in the tensors that end up holding the last
/// one.
template <class Pass>
struct OneStep : Pass {
  int64_t count = 0;
  int direction = 0;
  int round = 0;                   ///< From 0 to `steps`.
  const float* product = nullptr;  ///< The GEMM of the previous round's result with weight_hh.
};

// These have the layer's type as T, and load all that they need before they store, so that the loads overlap.

/// Round 0 loads the initial state and adds up the biases, and round r computes time step r - 1.
template <class T>
struct ForwardStep : OneStep<LstmForward> {
  static constexpr int kSequences = 1;

  float* bias_sums = nullptr;  ///< [gates, hidden]

  HT_PORTABLE void operator()(int64_t index) const {
    const int sequence = static_cast<int>(index / hidden);
    const int unit = static_cast<int>(index - int64_t{sequence} * hidden);
    const int64_t own = state_of(direction, sequence) * hidden + unit;
    UnitState state;
    if (round == 0) {
      state = initial.at(own);
      for (int gate = 0; gate < kGates && sequence == 0; ++gate)
        bias_sums[gate * hidden + unit] = bias_of(gate * hidden + unit);
    } else {
      state = step(sequence, unit, {to_float(final_hidden.as<T>()[own]), final_cell[own]});
    }
    final_hidden.as<T>()[own] = from_float<T>(state.hidden);
    final_cell[own] = state.cell;
  }

 private:
  HT_PORTABLE UnitState step(int sequence, int unit, const UnitState& earlier) const {
    const int time = time_of(direction, round - 1);
    const int64_t at = slot_of(direction, time, sequence) * hidden;
    Gates sums{};
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      const int row = gate * hidden + unit;
      sums.of[gate] =
          projected[at * kGates + row] + bias_sums[row] + product[int64_t{sequence} * kGates * hidden + row];
    }
    const bool is_active = time < length_of(sequence);
    const UnitState state = is_active ? UnitStep(sums, earlier.cell).state() : earlier;
    output.as<T>()[at + unit] = from_float<T>(is_active ? state.hidden : 0);
    if (!gates) return state;
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate)
      gates.as<T>()[at * kGates + gate * hidden + unit] = from_float<T>(is_active ? sums.of[gate] : 0);
    earlier_hidden.as<T>()[at + unit] = from_float<T>(earlier.hidden);
    earlier_cell[at + unit] = earlier.cell;
    return state;
  }

  HT_PORTABLE float bias_of(int row) const {
    float sum = 0;
    for (const Input& bias : biases[direction]) sum += bias ? bias.get(row) : 0;
    return sum;
  }
};

/// Each round but the last goes one step back.
template <class T>
struct BackwardStep : OneStep<LstmBackward> {
  /// They share the first one's `gate_grad_sums`, which would otherwise be nearly half of this kernel's traffic.
  static constexpr int kSequences = 4;

  HT_PORTABLE void operator()(int64_t index) const {
    const int group = static_cast<int>(index / hidden);
    const int unit = static_cast<int>(index - int64_t{group} * hidden);
    const int first = group * kSequences;
    float* const own_sums = gate_grad_sums + state_of(direction, first) * kGates * hidden + unit;
    Gates sums{};
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) sums.of[gate] = round > 0 ? own_sums[gate * hidden] : 0;
    Loaded loaded[kSequences];
    HT_UNROLL
    for (int i = 0; i < kSequences; ++i) loaded[i] = load(lesser(first + i, batch - 1), unit);

    HT_UNROLL
    for (int i = 0; i < kSequences; ++i) {
      if (first + i >= batch) break;
      const Gates grads = step_back(first + i, unit, loaded[i]);
      HT_UNROLL
      for (int gate = 0; gate < kGates; ++gate) {
        sums.of[gate] += grads.of[gate];
        if (round == 0 && i > 0) own_sums[(i * kGates + gate) * hidden] = 0;
      }
    }
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) own_sums[gate * hidden] = sums.of[gate];
  }

 private:
  struct Loaded {
    UnitState grad;
    bool is_active = false;
    T saved[kGates] = {};
    float cell = 0;
    T given{};
  };

  HT_PORTABLE bool has_step() const { return round < steps; }
  HT_PORTABLE int time() const { return time_of(direction, steps - 1 - round); }

  HT_PORTABLE Loaded load(int sequence, int unit) const {
    const int64_t own = state_of(direction, sequence) * hidden + unit;
    Loaded loaded{round == 0 ? final_grad.at(own)
                             : UnitState{initial_hidden_grad[own] + product[int64_t{sequence} * hidden + unit],
                                         initial_cell_grad[own]}};
    if (!has_step()) return loaded;
    const int64_t at = slot_of(direction, time(), sequence) * hidden;
    loaded.is_active = time() < length_of(sequence);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) loaded.saved[gate] = gates.as<T>()[at * kGates + gate * hidden + unit];
    loaded.cell = earlier_cell[at + unit];
    if (output_grad) loaded.given = output_grad.as<T>()[at + unit];
    return loaded;
  }

  HT_PORTABLE Gates step_back(int sequence, int unit, const Loaded& loaded) const {
    UnitState grad = loaded.grad;
    Gates grads{};
    if (loaded.is_active) {
      const T* const saved = loaded.saved;
      const Gates values{{to_float(saved[0]), to_float(saved[1]), to_float(saved[2]), to_float(saved[3])}};
      grads = UnitSlopes(values, loaded.cell).step_back(grad, to_float(loaded.given));
    }
    const int64_t at = slot_of(direction, time(), sequence) * hidden;
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      if (has_step()) gate_grads.as<T>()[at * kGates + gate * hidden + unit] = from_float<T>(grads.of[gate]);
    }
    const int64_t own = state_of(direction, sequence) * hidden + unit;
    initial_hidden_grad[own] = grad.hidden;
    initial_cell_grad[own] = grad.cell;
    return grads;
  }
};

/// A row is one gate of one unit in one direction, over the batch. Both biases get the same gradient.
struct SumBiasGradients {
  static constexpr bool kHasFewRows = true;

  int64_t count = 0;
  int64_t length = 0;
  int64_t width = 0;  ///< Of a bias.
  const float* gate_grad_sums = nullptr;
  float* grads[kMostDirections][2] = {};

  template <class Team>
  HT_PORTABLE void row(int64_t index, Team team) const {
    const int64_t direction = index / width;
    float sum = 0;
    for (int64_t i = team.lane(); i < length; i += Team::kSize) {
      sum += gate_grad_sums[(direction * length + i) * width + index % width];
    }
    sum = team.reduce(sum, Plus{});
    for (float* grad : grads[direction]) {
      if (grad != nullptr && team.lane() == 0) grad[index % width] = sum;
    }
  }
};

struct CheckLengths {
  int64_t count = 0;
  int steps = 0;
  Input given;
  int* lengths = nullptr;
  Fault fault;

  HT_PORTABLE void operator()(int64_t sequence) const {
    const auto length = given.get<int64_t>(sequence);
    const bool is_valid = length >= 0 && length <= steps;
    if (!is_valid) fault.raise(length, steps);
    lengths[sequence] = is_valid ? static_cast<int>(length) : 0;
  }
};

/// An element is one weight of each direction.
struct StackWeights {
  int64_t count = 0;
  Input parts[kMostDirections];
  Output both;

  HT_PORTABLE void operator()(int64_t index) const {
    const float reverse = parts[1].get(index);
    both.set(index, parts[0].get(index));
    both.set(count + index, reverse);
  }
};

}  // namespace halftone::detail
