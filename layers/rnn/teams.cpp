#include "layers/rnn/teams.h"

#include <fmt/core.h>

#include "layers/rnn/sequence_block.h"

namespace halftone::detail {
namespace {

constexpr int kLargestCluster = 8;  // That every card with clusters can run.
/// No card holds the weights of more, and the sizes below then fit an int.
constexpr int kMostUnits = 8192;

Teams divide(const LstmShape& shape, bool is_backward, TeamScope scope, int units, int sequences) {
  Teams teams{scope, units, sequences};
  const int posted = is_backward ? kGates : 1;
  teams.chunks = ceil_div(ceil_div(shape.hidden, units) * units * posted, kChunkK);
  teams.blocks = teams.chunks * kChunkK / (units * posted);
  teams.count = teams.per_launch = shape.directions * ceil_div(shape.batch, sequences);

  teams.rows = units * kGates / posted;
  teams.tiles = is_backward ? lesser(2, units / kTileRows) : kGates;
  const int warps_across = teams.rows / kTileRows / teams.tiles;
  teams.slice_chunks = ceil_div(teams.chunks, kTeamWarps / warps_across);
  teams.slices = ceil_div(teams.chunks, teams.slice_chunks);

  teams.board_bytes = teams.chunks * kChunkK * sequences * 2;
  teams.partials_offset = Teams::kHeaderBytes + (scope == TeamScope::Grid ? 0 : 2 * teams.board_bytes);
  teams.weights_offset = teams.partials_offset + teams.slices * sequences * teams.partials_pitch() * 4;
  teams.shared_bytes =
      teams.weights_offset + kTeamWarps * greater(teams.slice_chunks * teams.tiles - kHeldTiles, 0) * kTileBytes;
  return teams;
}

struct ScopeTraits {
  const char* name;
  double barrier_cycles;
  bool fits;
};

ScopeTraits traits_of(const Teams& teams, const Card& card) {
  const bool has_room = teams.shared_bytes <= card.shared_bytes && teams.blocks <= card.multiprocessors;
  switch (teams.scope) {
    case TeamScope::Block: return {"block", 500, has_room && teams.blocks == 1};
    case TeamScope::Cluster:
      // A block's part of the board is sent as one piece, which it is if it fills whole chunks.
      return {"cluster", 1300,
              has_room && card.has_clusters && teams.blocks > 1 && teams.blocks <= kLargestCluster &&
                  teams.units >= kChunkK};
    case TeamScope::Grid: return {"grid", 3000, has_room && card.has_grid_barrier && teams.blocks > 1};
    case TeamScope::Sequence: break;
  }
  __builtin_unreachable();
}

/// A rough time on an H100, which orders the candidates and decides when autotuning is off.
double forecast_cycles(const Teams& teams, int steps, const Card& card) {
  constexpr double kPerTile = 26;  // Two products, in each of the two warps that share a tensor core.
  constexpr double kSharedBytesPerCycle = 128;
  constexpr double kCachedBytesPerCycle = 24;
  const int tiles = teams.slice_chunks * teams.tiles;
  const int columns = teams.sequences / kColumnWidth;
  const double round =
      traits_of(teams, card).barrier_cycles + kPerTile * tiles * columns +
      (teams.shared_bytes - teams.partials_offset) / kSharedBytesPerCycle +
      teams.board_bytes / (teams.scope == TeamScope::Block ? kSharedBytesPerCycle : kCachedBytesPerCycle);
  const double loading = tiles * kTeamWarps * kTileBytes / kCachedBytesPerCycle;
  return ceil_div(teams.count, card.multiprocessors / teams.blocks) * (loading + steps * round);
}

NamedTeams by_sequences(const LstmShape& shape, const Card& card) {
  const int count = shape.directions * shape.batch;
  Teams teams{TeamScope::Sequence, shape.hidden <= 32 ? 32 : 64, 1, 1, count, count};
  teams.shared_bytes = sequence_shared_bytes(teams.units);
  // The blocks of a multiprocessor hide each other's latency, until their instructions fill it.
  const double issue_cycles = ceil_div(count, card.multiprocessors) * teams.units * (teams.units + 60) / 26.0;
  return {fmt::format("sequence {}", teams.units), teams, shape.steps * (200 + issue_cycles)};
}

}  // namespace

std::vector<NamedTeams> ways_to_divide(const LstmShape& shape, bool is_backward, const Card& card) {
  std::vector<NamedTeams> ways;
  if (!is_half(shape.dtype) || shape.hidden % kPack != 0 || shape.hidden > kMostUnits || shape.flops() == 0)
    return ways;
  for (const TeamScope scope : {TeamScope::Block, TeamScope::Cluster, TeamScope::Grid}) {
    for (const int units : {16, 32, 64}) {
      for (const int sequences : {kColumnWidth, 2 * kColumnWidth}) {
        const bool has_idle_column = sequences - kColumnWidth >= shape.batch;
        if (units / 2 * sequences > kTeamThreads || has_idle_column) continue;
        Teams teams = divide(shape, is_backward, scope, units, sequences);
        if (!traits_of(teams, card).fits) continue;
        if (scope == TeamScope::Grid) teams.per_launch = lesser(teams.count, card.multiprocessors / teams.blocks);
        ways.push_back({fmt::format("{} {}x{}", traits_of(teams, card).name, units, sequences), teams,
                        forecast_cycles(teams, shape.steps, card)});
      }
    }
  }
  if (shape.hidden <= 64) ways.push_back(by_sequences(shape, card));
  return ways;
}

}  // namespace halftone::detail
