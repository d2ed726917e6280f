// The LSTM's portable kernels: a step's gates where a library does the product, and what surrounds the recurrence.
#pragma once

#include "core/kernels/fault.h"
#include "core/kernels/generic.h"
#include "layers/rnn/operands.h"

namespace halftone::detail {

/// An element is a unit of a sequence. The running state lives in the tensors that end up holding the last one.
template <class Pass>
struct OneStep : Pass {
  int64_t count = 0;
  int direction = 0;
  int round = 0;                   ///< From 0 to `steps`.
  const float* product = nullptr;  ///< The GEMM of the previous round's result with weight_hh.
};

/// Round 0 loads the initial state, and round r computes time step r - 1.
struct ForwardStep : OneStep<LstmForward> {
  HT_PORTABLE void operator()(int64_t index) const {
    const int sequence = static_cast<int>(index / hidden);
    const int unit = static_cast<int>(index % hidden);
    const int64_t own = state_of(direction, sequence) * hidden + unit;
    UnitState state = round == 0 ? initial.at(own) : UnitState{final_hidden.input().get(own), final_cell[own]};
    if (round > 0) {
      const int time = time_of(direction, round - 1);
      const int64_t slot = slot_of(direction, time, sequence);
      const bool is_active = time < length_of(sequence);
      Gates sums{};
      HT_UNROLL
      for (int gate = 0; gate < kGates; ++gate) {
        const int64_t place = (slot * kGates + gate) * hidden + unit;
        const float recurrent = product[(int64_t{sequence} * kGates + gate) * hidden + unit];
        if (is_active) sums.of[gate] = projected[place] + bias_of(gate * hidden + unit) + recurrent;
        if (gates) gates.set(place, sums.of[gate]);
      }
      if (gates) {
        earlier_hidden.set(slot * hidden + unit, state.hidden);
        earlier_cell[slot * hidden + unit] = state.cell;
      }
      if (is_active) state = UnitStep(sums, state.cell).state();
      output.set(slot * hidden + unit, is_active ? state.hidden : 0);
    }
    final_hidden.set(own, state.hidden);
    final_cell[own] = state.cell;
  }

 private:
  HT_PORTABLE float bias_of(int row) const {
    float sum = 0;
    for (const Input& bias : biases[direction]) sum += bias ? bias.get(row) : 0;
    return sum;
  }
};

/// Each round but the last goes one step back.
struct BackwardStep : OneStep<LstmBackward> {
  HT_PORTABLE void operator()(int64_t index) const {
    const int sequence = static_cast<int>(index / hidden);
    const int unit = static_cast<int>(index % hidden);
    const int64_t own = state_of(direction, sequence) * hidden + unit;
    UnitState grad =
        round == 0 ? final_grad.at(own) : UnitState{initial_hidden_grad[own] + product[index], initial_cell_grad[own]};
    Gates grads{};
    if (round < steps) grads = step_back(sequence, unit, grad);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      float& sum = gate_grad_sums[(state_of(direction, sequence) * kGates + gate) * hidden + unit];
      sum = (round == 0 ? 0 : sum) + grads.of[gate];
    }
    initial_hidden_grad[own] = grad.hidden;
    initial_cell_grad[own] = grad.cell;
  }

 private:
  HT_PORTABLE Gates step_back(int sequence, int unit, UnitState& grad) const {
    const int time = time_of(direction, steps - 1 - round);
    const int64_t slot = slot_of(direction, time, sequence);
    Gates grads{};
    if (time < length_of(sequence)) {
      Gates saved{};
      HT_UNROLL
      for (int gate = 0; gate < kGates; ++gate) saved.of[gate] = gates.get((slot * kGates + gate) * hidden + unit);
      grads = UnitSlopes(saved, earlier_cell[slot * hidden + unit])
                  .step_back(grad, output_grad ? output_grad.get(slot * hidden + unit) : 0);
    }
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) gate_grads.set((slot * kGates + gate) * hidden + unit, grads.of[gate]);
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
