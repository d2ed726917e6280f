// The recurrence of a small LSTM, in which a thread block takes one sequence in one direction through all its steps.
// So small a product is quicker without tensor cores: a step is then one barrier, and no exchange of partial sums.
//
// Four adjacent threads share a hidden unit, one for each gate. A thread keeps kUnits weights in registers, and
// multiplies them by the previous step's results, which lie in shared memory. Those alternate between two boards.
//
//              a thread's weights        a board
//   forward    the row of its gate       the hidden state [kUnits]
//   backward   a column of its gate's    the gates' gradients [gates, kUnits + 4]
//
// The gap of 4 keeps the four gates on different banks.
// Machine is as in team_block.h.
#pragma once

#include "layers/rnn/operands.h"

namespace halftone::detail {

constexpr int sequence_shared_bytes(int units) { return 2 * kGates * (units + 4) * static_cast<int>(sizeof(float)); }

template <class Machine, class T, int kUnits>
class SequenceBlock {
 public:
  HT_PORTABLE explicit SequenceBlock(const LstmOperands& pass)
      : pass_(pass),
        direction_(Machine::block() / pass.batch),
        sequence_(Machine::block() % pass.batch),
        gate_(Machine::thread() % kGates),
        column_(Machine::thread() / kGates),
        is_real_(column_ < pass.hidden),
        unit_(is_real_ ? column_ : 0),
        length_(pass.length_of(sequence_)),
        state_(pass.state_of(direction_, sequence_) * pass.hidden + unit_) {}

  HT_PORTABLE void run(const LstmForward& pass) {
    const int row = gate_ * pass.hidden + unit_;
    HT_UNROLL
    for (int first = 0; first < kUnits; first += kPack) {
      float values[kPack] = {};
      if (first < pass.hidden) unpack(Machine::template load<Pack<T>>(weights() + row * pass.hidden + first), values);
      HT_UNROLL
      for (int i = 0; i < kPack; ++i) weights_[first + i] = values[i];
    }
    float bias = 0;
    for (const Input& each : pass.biases[direction_]) bias += each ? each.get(row) : 0;
    // Only the first gate's thread keeps the true state.
    const bool keeps_state = is_real_ && gate_ == 0;
    UnitState state = pass.initial.at(state_);
    state.hidden = rounded_to<T>(state.hidden);
    post(0, 0, state.hidden, gate_ == 0);

    const auto fetch = [&](int64_t at) { return Machine::template load<float>(pass.projected + gate_place(at)); };
    for_each_round<false>(fetch, [&](int round, int64_t at, bool is_active, float projected) {
      const float sum = projected + bias + multiply(round, 0);
      const float own = activated(sum);
      const ActivatedGates gates{
          {own, Machine::shuffle_xor(own, 1), Machine::shuffle_xor(own, 2), Machine::shuffle_xor(own, 3)}};
      const UnitState earlier = state;
      const UnitState next = UnitStep(gates, state.cell).state();
      if (is_active) state = {rounded_to<T>(next.hidden), next.cell};
      post(round + 1, 0, state.hidden, gate_ == 0);

      if (keeps_state) store(pass.output, at + unit_, is_active ? state.hidden : 0);
      if (!pass.gates) return;
      if (is_real_) store(pass.gates, gate_place(at), is_active ? sum : 0);
      if (keeps_state) store(pass.earlier_hidden, at + unit_, earlier.hidden);
      if (keeps_state) Machine::store(pass.earlier_cell + at + unit_, earlier.cell);
    });
    if (keeps_state) store(pass.final_hidden, state_, state.hidden);
    if (keeps_state) Machine::store(pass.final_cell + state_, state.cell);
  }

  HT_PORTABLE void run(const LstmBackward& pass) {
    HT_UNROLL
    for (int i = 0; i < kUnits; ++i) {
      const int row = gate_ * pass.hidden + lesser(i, pass.hidden - 1);
      const float weight = to_float(Machine::template load<T>(weights() + row * pass.hidden + unit_));
      weights_[i] = i < pass.hidden ? weight : 0;
    }
    UnitState grad = pass.final_grad.at(state_);
    float sum_over_time = 0;
    post(0, gate_, 0, true);
    const auto from_later_step = [&](int round) {
      float sum = multiply(round, gate_);
      sum += Machine::shuffle_xor(sum, 1);
      return sum + Machine::shuffle_xor(sum, 2);
    };

    struct Saved {
      T gate;
      T output_grad;
      float earlier_cell;
    };
    const auto fetch = [&](int64_t at) {
      return Saved{Machine::template load<T>(pass.gates.as<T>() + gate_place(at)),
                   pass.output_grad ? Machine::template load<T>(pass.output_grad.as<T>() + at + unit_) : T{},
                   Machine::template load<float>(pass.earlier_cell + at + unit_)};
    };
    for_each_round<true>(fetch, [&](int round, int64_t at, bool is_active, const Saved& saved) {
      const UnitSlopes slopes(UnitStep(all_gates(activated(to_float(saved.gate))), saved.earlier_cell),
                              saved.earlier_cell);
      grad.hidden += from_later_step(round);
      UnitState earlier = grad;
      const Gates grads = slopes.step_back(earlier, to_float(saved.output_grad));
      const float first_pair = gate_ % 2 == 0 ? grads.of[0] : grads.of[1];
      const float second_pair = gate_ % 2 == 0 ? grads.of[2] : grads.of[3];
      const float own = !is_active ? 0 : gate_ < 2 ? first_pair : second_pair;
      post(round + 1, gate_, rounded_to<T>(own), true);

      if (is_active) grad = earlier;
      sum_over_time += own;
      if (is_real_) store(pass.gate_grads, gate_place(at), own);
    });
    grad.hidden += from_later_step(pass.steps);
    if (!is_real_) return;
    Machine::store(pass.gate_grad_sums + gate_place(state_ - unit_), sum_over_time);
    if (gate_ == 0) Machine::store(pass.initial_hidden_grad + state_, grad.hidden);
    if (gate_ == 0) Machine::store(pass.initial_cell_grad + state_, grad.cell);
  }

