// Steps are taken in order, and each tries to join the groups that made or lately read its operands. A group takes the
// place of its earlier or its later member, whichever has no hazard with the steps in between. Hazards are tracked by
// whole buffers.
#include <algorithm>

#include "core/device/card.h"
#include "core/fusion/merge.h"
#include "core/fusion/steps.h"

namespace halftone::detail::fusion {
namespace {

/// Steps that only read the same operand are merged if they are this close, and among its latest readers. One that
/// moved further would keep its results or its other inputs in memory for long.
constexpr std::size_t kFarthestSibling = 32;
constexpr std::size_t kMostSiblings = 4;
/// A step that moves later keeps its inputs in memory until then. Without a bound, a sum that a loop accumulates would
/// keep all its terms.
constexpr int kMostDelayedInputs = 3;
constexpr int64_t kSmallestDelayedInput = 1 << 18;  ///< In bytes.

std::span<const std::size_t> latest(std::span<const std::size_t> users) {
  return users.last(std::min(users.size(), kMostSiblings));
}

class NeighbourMerger {
 public:
  explicit NeighbourMerger(Steps& steps)
      : steps_(steps.all), is_kept_(steps.is_kept), users_(steps.buffers.size()), groups_(steps_.size()) {
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      for (const BufferUse& use : steps_[index].uses()) users_[use.buffer].last = index;
    }
  }

  void run() {
    for (std::size_t index = 0; index < steps_.size(); ++index) {
      groups_[index].moved_to = index;
      const std::vector<std::size_t> candidates = candidates_for(index);
      note_hazards(index);
      for (const std::size_t candidate : candidates) {
        const auto [earlier, later] = std::minmax({place_of(candidate), place_of(index)});
        if (earlier != later) try_to_merge(earlier, later);
      }
    }
  }

 private:
  struct Users {
    std::vector<std::size_t> writers;
    std::vector<std::size_t> readers;  ///< Since the last write.
    std::size_t last = 0;              ///< Of all the steps, also those that are still to come.
  };
  /// The lists name steps, whose groups may have moved since.
  struct Group {
    std::size_t moved_to = 0;
    std::vector<std::size_t> follows;
    std::vector<std::size_t> precedes;
  };

  std::size_t place_of(std::size_t index) {
    while (groups_[index].moved_to != index)
      index = groups_[index].moved_to = groups_[groups_[index].moved_to].moved_to;
    return index;
  }

  /// The producers of its operands, the latest first, and then their other readers.
  std::vector<std::size_t> candidates_for(std::size_t index) {
    std::vector<std::size_t> producers;
    std::vector<std::size_t> siblings;
    if (!steps_[index].is_open()) return {};
    const Program& program = *steps_[index].program;
    for (const View* view : program.loads()) {
      const auto& [writers, readers, last] = users_[view->buffer];
      // Several steps may each have written a part.
      for (const std::size_t writer : latest(writers)) producers.push_back(place_of(writer));
      if (view->dims() != program.all_dims()) continue;
      for (const std::size_t reader : latest(readers)) {
        if (index - reader <= kFarthestSibling) siblings.push_back(place_of(reader));
      }
    }
    std::ranges::sort(producers, std::greater{});
    std::ranges::sort(siblings, std::greater{});
    producers.insert(producers.end(), siblings.begin(), std::unique(siblings.begin(), siblings.end()));
    producers.erase(std::unique(producers.begin(), producers.end()), producers.end());
    return producers;
  }

  void note_hazards(std::size_t index) {
    const auto follow = [&](std::size_t earlier) {
      if (earlier == index) return;
      groups_[index].follows.push_back(earlier);
      groups_[place_of(earlier)].precedes.push_back(index);
    };
    for (const BufferUse& use : steps_[index].uses()) {
      auto& [writers, readers, last] = users_[use.buffer];
      if (!writers.empty()) follow(writers.back());
      if (use.access == Access::Read) {
        readers.push_back(index);
        continue;
      }
      for (const std::size_t reader : std::exchange(readers, {})) follow(reader);
      writers.push_back(index);
    }
  }

  /// Only a launch that writes nothing but temporaries can be repeated.
  bool is_repeatable(const Step& step) const {
    return std::ranges::none_of(step.program->stores, [&](const Store& store) { return is_kept_[store.view.buffer]; });
  }

  bool delays_too_much(const Program& program, std::size_t until) const {
    const auto is_delayed = [&](const View* view) {
      return !is_kept_[view->buffer] && users_[view->buffer].last < until &&
             program.bytes(*view) >= kSmallestDelayedInput;
    };
    return std::ranges::count_if(program.loads(), is_delayed) > kMostDelayedInputs;
  }

  void try_to_merge(std::size_t earlier, std::size_t later) {
    Step& first = steps_[earlier];
    Step& second = steps_[later];
    if (!first.is_open() || !second.is_open() || !first.runs_like(second) ||
        (first.segment != 0 && is_repeatable(first) != is_repeatable(second)) ||
        first.program->length() + second.program->length() > kLongestProgram) {
      return;
    }
    // The CPU's interpreter is several times slower than two tuned kernels, whatever traffic it saves.
    if (first.is_tuned() && second.is_tuned() && target_card(first.like->device) == nullptr) return;
    // A smaller program would be repeated at every point of the larger. That pays only for the work that follows a
    // row's reduction. Cheap values are copied into larger programs by inline_cheap_values().
    const int64_t points = first.program->points();
    if (second.program->points() > points ||
        (second.program->points() < points && !first.program->has(Opcode::Reduce))) {
      return;
    }
    const auto has_between = [&](const std::vector<std::size_t>& others) {
      return std::ranges::any_of(
          others, [&](std::size_t other) { return place_of(other) > earlier && place_of(other) < later; });
    };
    const bool moves_up = !has_between(groups_[later].follows);
    if (!moves_up && (has_between(groups_[earlier].precedes) || delays_too_much(*first.program, later))) return;

    std::optional<Program> merged = merge(*first.program, *second.program);
    if (!merged) return;
    const std::optional<Schedule> schedule = schedule_of(*merged);
    if (!schedule || !schedule->is_efficient) return;

    Step joined{{},          second.program->points() < points ? first.like : second.like,
                first.names, std::make_unique<Program>(std::move(*merged)),
                {},          first.segment};
    joined.add_names(second);
    first = {};
    second = {};
    const auto [kept, gone] = moves_up ? std::pair{earlier, later} : std::pair{later, earlier};
    steps_[kept] = std::move(joined);
    groups_[gone].moved_to = kept;
    for (const auto list : {&Group::follows, &Group::precedes}) {
      std::vector<std::size_t>& into = groups_[kept].*list;
      std::vector<std::size_t>& from = groups_[gone].*list;
      if (into.size() < from.size()) into.swap(from);
      into.insert(into.end(), from.begin(), from.end());
      from = {};
    }
  }

  std::vector<Step>& steps_;
  const std::vector<bool>& is_kept_;
  std::vector<Users> users_;
  std::vector<Group> groups_;
};

}  // namespace

void merge_neighbours(Steps& steps) {
  NeighbourMerger(steps).run();
  std::erase_if(steps.all, [](const Step& step) { return step.is_removed(); });
}

}  // namespace halftone::detail::fusion
