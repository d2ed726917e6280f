// The points are numbered by column, then row, then batch. They are taken a tile at a time, and each instruction is
// one loop over the tile, which keeps the cost of dispatch small.
#include "core/fusion/interpreter.h"

#include <algorithm>
#include <limits>

#include "core/base/parallel.h"
#include "core/kernels/philox.h"

namespace halftone::detail::fusion {
namespace {

constexpr int64_t kTilePoints = 1024;

template <class Value>
using Total = std::conditional_t<std::is_same_v<Value, float>, double, Value>;

template <class T>
T identity_of(Reducer reducer) {
  using Limits = std::numeric_limits<T>;
  switch (reducer) {
    case Reducer::Sum: break;
    case Reducer::Max: return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    case Reducer::Min: return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }
  return 0;
}

template <class T>
T combine(Reducer reducer, T a, T b) {
  switch (reducer) {
    case Reducer::Sum: break;
    case Reducer::Max: return largest(a, b);
    case Reducer::Min: return smallest(a, b);
  }
  return a + b;
}

/// Calls `visit` with a null pointer to the type that holds the instruction's values.
template <class Visit>
void visit_held(const Instruction& each, const Visit& visit) {
  each.is_integer() ? visit(static_cast<int64_t*>(nullptr)) : visit(static_cast<float*>(nullptr));
}

/// Evaluates tiles on one thread, and keeps the split reductions' totals over them.
class TileRunner {
 public:
  TileRunner(const Program& program, const Schedule& schedule, std::span<void* const> pointers, int64_t tile_points)
      : program_(program),
        schedule_(schedule),
        pointers_(pointers),
        pitch_(ceil_div<int64_t>(tile_points, kPack) * kPack) {
    for (const Dims dims : {schedule.columns, schedule.rows, schedule.batch}) {
      for (std::size_t dim = 0; dim < program.sizes.size(); ++dim) {
        if (has(dims, dim)) order_.push_back(dim);
      }
    }
    std::array<int64_t, 2> used{};
    for (const Instruction& each : program.instructions) starts_.push_back(pitch_ * used[each.is_integer()]++);
    std::get<0>(values_).resize(pitch_ * used[0]);
    std::get<1>(values_).resize(pitch_ * used[1]);
    for (const Store& store : program.stores) {
      const Instruction& each = program.instructions[store.value];
      const int64_t count = schedule.splits(each) ? program.points(~each.reduced) : 0;
      std::get<0>(totals_).emplace_back(each.is_integer() ? 0 : count, identity_of<double>(each.reducer));
      std::get<1>(totals_).emplace_back(each.is_integer() ? count : 0, identity_of<int64_t>(each.reducer));
    }
  }

  void run(int64_t first, int64_t count) {
    find_runs(first, count);
    void* const* pointer = pointers_.data();
    for (int number = 0; number < std::ssize(program_.instructions); ++number) {
      const Instruction& each = program_.instructions[number];
      void* const data = each.opcode == Opcode::Load ? *pointer++ : nullptr;
      visit_held(each, [&]<class Value>(Value* /*type*/) { evaluate(each, data, values<Value>(number), count); });
    }
    for (std::size_t index = 0; index < program_.stores.size(); ++index) {
      const Instruction& each = program_.instructions[program_.stores[index].value];
      visit_held(each, [&]<class Value>(Value* /*type*/) {
        schedule_.splits(each) ? accumulate<Value>(index) : store<Value>(program_.stores[index], pointer[index]);
      });
    }
  }

  /// Combines the runners' totals in their order.
  static void store_partials(std::span<const TileRunner> runners) {
    const TileRunner& lead = runners.front();
    const std::span<void* const> targets = lead.pointers_.last(lead.program_.stores.size());
    for (std::size_t index = 0; index < targets.size(); ++index) {
      const Instruction& each = lead.program_.instructions[lead.program_.stores[index].value];
      if (!lead.schedule_.splits(each)) continue;
      visit_held(each, [&]<class Value>(Value* /*type*/) {
        const int64_t results = lead.program_.points(~each.reduced);
        auto* partials = static_cast<Value*>(targets[index]);
        std::fill_n(partials, results * lead.schedule_.partials(lead.program_, each), identity_of<Value>(each.reducer));
        for (int64_t result = 0; result < results; ++result) {
          auto total = identity_of<Total<Value>>(each.reducer);
          for (const TileRunner& runner : runners) {
            total = combine(each.reducer, total, std::get<Totals<Value>>(runner.totals_)[index][result]);
          }
          partials[result] = static_cast<Value>(total);
        }
      });
    }
  }

