#include "core/fusion/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/base/check.h"

namespace halftone::detail::fusion {
namespace {

/// The most values of one instruction that a thread keeps in registers.
constexpr int kMostHeld = 32;
/// A split reduction has enough blocks to fill a large card a few times over, but each part slows its finisher.
constexpr int64_t kMostBlocks = 1584;
constexpr int64_t kMostParts = 528;
/// Bounds the rounding error of a thread's FP32 accumulator.
constexpr int64_t kMostRowsPerThread = 1024;
/// With fewer, the partial results of a reduction over the batch would be nearly as large as its terms.
constexpr int64_t kFewestRowsOfBatchEntry = 16;
/// A longer one might spill if it were held to 64 registers.
constexpr std::size_t kLongestLightProgram = 24;
/// Up to here a kernel takes little longer than its launch, whatever its access pattern.
constexpr int64_t kMostSmallPoints = 1 << 20;

/// The largest power of two, up to `limit`, that divides `size`.
int dividing_power(int64_t size, int limit) { return static_cast<int>(std::min<int64_t>(size & -size, limit)); }

/// For each instruction, the reduction that it is, or that it follows from with nothing but constants.
std::vector<int> sole_reductions(const Program& program) {
  std::vector<int> sources;
  for (const Instruction& each : program.instructions) {
    std::optional<int> source;
    for (const int input : each.inputs) {
      if (input == Instruction::kNone || program.instructions[input].opcode == Opcode::Constant) continue;
      source = !source || *source == sources[input] ? sources[input] : Instruction::kNone;
    }
    const auto own = static_cast<int>(sources.size());
    sources.push_back(each.opcode == Opcode::Reduce ? own : source.value_or(Instruction::kNone));
  }
  return sources;
}

class Scheduler {
 public:
  explicit Scheduler(const Program& program) : program_(program), is_needed_whole_(program.instructions.size()) {
    const std::vector<int> sources = sole_reductions(program);
    for (std::size_t index = 0; index < sources.size(); ++index) {
      for (const int input : program.instructions[index].inputs) {
        if (input == Instruction::kNone || sources[input] == Instruction::kNone) continue;
        if (sources[input] != sources[index]) is_needed_whole_[sources[input]] = true;
      }
      const Dims reduced = program.instructions[index].reduced;
      if (reduced != 0 && std::ranges::count(reduced_sets_, reduced) == 0) reduced_sets_.push_back(reduced);
    }
    for (const Store& store : program.stores) {
      const int source = sources[store.value];
      if (source == Instruction::kNone) continue;
      if ((store.view.dims() & program.instructions[source].reduced) != 0) is_needed_whole_[source] = true;
    }
    int64_t narrow_bytes = 0;
    int64_t wide_bytes = 0;
    for (const View* view : program.operands()) {
      if (view->dims() == program.all_dims())
        (size_of(view->dtype) < 4 ? narrow_bytes : wide_bytes) += size_of(view->dtype);
    }
    element_bytes_ = 2 * narrow_bytes >= wide_bytes ? 2 : 4;
    for (const View* view : program.loads()) large_loads_ += view->dims() == program.all_dims() ? 1 : 0;
    for (const Store& store : program.stores) large_stores_ += store.view.dims() == program.all_dims() ? 1 : 0;
  }

  std::optional<Schedule> choose() const {
    if (reduced_sets_.empty()) return pointwise();
    std::optional<Schedule> fallback;
    for (const Dims columns : reduced_sets_) {
      const std::optional<Schedule> held = with_whole_rows(columns);
      if (held && held->is_efficient) return held;
      if (held) fallback = held;
    }
    const std::optional<Schedule> split = with_split_reductions();
    return split ? split : fallback;
  }

 private:
  bool is_small() const { return program_.points() <= kMostSmallPoints; }
  /// For 16-byte accesses.
  int widest_vector(std::size_t dim) const {
    return dim < program_.sizes.size() ? dividing_power(program_.sizes[dim], 16 / element_bytes_) : 1;
  }
  /// How many points a thread should take at once, to have enough loads in flight.
  int points_in_flight() const {
    if (is_small()) return 1;
    return (large_loads_ <= 1 ? 64 : large_loads_ <= 3 ? 32 : 16) / element_bytes_;
  }

