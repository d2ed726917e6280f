// A thread's work in the persistent kernel: the state of two neighbouring units of one sequence, in registers from the
// first step to the last. Each pass also says how its weights are read. See teams.h, and team_block.h for a Machine.
//
// A round calls post(), then meanwhile() while the other blocks post, then absorb() with the product. Whatever does not
// depend on the product is done in meanwhile(), and what that loads is not used until a round later.
#pragma once

#include "layers/rnn/teams.h"

namespace halftone::detail {

struct alignas(8) FloatPair {
  float of[2];
};

/// Eight halves.
struct alignas(16) Words {
  std::uint32_t of[4];
};

/// A lane's part of a tile of weights: a pack along K, from the rows of each of two adjacent units. Indices past the
/// real units are clamped, which spares a branch: such rows go unused, and such columns are multiplied by zeros.
struct RowPacks {
  Words of[2];
};

template <class T>
HT_PORTABLE std::uint32_t halves_of(float first, float second) {
#ifdef __CUDA_ARCH__
  return pair_of<T>(first, second);
#else
  return from_float<T>(first).bits | std::uint32_t{from_float<T>(second).bits} << 16;
#endif
}

template <class T>
HT_PORTABLE float half_of(std::uint32_t halves, int which) {
  return to_float(T{static_cast<std::uint16_t>(halves >> 16 * which)});
}

struct PairPlace {
  int direction;
  int sequence;
  int unit;     ///< The first of the two.
  bool exists;  ///< Otherwise the pair posts zeros.
  int length;
};

/// A pair's offsets in the per-step tensors (see operands.h). They advance by additions, because a small layer's time
/// is bound by the number of instructions in a round.
class PairRounds {
 public:
  template <class Pass>
  HT_PORTABLE PairRounds(const Pass& pass, const PairPlace& at) {
    const bool goes_up = (at.direction == 0) != Pass::kIsBackward;
    const int64_t first = pass.slot_of(at.direction, goes_up ? 0 : pass.steps - 1, at.sequence) * pass.hidden;
    units_ = first + at.unit;
    gates_ = first * kGates + at.unit;
    stride_ = (goes_up ? 1 : -1) * pass.slot_of(0, 1, 0) * pass.hidden;
    first_active_ = goes_up ? 0 : pass.steps - at.length;
    length_ = at.length;
  }

  // The offset `ahead` rounds from now, in a tensor with an element for each unit, or for each gate.
  HT_PORTABLE int64_t units(int ahead) const { return units_ + ahead * stride_; }
  HT_PORTABLE int64_t gates(int ahead) const { return gates_ + ahead * stride_ * kGates; }
  HT_PORTABLE void advance() {
    units_ = units(1);
    gates_ = gates(1);
#ifdef __CUDA_ARCH__
    // Opaque to the compiler, which would otherwise recompute them from the round's number by multiplying.
    asm("" : "+l"(units_), "+l"(gates_), "+l"(stride_));
#endif
  }
  HT_PORTABLE bool is_active(int round) const { return static_cast<unsigned>(round - first_active_) < length_; }

 private:
  int64_t units_;
  int64_t gates_;
  int64_t stride_;
  int first_active_;
  unsigned length_;
};

/// The board is in the order that warps read it: [chunk, column, sequence in the column, pack in the chunk].
HT_PORTABLE int board_offset(int pack, int sequence, int columns) {
  constexpr int kPacks = kChunkK / kPack;
  return ((pack / kPacks * columns * kColumnWidth + sequence) * kPacks + pack % kPacks) *
         static_cast<int>(sizeof(Words));
}

/// K is the hidden units. A warp's four tiles are the four gates of the same 16 units.
template <class Machine, class T>
class ForwardPair {
 public:
  using Pass = LstmForward;
  static constexpr int kSums = kGates;

  HT_PORTABLE static RowPacks weights(const Pass& pass, int direction, int first_unit, int row, int pack) {
    const int unit = lesser(first_unit + row / (kGates * kTileRows) * kTileRows + row % kTileRows, pass.hidden - 2);
    const int64_t gate_row = row / kTileRows % kGates * pass.hidden + unit;
    const T* first =
        pass.weights[direction].template as<T>() + gate_row * pass.hidden + lesser(pack * kPack, pass.hidden - kPack);
    return {{Machine::template load<Words>(first), Machine::template load<Words>(first + pass.hidden)}};
  }

  /// Where a unit of the block has the first of its sums. The others follow a tile apart.
  HT_PORTABLE static int row_of(int unit) { return unit / kTileRows * kGates * kTileRows + unit % kTileRows; }

  HT_PORTABLE static int post_offset(int unit, int sequence, int columns) {
    return board_offset(unit / kPack, sequence, columns) + unit % kPack * 2;
  }

