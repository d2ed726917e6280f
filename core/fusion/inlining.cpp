// Each stored value is considered once, in the order that the values are made. Its slice is the part of its program
// that leads to it from the loads, and from the other values that stay stored.
#include <algorithm>

#include "core/fusion/merge.h"
#include "core/fusion/steps.h"

namespace halftone::detail::fusion {
namespace {

/// Moving this many bytes takes less time than a launch does.
constexpr int64_t kNegligibleBytes = 4096;
/// A memory-bound kernel has time for about 40 instructions at each point. These are in the units of work_of().
constexpr int kMostWork = 24;
constexpr int kMostBroadcastWork = 4;

int work_of(const Program& program) {
  int work = 0;
  for (const Instruction& each : program.instructions) {
    if (each.opcode == Opcode::Apply) work += std::holds_alternative<Arithmetic>(each.function) ? 1 : 8;
    if (each.opcode == Opcode::Random) work += 12;
  }
  return work;
}

class Inliner {
 public:
  explicit Inliner(Steps& steps) : steps_(steps), users_(steps.buffers.size()) {
    for (std::size_t index = 0; index < steps.all.size(); ++index) {
      for (const BufferUse& use : steps.all[index].uses()) {
        Users& users = users_[use.buffer];
        std::vector<std::size_t>& list = use.access == Access::Read ? users.readers : users.writers;
        if (list.empty() || list.back() != index) list.push_back(index);
      }
    }
  }

  void run() {
    for (std::size_t index = 0; index < steps_.all.size(); ++index) {
      if (!steps_.all[index].is_open()) continue;
      std::vector<Store> stores = steps_.all[index].program->stores;
      std::ranges::stable_sort(stores, {}, &Store::value);
      for (const Store& store : stores) consider(index, store);
    }
  }

 private:
  /// Steps, in order.
  struct Users {
    std::vector<std::size_t> readers;
    std::vector<std::size_t> writers;
  };

  bool is_written_between(std::size_t buffer, std::size_t first, std::size_t last) const {
    const std::vector<std::size_t>& writers = users_[buffer].writers;
    const auto next = std::ranges::lower_bound(writers, first);
    return next != writers.end() && *next <= last;
  }
  bool is_stored(std::size_t buffer) const { return steps_.is_kept[buffer] || !users_[buffer].readers.empty(); }

  /// Empty if it needs a reduction, or memory that is overwritten by `last_reader`.
  std::optional<Program> slice_of(std::size_t index, const Store& target, std::size_t last_reader) const {
    const Program& whole = *steps_.all[index].program;
    Program slice{whole.sizes, {whole.instructions.begin(), whole.instructions.begin() + target.value + 1}, {target}};
    for (const Store& store : whole.stores) {
      if (store.value >= target.value || is_written_between(store.view.buffer, index + 1, last_reader)) continue;
      // A much smaller value, such as a row's mean, is worth storing for the purpose.
      const bool is_small = 8 * whole.bytes(store.view) <= whole.bytes(target.view);
      Instruction& each = slice.instructions[store.value];
      if (each.opcode == Opcode::Constant || !(is_small || is_stored(store.view.buffer))) continue;
      if (each.opcode == Opcode::Load && !is_written_between(each.view.buffer, index, last_reader)) continue;
      each = {.opcode = Opcode::Load, .dtype = store.view.dtype, .view = store.view};
    }
    slice.simplify();
    const auto is_intact = [&](const View* view) {
      const bool is_own_result =
          std::ranges::none_of(whole.loads(), [&](auto* load) { return load->buffer == view->buffer; });
      return !is_written_between(view->buffer, is_own_result ? index + 1 : index, last_reader);
    };
    if (slice.has(Opcode::Reduce) || !std::ranges::all_of(slice.loads(), is_intact)) return std::nullopt;
    return slice;
  }

  bool pays(const Program& slice, const std::vector<std::size_t>& readers) const {
    const int64_t bytes = slice.bytes(slice.stores.front().view);
    int64_t saved_traffic = bytes * (1 + std::ssize(readers));
    int64_t freed_memory = bytes + bytes / 8;
    for (const View* view : slice.loads()) {
      const std::vector<std::size_t>& others = users_[view->buffer].readers;
      for (const std::size_t reader : readers) {
        if (!std::ranges::binary_search(others, reader)) saved_traffic -= slice.bytes(*view);
      }
      const bool lives_on = steps_.is_kept[view->buffer] || (!others.empty() && others.back() >= readers.back());
      if (!lives_on) freed_memory -= steps_.buffers[view->buffer].bytes;
    }
    const int work = work_of(slice);
    return saved_traffic > -kNegligibleBytes && freed_memory > -kNegligibleBytes &&
           std::ranges::all_of(readers, [&](std::size_t reader) {
             // A scalar is computed once by each thread.
             const bool is_broadcast = steps_.all[reader].program->points() > slice.points();
             return slice.points() == 1 || work <= (is_broadcast ? kMostBroadcastWork : kMostWork);
           });
  }

  void consider(std::size_t index, const Store& target) {
    const std::size_t buffer = target.view.buffer;
    const std::vector<std::size_t>& readers = users_[buffer].readers;
    const auto can_take_it = [&](std::size_t reader) {
      return reader > index && steps_.all[reader].is_open() &&
             steps_.all[reader].like->device == steps_.all[index].like->device;
    };
    if (steps_.is_kept[buffer] || readers.empty() || users_[buffer].writers.size() > 1 ||
        !std::ranges::all_of(readers, can_take_it)) {
      return;
    }
    const std::optional<Program> slice = slice_of(index, target, readers.back());
    if (!slice || !pays(*slice, readers)) return;

    const auto is_target = [&](const View* view) { return view->buffer == buffer; };
    std::vector<Program> programs;
    for (const std::size_t reader : readers) {
      const Program& own = *steps_.all[reader].program;
      if (own.length() + slice->length() > kLongestProgram) return;
      std::optional<Program> merged = merge(*slice, own);
      if (!merged) return;
      std::erase_if(merged->stores, [&](const Store& store) { return is_target(&store.view); });
      merged->simplify();
      const std::optional<Schedule> schedule = schedule_of(*merged);
      if (!schedule || !schedule->is_efficient || std::ranges::any_of(merged->loads(), is_target)) return;
      // A value that was stored for each channel may come from fewer, and would cut the reader's vectors short.
      if (own.points() > kMostExactPoints && 2 * schedule->width < required_schedule(own).width) return;
      programs.push_back(std::move(*merged));
    }
    for (std::size_t at = 0; at < readers.size(); ++at) {
      Step& step = steps_.all[readers[at]];
      *step.program = std::move(programs[at]);
      step.recorded = {};
      for (const View* view : slice->loads()) {
        std::vector<std::size_t>& others = users_[view->buffer].readers;
        const auto place = std::ranges::lower_bound(others, readers[at]);
        if (place == others.end() || *place != readers[at]) others.insert(place, readers[at]);
      }
    }
    users_[buffer].readers.clear();
  }

  Steps& steps_;
  std::vector<Users> users_;
};

}  // namespace

void inline_cheap_values(Steps& steps) { Inliner(steps).run(); }

}  // namespace halftone::detail::fusion