  Schedule with_sets(Dims columns, Dims rows) const {
    Schedule schedule{columns, rows, program_.all_dims() & ~columns & ~rows};
    schedule.width = has(columns, 0) ? widest_vector(0) : 1;
    return schedule;
  }

  Schedule with_blocks(Schedule schedule, bool has_split_reduction) const {
    schedule.tiles =
        ceil_div<int64_t>(program_.points(schedule.columns), schedule.lanes * schedule.passes * schedule.width);
    const int64_t rows = program_.points(schedule.rows);
    schedule.parts = ceil_div<int64_t>(rows, schedule.teams() * schedule.depth);
    if (!has_split_reduction) return schedule;
    const int64_t rounds = schedule.parts;
    const int64_t wanted =
        std::max(std::min(kMostBlocks / (program_.points(schedule.batch) * schedule.tiles), kMostParts),
                 ceil_div(rows, schedule.teams() * kMostRowsPerThread));
    // As few parts as take the same number of rounds, so that none has much less to do than the others.
    schedule.parts = program_.points() <= kMostExactPoints ? 1 : ceil_div(rounds, ceil_div(rounds, wanted));
    return schedule;
  }

  /// The dimension along which a large operand is contiguous, if that is not the innermost.
  std::optional<std::size_t> transposed_dim() const {
    for (const View* view : program_.operands()) {
      const auto dim = static_cast<std::size_t>(std::ranges::find(view->strides, 1) - view->strides.begin());
      if (dim > 0 && dim < view->strides.size() && view->dims() == program_.all_dims()) return dim;
    }
    return std::nullopt;
  }

  Schedule pointwise() const {
    const std::optional<std::size_t> transposed = transposed_dim();
    const Dims columns = transposed ? (Dims{1} << *transposed) - 1 : program_.all_dims();
    Schedule schedule = with_sets(columns, program_.all_dims() & ~columns);
    if (transposed) {
      const int64_t vectors = program_.points(columns) / schedule.width;
      schedule.lanes = static_cast<int>(std::min<int64_t>(vectors, 8));
      schedule.depth = std::min(widest_vector(*transposed), (large_loads_ <= 2 ? 64 : 32) / schedule.width);
      schedule.has_adjacent_rows = true;
      if (schedule.width * schedule.depth < 8 && vectors >= 32) schedule.passes = 4;
    } else {
      schedule.lanes = kThreads;
      schedule.passes = std::clamp(points_in_flight() / schedule.width, 1, 8);
    }
    return with_blocks(schedule, false);
  }

  /// The rows over which all but the reductions of whole rows run, if they can all be split.
  std::optional<Dims> rows_of_split_reductions(Dims columns, bool holds_rows) const {
    Dims rows = ~columns;
    Dims widest = 0;
    for (const Dims reduced : reduced_sets_) {
      if (holds_rows && reduced == columns) continue;
      rows &= reduced;
      widest |= reduced & ~columns;
    }
    // A reduction over the batch too has partial results for each entry of it, which rounds once more.
    const bool may_reduce_batch = (widest | columns) == program_.all_dims() && program_.points() > kMostExactPoints &&
                                  program_.points(rows) >= kFewestRowsOfBatchEntry;
    for (std::size_t index = 0; index < program_.instructions.size(); ++index) {
      const Dims reduced = program_.instructions[index].reduced;
      if (reduced == 0 || (holds_rows && reduced == columns)) continue;
      const bool cuts_columns = (reduced & columns) != 0 && (reduced & columns) != columns;
      const bool fits_rows = (reduced & ~columns) == rows || (may_reduce_batch && (reduced & ~columns) == widest);
      if (is_needed_whole_[index] || cuts_columns || !fits_rows) return std::nullopt;
    }
    return rows;
  }