  HT_PORTABLE ForwardPair(const Pass& pass, const PairPlace& at) : pass_(pass), at_(at), rounds_(pass, at) {
    if (!at.exists) return;
    fetch(0);
    HT_UNROLL
    for (int i = 0; i < 2; ++i) state_[i] = pass.initial.at(own_state() + i);
    for (const Input& bias : pass.biases[at.direction]) {
      // The type is told apart once, so that the loads go out together.
      static_assert(kFloatingDTypes == 3, "add a branch for the new type");
      if (bias && bias.dtype == DType::Float32) add_bias(bias.as<float>());
      if (bias && bias.dtype == DType::Float16) add_bias(bias.as<Float16>());
      if (bias && bias.dtype == DType::BFloat16) add_bias(bias.as<BFloat16>());
    }
  }

  HT_PORTABLE void post(char* place) const { Machine::store(place, hidden()); }

  HT_PORTABLE void meanwhile(int step) {
    if (!at_.exists) return;
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      known_[gate] = {{fetched_[gate].of[0] + bias_[gate].of[0], fetched_[gate].of[1] + bias_[gate].of[1]}};
    }
    if (step + 1 < pass_.steps) fetch(1);
    if (step > 0) save_last_results();
    if (pass_.gates) {
      Machine::store(pass_.earlier_hidden.template as<T>() + rounds_.units(0), hidden());
      Machine::store(pass_.earlier_cell + rounds_.units(0), cell());
    }
    rounds_.advance();
  }

  HT_PORTABLE void absorb(int step, const FloatPair (&sums)[kSums]) {
    is_active_ = rounds_.is_active(step);
    if (!is_active_) return;
    Gates gates[2];
    HT_UNROLL
    for (int i = 0; i < 2; ++i) {
      HT_UNROLL
      for (int gate = 0; gate < kGates; ++gate) gates[i].of[gate] = known_[gate].of[i] + sums[gate].of[i];
      state_[i] = UnitStep(gates[i], state_[i].cell).state();
    }
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) gates_[gate] = halves_of<T>(gates[0].of[gate], gates[1].of[gate]);
  }

  HT_PORTABLE void finish() const {
    if (!at_.exists) return;
    save_last_results();
    Machine::store(pass_.final_hidden.template as<T>() + own_state(), hidden());
    Machine::store(pass_.final_cell + own_state(), cell());
  }

 private:
  HT_PORTABLE int64_t own_state() const {
    return pass_.state_of(at_.direction, at_.sequence) * pass_.hidden + at_.unit;
  }

  HT_PORTABLE std::uint32_t hidden() const { return halves_of<T>(state_[0].hidden, state_[1].hidden); }
  HT_PORTABLE FloatPair cell() const { return {{state_[0].cell, state_[1].cell}}; }

  template <class Stored>
  HT_PORTABLE void add_bias(const Stored* bias) {
    HT_UNROLL
    for (int i = 0; i < 2 * kGates; ++i)
      bias_[i / 2].of[i % 2] += to_float(bias[i / 2 * pass_.hidden + at_.unit + i % 2]);
  }

  HT_PORTABLE void fetch(int ahead) {
    const float* first = pass_.projected + rounds_.gates(ahead);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate)
      fetched_[gate] = Machine::template load<FloatPair>(first + gate * pass_.hidden);
  }

  HT_PORTABLE void save_last_results() const {
    Machine::store(pass_.output.template as<T>() + rounds_.units(-1), is_active_ ? hidden() : 0U);
    if (!pass_.gates) return;
    T* first = pass_.gates.template as<T>() + rounds_.gates(-1);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate)
      Machine::store(first + gate * pass_.hidden, is_active_ ? gates_[gate] : 0U);
  }

  const Pass& pass_;
  PairPlace at_;
  PairRounds rounds_;
  UnitState state_[2];
  FloatPair bias_[kGates] = {};
  FloatPair fetched_[kGates] = {};
  FloatPair known_[kGates] = {};  ///< All of this step's gates but the product.
  std::uint32_t gates_[kGates] = {};
  bool is_active_ = false;
};

/// K is ordered [pair of units, gate, unit in the pair], so that a thread posts one pack. Round 0 is the last time
/// step.
template <class Machine, class T>
class BackwardPair {
 public:
  using Pass = LstmBackward;
  static constexpr int kSums = 1;

