// How a kernel's threads share a program's points. One form covers every kernel.
//
// The dimensions fall into three sets, each flattened innermost first: columns, rows and batch. A block of 256 threads
// is cut into teams. A team takes `depth` rows at a time, and its `lanes` threads each hold `passes` vectors of `width`
// adjacent columns of those rows in registers. Blocks divide the batch, the rows (into `parts`) and the columns (into
// `tiles`).
//
// If a team holds whole rows, it can reduce over the columns and use the result, as softmax and layer norm do. Any
// other reduction is over the rows, and perhaps over the columns or the batch too. It is split: each block stores a
// partial result, and a second program combines those in a fixed order. A schedule does not depend on the card, so
// neither does that order.
#pragma once

#include <functional>
#include <optional>

#include "core/fusion/program.h"

namespace halftone::detail::fusion {

constexpr int kThreads = 256;

struct Schedule {
  Dims columns = 0;
  Dims rows = 0;
  Dims batch = 0;
  bool holds_rows = false;

  int width = 1;
  int passes = 1;
  int lanes = 1;
  int depth = 1;
  /// A team's rows are neighbours, so an operand that is contiguous along the rows is read in vectors too. That is how
  /// a tile is transposed. Otherwise they are `teams()` apart.
  bool has_adjacent_rows = false;

  int64_t tiles = 1;
  int64_t parts = 1;

  /// How many blocks the compiler must leave registers for on a multiprocessor.
  int resident_blocks = 1;

  /// It runs near the memory's speed, or the program is too small for that to matter.
  bool is_efficient = true;

  int teams() const { return kThreads / lanes; }
  int64_t blocks(const Program& program) const { return program.points(batch) * parts * tiles; }
  bool splits(const Instruction& each) const {
    return each.opcode == Opcode::Reduce && !(holds_rows && each.reduced == columns);
  }
  /// How many partial results a split reduction has for each of its results.
  int64_t partials(const Program& program, const Instruction& each) const {
    return program.points(each.reduced & batch) * parts * ((each.reduced & columns) != 0 ? tiles : 1);
  }
};

/// Empty if the program's reductions fit no schedule. The program must be simplified.
std::optional<Schedule> schedule_of(const Program& program);
/// Throws instead.
Schedule required_schedule(const Program& program);

/// Moves all that follows each split reduction into a program of its own, and returns those. `program` then stores
/// partial results instead, densely as [partials, kept dimensions], in a buffer that `new_buffer(bytes)` provides.
std::vector<Program> split_reductions(Program& program, const Schedule& schedule,
                                      const std::function<std::size_t(int64_t)>& new_buffer);

}  // namespace halftone::detail::fusion