  /// An estimate of the time for a row of `length`, relative to the best case.
  double cost_of_team(const Schedule& team, int64_t length, bool has_accumulators) const {
    const int held = team.passes * team.width;
    const int comfortable = is_small() ? 8 : has_accumulators || large_loads_ > 2 ? 16 : 24;
    const double exchanges = std::log2(team.lanes) + (team.lanes > 32 ? 10 : 0);
    double cost = 1 + 0.04 * std::max(held - comfortable, 0) + 0.2 * exchanges / held;
    if (has(team.columns, 0)) {
      const int run_bytes = team.lanes * team.width * element_bytes_;
      cost *= team.passes == 1 || run_bytes >= 64 ? 1 : run_bytes >= 32 ? 1.1 : 1.6;
      cost *= team.width * element_bytes_ >= 16 ? 1 : team.width * element_bytes_ >= 8 ? 1.03 : 1.3;
    }
    return cost * static_cast<double>(int64_t{team.lanes} * held) / static_cast<double>(length);
  }

  std::optional<Schedule> with_whole_rows(Dims columns) const {
    const bool has_others = reduced_sets_.size() > 1;
    const std::optional<Dims> rows =
        has_others ? rows_of_split_reductions(columns, true) : program_.all_dims() & ~columns;
    const int64_t length = program_.points(columns);
    if (!rows || length > int64_t{kThreads} * kMostHeld) return std::nullopt;

    std::optional<Schedule> best;
    Schedule trial = with_sets(columns, *rows);
    trial.holds_rows = true;
    for (; trial.width > 0; trial.width /= 2) {
      for (trial.lanes = 1; trial.lanes <= kThreads; trial.lanes *= 2) {
        trial.passes = static_cast<int>(ceil_div<int64_t>(length, trial.lanes * trial.width));
        if (trial.passes * trial.width > kMostHeld) continue;
        if (!best || cost_of_team(trial, length, has_others) < cost_of_team(*best, length, has_others)) best = trial;
      }
    }
    if (!best) return best;
    const int held = best->passes * best->width;
    best->has_adjacent_rows = has(*rows, 0) && !is_small();
    best->depth = best->has_adjacent_rows
                      ? dividing_power(widest_vector(0), static_cast<int>(std::bit_floor(1U * kMostHeld / held)))
                      : std::clamp(points_in_flight() / held, 1, 4);
    const bool fits_registers = held * large_loads_ <= 4 * kMostHeld;
    best->is_efficient = is_small() || (fits_registers && (has(columns, 0) || (has(*rows, 0) && length <= kMostHeld)));
    return with_blocks(*best, has_others);
  }

  std::optional<Schedule> with_split_reductions() const {
    // The columns are the innermost dimensions, as far as each reduction takes all of them or none.
    Dims columns = 1;
    for (std::size_t dim = 1; dim < program_.sizes.size(); ++dim) {
      if (std::ranges::any_of(reduced_sets_, [&](Dims set) { return has(set, dim) != has(set, 0); })) break;
      columns |= Dims{1} << dim;
    }
    std::optional<Schedule> schedule = with_split_reductions(columns);
    // Two reductions may also differ by the columns.
    return schedule || reduced_sets_.size() != 2 ? schedule
                                                 : with_split_reductions(reduced_sets_[0] ^ reduced_sets_[1]);
  }

  std::optional<Schedule> with_split_reductions(Dims columns) const {
    const std::optional<Dims> rows = rows_of_split_reductions(columns, false);
    if (!rows) return std::nullopt;

    Schedule schedule = with_sets(columns, *rows);
    schedule.is_efficient = is_small() || has(columns, 0);
    const int64_t vectors = program_.points(columns) / schedule.width;
    // A thread loops over its rows and keeps the columns' coefficients in registers. With few of those it has room to
    // take twice the rows at once.
    const bool has_room = large_loads_ > 1 && std::ssize(program_.loads()) - large_loads_ <= 2;
    const int vectors_in_flight =
        std::clamp(std::max(points_in_flight(), 8) * (has_room ? 2 : 1) / schedule.width, 1, 8);
    // More teams mean fewer partial results, as long as there are rows for them.
    const int64_t teams = std::min<int64_t>(program_.points(*rows) / vectors_in_flight, 8);
    const auto most_lanes = static_cast<int64_t>(kThreads / std::bit_floor(std::max<std::uint64_t>(teams, 1)));
    schedule.lanes = static_cast<int>(ceil_div(vectors, ceil_div(vectors, most_lanes)));
    if (*rows == 0 || program_.points() <= kMostExactPoints) {
      schedule.passes =
          std::min(kMostHeld / schedule.width,
                   static_cast<int>(ceil_div<int64_t>(std::min<int64_t>(vectors, 1 << 20), schedule.lanes)));
    }
    schedule.depth = *rows == 0 ? 1 : std::max(vectors_in_flight / schedule.passes, 1);
    if (!is_small() && *rows != 0 && large_stores_ == 0) {
      // A thread that only sums has no memory access in flight while it computes. More threads on a multiprocessor
      // hide that better than more rows in a thread do.
      schedule.depth = std::max(schedule.depth / 2, 1);
      const auto reductions = std::ranges::count(program_.instructions, Opcode::Reduce, &Instruction::opcode);
      const int64_t kept_values = (std::ssize(program_.loads()) - large_loads_ + reductions) * schedule.width;
      if (large_loads_ <= 2 && kept_values <= kMostHeld && program_.length() <= kLongestLightProgram)
        schedule.resident_blocks = 4;
    }
    return with_blocks(schedule, true);
  }