 private:
  /// How many steps' inputs are loaded together, while the steps before them run.
  static constexpr int kAhead = 4;
  struct alignas(16) Four {
    float of[4];
  };

  HT_PORTABLE const T* weights() const { return pass_.weights[direction_].template as<T>(); }
  /// This thread's element of a slot of [gates, hidden]. `at` is where the slot of [hidden] starts.
  HT_PORTABLE int64_t gate_place(int64_t at) const { return at * kGates + (gate_ * pass_.hidden + unit_); }
  HT_PORTABLE static void store(const Output& tensor, int64_t index, float value) {
    Machine::store(tensor.as<T>() + index, from_float<T>(value));
  }
  HT_PORTABLE static char* board(int round, int row) {
    return Machine::shared_memory() + (round % 2 * kGates + row) * (kUnits + 4) * sizeof(float);
  }

  /// Writes the unit's value for that round, if `posts`, and waits for all the others'.
  HT_PORTABLE void post(int round, int row, float value, bool posts) const {
    if (posts) Machine::store(board(round, row) + column_ * sizeof(float), is_real_ ? value : 0.0F);
    Machine::sync_block();
  }

  HT_PORTABLE float multiply(int round, int row) const {
    Four sums{};
    HT_UNROLL
    for (int first = 0; first < kUnits; first += 4) {
      const auto values = Machine::template load<Four>(board(round, row) + first * sizeof(float));
      HT_UNROLL
      for (int i = 0; i < 4; ++i) sums.of[i] = fmaf(weights_[first + i], values.of[i], sums.of[i]);
    }
    return (sums.of[0] + sums.of[1]) + (sums.of[2] + sums.of[3]);
  }

  /// All four threads take the same instructions.
  HT_PORTABLE float activated(float sum) const {
    constexpr int kCandidate = 2;
    const float gate = logistic(gate_ == kCandidate ? 2 * sum : sum);
    return gate_ == kCandidate ? tanh_from(gate, sum) : gate;
  }

  HT_PORTABLE ActivatedGates all_gates(float own) const {
    const float neighbour = Machine::shuffle_xor(own, 1);
    const float even = gate_ % 2 == 0 ? own : neighbour;
    const float odd = gate_ % 2 == 0 ? neighbour : own;
    const float other_even = Machine::shuffle_xor(even, 2);
    const float other_odd = Machine::shuffle_xor(odd, 2);
    return gate_ < 2 ? ActivatedGates{{even, odd, other_even, other_odd}}
                     : ActivatedGates{{other_even, other_odd, even, odd}};
  }

  /// Calls visit(round, at, is within the sequence's length, fetch(at)) for each step, with `at` as in gate_place().
  template <bool kBackward, class Fetch, class Visit>
  HT_PORTABLE void for_each_round(const Fetch& fetch, const Visit& visit) const {
    const int steps = pass_.steps;
    const int first_time = pass_.time_of(direction_, kBackward ? steps - 1 : 0);
    const int time_step = (direction_ == 0) != kBackward ? 1 : -1;
    const int64_t first_at = pass_.slot_of(direction_, first_time, sequence_) * pass_.hidden;
    const int64_t at_step = time_step * pass_.time_rows * pass_.directions * pass_.hidden;
    decltype(fetch(0)) ahead[kAhead];
    HT_UNROLL
    for (int i = 0; i < kAhead; ++i) ahead[i] = fetch(first_at + lesser(i, steps - 1) * at_step);
    HT_ROLLED
    for (int first = 0; first < steps; first += kAhead) {
      decltype(fetch(0)) due[kAhead];
      HT_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        due[i] = ahead[i];
        ahead[i] = fetch(first_at + lesser(first + kAhead + i, steps - 1) * at_step);
      }
      HT_UNROLL
      for (int i = 0; i < kAhead; ++i) {
        const int round = first + i;
        if (round < steps) visit(round, first_at + round * at_step, first_time + round * time_step < length_, due[i]);
      }
    }
  }

  const LstmOperands& pass_;
  int direction_;
  int sequence_;
  int gate_;
  int column_;    ///< Of a board.
  bool is_real_;  ///< Otherwise the thread loads the first unit's values, posts zeros and stores nothing.
  int unit_;
  int length_;
  int64_t state_;
  float weights_[kUnits] = {};
};

/// Calls visit(null pointer to T, integral constant kUnits) for the variant that runs `units`, which is 32 or 64.
template <class Visit>
void visit_sequence_variant(DType dtype, int units, const Visit& visit) {
  visit_half(dtype, [&](auto* type) {
    units == 32 ? visit(type, std::integral_constant<int, 32>()) : visit(type, std::integral_constant<int, 64>());
  });
}

}  // namespace halftone::detail
