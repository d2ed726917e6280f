// The persistent LSTM kernel: what one block of a team does (see teams.h).
//
// Every GPU intrinsic goes through a Machine, a class of static functions. persistent.cu has the real one. The tests
// have another, which runs this same code on a CPU.
//
//   thread(), warp(), block(), shared_memory()
//   load<V>(address), store(address, value)              aligned to the value's size, in shared or global memory
//   mma_sync<T>(accum, a, b)                             a warp's mma.sync of shape m16n8k16
//   sync_warp(), sync_block(), sync_cluster()
//   init_mbarrier(box), expect_bytes(box, bytes), await(box, parity)   an mbarrier for one arrival and some bytes
//   fence_proxy_async(), send(peer, data, bytes, box)    a bulk copy to the same place in a peer's shared memory
//   count_in(counter), await_count(counter, count)       a release and an acquire at GPU scope
#pragma once

#include "layers/rnn/unit_pairs.h"

namespace halftone::detail {

template <class Pass>
struct TeamLaunch {
  Pass pass;
  Teams teams;
  int first_team = 0;
  char* workspace = nullptr;  ///< Its counters start at 0.
};

/// The team's exchange buffer and barrier. It is double-buffered, so one barrier a round is enough: a block can write
/// to a board again only after passing the next round's barrier, and by then every block has read that board.
template <class Machine>
class Board {
 public:
  HT_PORTABLE Board(const Teams& teams, int team, int block, char* workspace) : teams_(teams), block_(block) {
    if (teams.scope == TeamScope::Grid) {
      boards_ = workspace + teams.boards_offset(team);
      counter_ = reinterpret_cast<unsigned*>(workspace + int64_t{team} * Teams::kCounterBytes);
    } else if (teams.scope == TeamScope::Cluster) {
      if (Machine::thread() < 2) Machine::init_mbarrier(mbarrier(Machine::thread()));
      Machine::sync_cluster();
    }
  }

  HT_PORTABLE char* of(int round) const { return boards_ + round % 2 * teams_.board_bytes; }

  /// Arrives at the team's barrier, after this thread has written its values to the board.
  HT_PORTABLE void announce(int round) const {
    if (teams_.scope == TeamScope::Cluster) Machine::fence_proxy_async();
    Machine::sync_block();
    if (teams_.scope == TeamScope::Grid) {
      if (Machine::thread() == 0) Machine::count_in(counter_);
    } else if (teams_.scope == TeamScope::Cluster && Machine::thread() % kWarpLanes == 0 && warp_ < teams_.blocks) {
      if (warp_ == block_) {
        Machine::expect_bytes(mbarrier(round), teams_.board_bytes - part_bytes_);
      } else {
        Machine::send(warp_, of(round) + block_ * part_bytes_, part_bytes_, mbarrier(round));
      }
    }
  }

  HT_PORTABLE void await(int round) const {
    switch (teams_.scope) {
      case TeamScope::Grid:
        if (Machine::thread() == 0) Machine::await_count(counter_, (round + 1U) * teams_.blocks);
        return Machine::sync_block();
      case TeamScope::Cluster: Machine::await(mbarrier(round), round / 2 % 2); break;
      case TeamScope::Sequence:
      case TeamScope::Block: break;
    }
    Machine::sync_warp();
  }

  /// A block's shared memory must outlive the copies from it.
  HT_PORTABLE void close() const {
    if (teams_.scope == TeamScope::Cluster) Machine::sync_cluster();
  }

 private:
  HT_PORTABLE static char* mbarrier(int round) { return Machine::shared_memory() + round % 2 * sizeof(std::uint64_t); }

