// How the persistent LSTM kernel divides a recurrence among thread blocks.
//
// A team of blocks takes a few sequences in one direction through all time steps, independently of other teams. Each of
// its blocks owns some hidden units and keeps their weights on chip. A round is one time step: every block writes
// (posts) its units' values to the team's exchange buffer (the board), waits at a barrier for the others, and
// multiplies its weights by the whole board.
//
//              posted           weights of a block     the product is
//   forward    hidden state     [4 * units, hidden]    the gates
//   backward   gate gradients   [units, 4 * hidden]    the hidden state's gradient
#pragma once

#include <string>
#include <vector>

#include "core/device/card.h"
#include "layers/rnn/operands.h"

namespace halftone::detail {

constexpr int kTeamThreads = 256;  ///< Of a block.
constexpr int kWarpLanes = 32;
constexpr int kTeamWarps = kTeamThreads / kWarpLanes;

// An m16n8k16 MMA multiplies a tile of 16 weight rows by a column of 8 sequences. K goes in chunks of two MMAs, so that
// a lane's part of a chunk is one 16-byte pack.
constexpr int kTileRows = 16;
constexpr int kColumnWidth = 8;
constexpr int kChunkK = 32;
constexpr int kTileBytes = kTileRows * kChunkK * 2;
/// A warp keeps this many tiles of weights in registers, and the rest in shared memory.
constexpr int kHeldTiles = 12;

/// Where a team's board is.
enum class TeamScope : std::uint8_t {
  Block,     ///< In shared memory, for a team of one.
  Cluster,   ///< In every block's shared memory.
  Grid,      ///< In global memory. Its blocks must all run at once.
  Sequence,  ///< A team of one with one sequence, which has a kernel of its own: sequence_block.h.
};

struct Teams {
  TeamScope scope = TeamScope::Block;
  int units = 0;      ///< Hidden units of a block. A thread has two adjacent ones, for one sequence.
  int sequences = 0;  ///< Of a team.
  int blocks = 0;     ///< Of a team. Units and sequences beyond the real ones are zeros.
  int count = 0;
  int per_launch = 0;

  // A warp multiplies `tiles` tiles of the block's `rows` by one slice of K: split-K within the block.
  int rows = 0;
  int tiles = 0;
  int chunks = 0;
  int slices = 0;
  int slice_chunks = 0;  ///< The last slice may have fewer.

  // Shared memory is [mbarriers, two boards (unless they are global), each slice's accumulators, weights].
  static constexpr int kHeaderBytes = 128;
  int board_bytes = 0;
  int partials_offset = 0;
  int weights_offset = 0;
  int shared_bytes = 0;

  /// The grid size of the launch that starts with this team.
  int blocks_from(int first_team) const { return lesser(per_launch, count - first_team) * blocks; }

  /// In floats, from one sequence's sums to the next. The gap keeps a warp's stores on different banks.
  HT_PORTABLE int partials_pitch() const { return rows + 4; }

  // In global memory, each team has a counter in a cache line of its own. All their boards follow.
  static constexpr int kCounterBytes = 128;
  HT_PORTABLE int64_t boards_offset(int team) const {
    return int64_t{count} * kCounterBytes + int64_t{team} * 2 * board_bytes;
  }
  int64_t workspace_bytes() const { return scope == TeamScope::Grid ? boards_offset(count) : 0; }
};

struct NamedTeams {
  std::string name;  ///< It starts with "block", "cluster", "grid" or "sequence".
  Teams teams;
  double cycles = 0;  ///< A forecast.
};

/// Every way that fits the card. There is none unless `shape` is of a half type, with whole packs of units.
std::vector<NamedTeams> ways_to_divide(const LstmShape& shape, bool is_backward, const Card& card);

}  // namespace halftone::detail
