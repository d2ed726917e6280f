// What the recurrence of one LSTM layer reads and writes. The products with the layer's input are not its work.
//
// A slot is one sequence at one time in one direction. Tensors of slots are dense [rows, directions, ...], with rows in
// the input's order. States are dense [directions, batch, hidden]. An Input or Output has the layer's type unless it
// says otherwise, and its first element is aligned to 16 bytes.
#pragma once

#include "core/kernels/elements.h"
#include "layers/rnn/cell.h"

namespace halftone::detail {

constexpr int kMostDirections = 2;

struct LstmShape {
  int steps = 0;
  int batch = 0;
  int hidden = 0;
  int directions = 1;
  // How many rows lie between two times, and between two sequences.
  int64_t time_rows = 0;
  int64_t sequence_rows = 0;
  DType dtype = DType::Float32;

  /// Steps count in the order that a direction takes them.
  HT_PORTABLE int time_of(int direction, int step) const { return direction == 0 ? step : steps - 1 - step; }
  HT_PORTABLE int64_t slot_of(int direction, int time, int sequence) const {
    return (time * time_rows + sequence * sequence_rows) * directions + direction;
  }
  HT_PORTABLE int64_t state_of(int direction, int sequence) const { return int64_t{direction} * batch + sequence; }

  double flops() const { return 2.0 * steps * batch * directions * kGates * hidden * hidden; }
};

struct LstmOperands : LstmShape {
  Input weights[kMostDirections];  ///< [gates * hidden, hidden]
  const int* lengths = nullptr;    ///< Null if every sequence has all steps.

  HT_PORTABLE int length_of(int sequence) const { return lengths != nullptr ? lengths[sequence] : steps; }
};

/// States of any floating type and alignment. One that is absent reads as zeros.
struct GivenStates {
  Input hidden;
  Input cell;

  HT_PORTABLE UnitState at(int64_t index) const { return {hidden ? hidden.get(index) : 0, cell ? cell.get(index) : 0}; }
};

struct LstmForward : LstmOperands {
  static constexpr bool kIsBackward = false;

  const float* projected = nullptr;  ///< Slots of [gates, hidden]: the input's part of the gates.
  Input biases[kMostDirections][2];  ///< Of any floating type and alignment, or absent.
  GivenStates initial;
  Output output;  ///< Slots of [hidden].
  Output final_hidden;
  float* final_cell = nullptr;

  // Slots for backward: all three or none. The gates are kept before their activations, since a rounded sigmoid near 1
  // would lose its slope. Past a sequence's length they are 0.
  Output gates;
  Output earlier_hidden;
  float* earlier_cell = nullptr;
};

struct LstmBackward : LstmOperands {
  static constexpr bool kIsBackward = true;

  Input gates;
  const float* earlier_cell = nullptr;
  Input output_grad;  ///< May be absent.
  GivenStates final_grad;
  Output gate_grads;  ///< Slots of [gates, hidden].
  /// States of [gates, hidden]: the same before rounding, summed over time. Only their sum over the sequences is
  /// defined.
  float* gate_grad_sums = nullptr;
  float* initial_hidden_grad = nullptr;
  float* initial_cell_grad = nullptr;
};

}  // namespace halftone::detail