  const Teams& teams_;
  int block_;
  int warp_ = Machine::warp();  ///< In a cluster, each sends to one peer.
  int part_bytes_ = teams_.board_bytes / teams_.blocks;
  char* boards_ = Machine::shared_memory() + Teams::kHeaderBytes;
  unsigned* counter_ = nullptr;
};

/// A warp's tiles of weights over its slice of K.
///
/// mma.sync gives the same result under any permutation of K or of the rows, as long as its operands agree. So a lane
/// takes one 16-byte pack of each chunk as its fragments for two MMAs, and its rows r and r + 8 are adjacent in memory.
/// No ldmatrix or shuffle is needed, and a lane reads back from shared memory only the weights that it put there.
template <class Machine, class T, int kTiles, int kColumns>
class WarpWeights {
 public:
  /// read(row in the block, pack along K) gives RowPacks.
  template <class Read>
  HT_PORTABLE WarpWeights(const Teams& teams, const Read& read) {
    const int warp = Machine::warp();
    const int lane = Machine::thread() % kWarpLanes;
    const int across = teams.rows / (kTiles * kTileRows);
    const int slice = warp / across;
    const int row = warp % across * kTiles * kTileRows + lane / 4 * 2;
    const int first_chunk = slice * teams.slice_chunks;
    chunks_ = greater(lesser(teams.chunks - first_chunk, teams.slice_chunks), 0);
    board_offset_ = first_chunk * kColumns * kWarpBytes + lane * kLaneBytes;
    stored_offset_ =
        teams.weights_offset + warp * (teams.slice_chunks - kHeld) * kTiles * kTileBytes + lane * kLaneBytes;
    partials_offset_ =
        teams.partials_offset + ((slice * teams.sequences + lane % 4 * 2) * teams.partials_pitch() + row) * 4;

    const auto operands_of = [&](int chunk, int tile) {
      const RowPacks packs = read(row + tile * kTileRows, (first_chunk + chunk) * (kChunkK / kPack) + lane % 4);
      const auto& upper = packs.of[0].of;
      const auto& lower = packs.of[1].of;
      return Operands{{{{upper[0], lower[0], upper[1], lower[1]}}, {{upper[2], lower[2], upper[3], lower[3]}}}};
    };
    HT_UNROLL
    for (int i = 0; i < kHeldTiles; ++i)
      held_[i] = i / kTiles < chunks_ ? operands_of(i / kTiles, i % kTiles) : Operands{};
    HT_UNROLL_SOME
    for (int i = kHeldTiles; i < chunks_ * kTiles; ++i) {
      const Operands operands = operands_of(i / kTiles, i % kTiles);
      Machine::store(stored(i), operands.of[0]);
      Machine::store(stored(i) + kWarpBytes, operands.of[1]);
    }
  }

  /// Multiplies by the board, and leaves this slice's accumulators in shared memory as [slice, sequence, row].
  HT_PORTABLE void multiply(const char* board, int partials_pitch) const {
    if (chunks_ == 0) return;
    float accum[kTiles][kColumns][4] = {};
    // The board's next chunks wait in a ring of registers.
    Words ring[kAhead][kColumns] = {};
    const auto fetch = [&](int place, int chunk) {
      if (chunk >= chunks_) return;
      HT_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        ring[place][column] =
            Machine::template load<Words>(board + board_offset_ + (chunk * kColumns + column) * kWarpBytes);
      }
    };
    const auto add = [&](int place, int tile, const Operands& weights) {
      HT_UNROLL
      for (int i = 0; i < 2 * kColumns; ++i) {
        Machine::template mma_sync<T>(accum[tile][i % kColumns], weights.of[i / kColumns].of,
                                      ring[place][i % kColumns].of + i / kColumns * 2);
      }
    };
    HT_UNROLL
    for (int chunk = 0; chunk < kAhead; ++chunk) fetch(chunk, chunk);
    HT_UNROLL
    for (int chunk = 0; chunk < kHeld; ++chunk) {
      if (chunk >= chunks_) break;
      HT_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) add(chunk % kAhead, tile, held_[chunk * kTiles + tile]);
      fetch(chunk % kAhead, chunk + kAhead);
    }
    HT_ROLLED
    for (int first = kHeld; first < chunks_; first += kAhead) {
      HT_UNROLL
      for (int place = 0; place < kAhead; ++place) {
        if (first + place >= chunks_) break;
        HT_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          const char* operands = stored((first + place) * kTiles + tile);
          add(place, tile,
              {{Machine::template load<Words>(operands), Machine::template load<Words>(operands + kWarpBytes)}});
        }
        fetch(place, first + place + kAhead);
      }
    }
    leave(accum, partials_pitch);
  }

 private:
  static constexpr int kLaneBytes = sizeof(Words);
  static constexpr int kWarpBytes = kWarpLanes * kLaneBytes;
  static constexpr int kHeld = kHeldTiles / kTiles;  ///< In chunks.
  static constexpr int kAhead = lesser(kHeld, 6);
  static_assert(kHeld % kAhead == 0);

  /// A tile's A fragments for two MMAs.
  struct Operands {
    Words of[2];
  };

  HT_PORTABLE char* stored(int tile) const {
    return Machine::shared_memory() + stored_offset_ + (tile - kHeldTiles) * kTileBytes;
  }

  HT_PORTABLE void leave(const float (&accum)[kTiles][kColumns][4], int pitch) const {
    float* first = reinterpret_cast<float*>(Machine::shared_memory() + partials_offset_);
    HT_UNROLL
    for (int tile = 0; tile < kTiles; ++tile) {
      HT_UNROLL
      for (int i = 0; i < 2 * kColumns; ++i) {
        const float(&own)[4] = accum[tile][i / 2];
        Machine::store(first + (i / 2 * kColumnWidth + i % 2) * pitch + tile * kTileRows,
                       FloatPair{{own[i % 2], own[i % 2 + 2]}});
      }
    }
  }

  Operands held_[kHeldTiles];
  int chunks_;
  int board_offset_;
  int stored_offset_;
  int partials_offset_;
};