  HT_PORTABLE static RowPacks weights(const Pass& pass, int direction, int first_unit, int row, int pack) {
    RowPacks packs{};
    const int unit = lesser(first_unit + row, pass.hidden - 2);
    const int posting_unit = lesser(2 * pack, pass.hidden - 2);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      const T* first =
          pass.weights[direction].template as<T>() + int64_t{gate * pass.hidden + posting_unit} * pass.hidden + unit;
      const auto upper = Machine::template load<std::uint32_t>(first);
      const auto lower = Machine::template load<std::uint32_t>(first + pass.hidden);
      packs.of[0].of[gate] = (upper & 0xFFFFU) | lower << 16;
      packs.of[1].of[gate] = upper >> 16 | (lower & ~0xFFFFU);
    }
    return packs;
  }

  HT_PORTABLE static int row_of(int unit) { return unit; }

  HT_PORTABLE static int post_offset(int unit, int sequence, int columns) {
    return board_offset(unit / 2, sequence, columns);
  }

  HT_PORTABLE BackwardPair(const Pass& pass, const PairPlace& at) : pass_(pass), at_(at), rounds_(pass, at) {
    if (!at.exists) return;
    fetch(0);
    HT_UNROLL
    for (int i = 0; i < 2; ++i) grad_[i] = pass.final_grad.at(own_state() * pass.hidden + at.unit + i);
    prepare(0);
  }

  HT_PORTABLE void post(char* place) {
    Gates grads[2] = {};
    if (is_active_) {
      HT_UNROLL
      for (int i = 0; i < 2; ++i) grads[i] = slopes_[i].step_back(grad_[i], half_of<T>(output_grad_, i));
    }
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) posted_.of[gate] = halves_of<T>(grads[0].of[gate], grads[1].of[gate]);
    Machine::store(place, posted_);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      totals_[gate] = {{totals_[gate].of[0] + grads[0].of[gate], totals_[gate].of[1] + grads[1].of[gate]}};
    }
  }

  HT_PORTABLE void meanwhile(int round) {
    if (!at_.exists) return;
    T* first = pass_.gate_grads.template as<T>() + rounds_.gates(0);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) Machine::store(first + gate * pass_.hidden, posted_.of[gate]);
    rounds_.advance();
    if (round + 1 < pass_.steps) prepare(round + 1);
  }

  HT_PORTABLE void absorb(int /*round*/, const FloatPair (&sums)[kSums]) {
    HT_UNROLL
    for (int i = 0; i < 2; ++i) grad_[i].hidden += sums[0].of[i];
  }

  HT_PORTABLE void finish() const {
    if (!at_.exists) return;
    const int64_t start = own_state() * pass_.hidden;
    Machine::store(pass_.initial_hidden_grad + start + at_.unit, FloatPair{{grad_[0].hidden, grad_[1].hidden}});
    Machine::store(pass_.initial_cell_grad + start + at_.unit, FloatPair{{grad_[0].cell, grad_[1].cell}});
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      Machine::store(pass_.gate_grad_sums + start * kGates + gate * pass_.hidden + at_.unit, totals_[gate]);
    }
  }

 private:
  struct Fetched {
    std::uint32_t gates[kGates];
    FloatPair earlier_cell;
    std::uint32_t output_grad;
  };

  HT_PORTABLE int64_t own_state() const { return pass_.state_of(at_.direction, at_.sequence); }

  HT_PORTABLE void fetch(int ahead) {
    const T* first = pass_.gates.template as<T>() + rounds_.gates(ahead);
    HT_UNROLL
    for (int gate = 0; gate < kGates; ++gate) {
      fetched_.gates[gate] = Machine::template load<std::uint32_t>(first + gate * pass_.hidden);
    }
    fetched_.earlier_cell = Machine::template load<FloatPair>(pass_.earlier_cell + rounds_.units(ahead));
    if (pass_.output_grad) {
      fetched_.output_grad =
          Machine::template load<std::uint32_t>(pass_.output_grad.template as<T>() + rounds_.units(ahead));
    }
  }

  HT_PORTABLE void prepare(int round) {
    is_active_ = rounds_.is_active(round);
    output_grad_ = fetched_.output_grad;
    HT_UNROLL
    for (int i = 0; i < 2; ++i) {
      Gates saved;
      HT_UNROLL
      for (int gate = 0; gate < kGates; ++gate) saved.of[gate] = half_of<T>(fetched_.gates[gate], i);
      slopes_[i] = UnitSlopes(saved, fetched_.earlier_cell.of[i]);
    }
    if (round + 1 < pass_.steps) fetch(1);
  }

  const Pass& pass_;
  PairPlace at_;
  PairRounds rounds_;
  UnitState grad_[2];
  Fetched fetched_{};
  UnitSlopes slopes_[2];
  std::uint32_t output_grad_ = 0;
  bool is_active_ = false;
  Words posted_{};
  FloatPair totals_[kGates] = {};
};

}  // namespace halftone::detail