  const Program& program_;
  std::vector<Dims> reduced_sets_;
  /// For each reduction, whether something combines its result with other values, so that it cannot be split.
  std::vector<bool> is_needed_whole_;
  int element_bytes_ = 4;  ///< Of most of the traffic.
  int large_loads_ = 0;
  int large_stores_ = 0;
};

}  // namespace

std::optional<Schedule> schedule_of(const Program& program) { return Scheduler(program).choose(); }

Schedule required_schedule(const Program& program) {
  const std::optional<Schedule> schedule = schedule_of(program);
  if (!schedule) fail("fusion", "no schedule fits the reductions over {}", text_of(program.sizes));
  return *schedule;
}

std::vector<Program> split_reductions(Program& program, const Schedule& schedule,
                                      const std::function<std::size_t(int64_t)>& new_buffer) {
  const std::vector<int> sources = sole_reductions(program);
  std::vector<Program> finishers;
  std::vector<Store> partial_stores;
  for (int number = 0; number < std::ssize(sources); ++number) {
    const Instruction& reduction = program.instructions[number];
    if (!schedule.splits(reduction)) continue;
    View partials{0, {}, reduction.dtype, {}};
    int64_t results = 1;
    for (std::size_t dim = 0; dim < program.sizes.size(); ++dim) {
      partials.strides.push_back(has(reduction.reduced, dim) ? 0 : results);
      results *= has(reduction.reduced, dim) ? 1 : program.sizes[dim];
    }
    const int64_t count = schedule.partials(program, reduction);
    partials.region.end = count * results * size_of(partials.dtype);
    partials.buffer = new_buffer(partials.region.end);
    partial_stores.push_back({partials, number});

    // The finisher is the same program with another reduction in this one's place, over the partial results. One of
    // the dimensions that this one reduced, and that nothing after it varies along, now counts those.
    const auto dim = static_cast<std::size_t>(std::countr_zero(reduction.reduced));
    Program& finisher = finishers.emplace_back(Program{program.sizes, {}, {}});
    finisher.sizes[dim] = count;
    partials.strides[dim] = results;
    std::vector<int> numbers(sources.size());
    numbers[number] = finisher.add({.opcode = Opcode::Load, .dtype = partials.dtype, .view = partials});
    for (int index = 0; index < std::ssize(sources); ++index) {
      Instruction each = program.instructions[index];
      if (each.opcode != Opcode::Constant && (sources[index] != number || (index == number && count == 1))) continue;
      for (int& input : each.inputs)
        input = input == Instruction::kNone ? input : numbers[index == number ? number : input];
      if (index == number) each.reduced = Dims{1} << dim;
      numbers[index] = finisher.add(each);
    }
    std::erase_if(program.stores, [&](const Store& store) {
      if (sources[store.value] == number) finisher.stores.push_back({store.view, numbers[store.value]});
      return sources[store.value] == number;
    });
    finisher.simplify();
  }
  program.stores.insert(program.stores.end(), partial_stores.begin(), partial_stores.end());
  program.remove_dead_instructions();
  return finishers;
}

}  // namespace halftone::detail::fusion