template <class Pass, class Machine, class T>
using UnitPair = std::conditional_t<Pass::kIsBackward, BackwardPair<Machine, T>, ForwardPair<Machine, T>>;

template <class Machine, class Pass, class T, int kTiles, int kColumns>
HT_PORTABLE void run_team_block(const TeamLaunch<Pass>& launch) {
  using Pair = UnitPair<Pass, Machine, T>;
  const Pass& pass = launch.pass;
  const Teams& teams = launch.teams;
  const int team = launch.first_team + Machine::block() / teams.blocks;
  const int block = Machine::block() % teams.blocks;
  const int direction = team % pass.directions;
  const int first_unit = block * teams.units;

  // In the team, and in the block.
  const int sequence = Machine::thread() / (teams.units / 2);
  const int unit = Machine::thread() % (teams.units / 2) * 2;
  const bool has_pair = sequence < teams.sequences;
  PairPlace at{direction, team / pass.directions * teams.sequences + sequence, first_unit + unit, false, 0};
  at.exists = has_pair && at.sequence < pass.batch && at.unit < pass.hidden;
  if (at.exists) at.length = pass.length_of(at.sequence);
  const int post_offset = Pair::post_offset(at.unit, sequence, kColumns);
  const int partials_offset = teams.partials_offset + (sequence * teams.partials_pitch() + Pair::row_of(unit)) * 4;

  Pair pair(pass, at);
  const WarpWeights<Machine, T, kTiles, kColumns> weights(
      teams, [&](int row, int pack) { return Pair::weights(pass, direction, first_unit, row, pack); });
  const Board<Machine> board(teams, team, block, launch.workspace);
  HT_ROLLED
  for (int round = 0; round < pass.steps; ++round) {
    if (has_pair) pair.post(board.of(round) + post_offset);
    board.announce(round);
    pair.meanwhile(round);
    board.await(round);
    weights.multiply(board.of(round), teams.partials_pitch());
    Machine::sync_block();
    if (!at.exists) continue;

    FloatPair sums[Pair::kSums] = {};
    const float* first = reinterpret_cast<const float*>(Machine::shared_memory() + partials_offset);
    HT_UNROLL_SOME
    for (int slice = 0; slice < teams.slices; ++slice, first += teams.sequences * teams.partials_pitch()) {
      HT_UNROLL
      for (int i = 0; i < Pair::kSums; ++i) {
        const auto part = Machine::template load<FloatPair>(first + i * kTileRows);
        sums[i] = {{sums[i].of[0] + part.of[0], sums[i].of[1] + part.of[1]}};
      }
    }
    pair.absorb(round, sums);
  }
  pair.finish();
  board.close();
}

/// Calls visit(T*, tiles, columns) with the launch's variant as types.
template <class Pass, class Visit>
void visit_team_variant(const TeamLaunch<Pass>& launch, const Visit& visit) {
  const auto with_columns = [&](auto* type, auto tiles) {
    if (launch.teams.sequences == kColumnWidth) return visit(type, tiles, std::integral_constant<int, 1>{});
    visit(type, tiles, std::integral_constant<int, 2>{});
  };
  const auto with_tiles = [&](auto* type) {
    if constexpr (!Pass::kIsBackward) {
      with_columns(type, std::integral_constant<int, kGates>{});
    } else if (launch.teams.tiles == 1) {
      with_columns(type, std::integral_constant<int, 1>{});
    } else {
      with_columns(type, std::integral_constant<int, 2>{});
    }
  };
  visit_half(launch.pass.dtype, with_tiles);
}

}  // namespace halftone::detail