 private:
  /// Points that differ only in the first dimension of the order.
  struct Run {
    int64_t first;  ///< Within the tile.
    int64_t count;
    std::array<int64_t, kMostDims> coordinates;
  };
  /// For each store.
  template <class Value>
  using Totals = std::vector<std::vector<Total<Value>>>;

  template <class Value>
  Value* values(int number) {
    return std::get<std::vector<Value>>(values_).data() + starts_[number];
  }

  void find_runs(int64_t first, int64_t count) {
    runs_.clear();
    for (int64_t done = 0; done < count; done += runs_.back().count) {
      Run& run = runs_.emplace_back(Run{done, count - done, {}});
      int64_t rest = first + done;
      for (const std::size_t dim : order_) {
        run.coordinates[dim] = rest % program_.sizes[dim];
        rest /= program_.sizes[dim];
      }
      if (!order_.empty()) run.count = std::min(run.count, program_.sizes[order_[0]] - run.coordinates[order_[0]]);
    }
  }

  /// Calls visit(index in the tile, offset in the view). With `once`, it passes over the points that a broadcast
  /// repeats.
  template <class Visit>
  void walk(const View& view, bool once, const Visit& visit) const {
    const int64_t step = order_.empty() ? 0 : view.strides[order_[0]];
    for (const Run& run : runs_) {
      int64_t offset = 0;
      bool is_repeat = false;
      for (const std::size_t dim : order_) {
        offset += run.coordinates[dim] * view.strides[dim];
        is_repeat |= run.coordinates[dim] != 0 && view.strides[dim] == 0;
      }
      const int64_t count = once && is_repeat ? 0 : once && step == 0 ? 1 : run.count;
      for (int64_t i = 0; i < count; ++i) visit(run.first + i, offset + i * step);
    }
  }

  template <class Value>
  void evaluate(const Instruction& each, void* data, Value* result, int64_t count) {
    switch (each.opcode) {
      case Opcode::Load: {
        const Input input{data, each.view.dtype};
        return walk(each.view, false, [&](int64_t i, int64_t offset) { result[i] = input.get<Value>(offset); });
      }
      case Opcode::Constant:
        std::fill_n(result, count,
                    each.is_integer() ? static_cast<Value>(each.bits) : static_cast<Value>(each.number()));
        return;
      case Opcode::Random: return draw(each, result);
      case Opcode::Convert:
        return visit_held(program_.instructions[each.inputs[0]], [&]<class From>(From* /*type*/) {
          const From* source = values<From>(each.inputs[0]);
          for (int64_t i = 0; i < count; ++i) {
            alignas(int64_t) std::array<std::byte, sizeof(int64_t)> stored;
            const Output output{stored.data(), each.dtype};
            output.set(0, source[i]);
            result[i] = output.input().get<Value>(0);
          }
        });
      case Opcode::Apply: return apply(each, result, count);
      case Opcode::Reduce: return schedule_.splits(each) ? void() : reduce_rows(each, result, count);
    }
  }

  template <class Value>
  void draw(const Instruction& each, Value* result) {
    const RandomState state{static_cast<std::uint64_t>(*values<int64_t>(each.inputs[0])),
                            static_cast<std::uint64_t>(*values<int64_t>(each.inputs[1]))};
    int64_t drawn_for = -1;
    RandomBits bits{};
    walk(each.view, false, [&](int64_t i, int64_t offset) {
      if (offset / kPack != drawn_for) bits = state.bits(drawn_for = offset / kPack);
      result[i] = static_cast<Value>(bits.half_word(static_cast<int>(offset % kPack)));
    });
  }

  template <class Value>
  void apply(const Instruction& each, Value* result, int64_t count) {
    const auto operand = [&](int which) { return values<Value>(each.inputs[each.inputs[which] < 0 ? 0 : which]); };
    const auto run = [&](const auto& function) {
      using Pack = Value[kPack];
      const Value* second = operand(1);
      const Value* third = operand(2);
      std::copy_n(operand(0), pitch_, result);
      for (int64_t i = 0; i < count; i += kPack) {
        function(reinterpret_cast<Pack&>(result[i]), reinterpret_cast<const Pack&>(second[i]),
                 reinterpret_cast<const Pack&>(third[i]));
      }
    };
    if (const auto* which = std::get_if<Arithmetic>(&each.function)) return run(ArithmeticFunction<Value>{*which});
    if constexpr (std::is_same_v<Value, float>) run(TranscendentalFunction{std::get<Transcendental>(each.function)});
  }

  template <class Value>
  void reduce_rows(const Instruction& each, Value* result, int64_t count) {
    const int64_t length = program_.points(schedule_.columns);
    const Value* source = values<Value>(each.inputs[0]);
    for (int64_t first = 0; first < count; first += length) {
      auto total = identity_of<Total<Value>>(each.reducer);
      for (int64_t i = first; i < first + length; ++i) total = combine<Total<Value>>(each.reducer, total, source[i]);
      std::fill_n(result + first, length, static_cast<Value>(total));
    }
  }

  template <class Value>
  void accumulate(std::size_t index) {
    const Instruction& each = program_.instructions[program_.stores[index].value];
    const Value* source = values<Value>(each.inputs[0]);
    Total<Value>* totals = std::get<Totals<Value>>(totals_)[index].data();
    walk(program_.stores[index].view, false, [&](int64_t i, int64_t offset) {
      totals[offset] = combine<Total<Value>>(each.reducer, totals[offset], source[i]);
    });
  }

  template <class Value>
  void store(const Store& store, void* data) {
    const Output output{data, store.view.dtype};
    const Value* source = values<Value>(store.value);
    walk(store.view, true, [&](int64_t i, int64_t offset) { output.set(offset, source[i]); });
  }

  const Program& program_;
  const Schedule& schedule_;
  std::span<void* const> pointers_;
  int64_t pitch_;
  std::vector<std::size_t> order_;
  std::vector<Run> runs_;
  std::vector<int64_t> starts_;  ///< Of each instruction's values.
  std::tuple<std::vector<float>, std::vector<int64_t>> values_;
  std::tuple<Totals<float>, Totals<int64_t>> totals_;
};

}  // namespace

void interpret(const Program& program, const Schedule& schedule, std::span<void* const> pointers) {
  const int64_t points = program.points();
  const int64_t row = schedule.holds_rows ? program.points(schedule.columns) : 1;
  const int64_t tile_points = std::min(points, std::max(kTilePoints / row, int64_t{1}) * row);
  const int64_t tiles = ceil_div(points, tile_points);

  // The number of runners does not depend on the threads, so neither do the sums. Each keeps a total for every result.
  constexpr int64_t kMostRunners = 32;
  constexpr int64_t kTilesPerRunner = 8;
  int64_t count = std::min(ceil_div(tiles, kTilesPerRunner), kMostRunners);
  for (const Instruction& each : program.instructions) {
    if (schedule.splits(each)) count = std::min(count, ceil_div(program.points(each.reduced), kTilesPerRunner));
  }
  std::vector<TileRunner> runners;
  runners.reserve(count);
  while (std::ssize(runners) < count) runners.emplace_back(program, schedule, pointers, tile_points);
  parallel_for(count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      for (int64_t tile = tiles * index / count; tile < tiles * (index + 1) / count; ++tile) {
        runners[index].run(tile * tile_points, std::min(tile_points, points - tile * tile_points));
      }
    }
  });
  TileRunner::store_partials(runners);
}

}  // namespace halftone::detail::fusion
