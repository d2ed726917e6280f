#include "core/fusion/merge.h"

#include <algorithm>

namespace halftone::detail::fusion {
namespace {

/// Finds which dimension of the second program is which of the first's, splitting them where their sizes differ.
class Alignment {
 public:
  Alignment(Program& first, Program& second) : programs_{&first, &second} {}

  /// Pairs the dimensions so that the two views, one of each program, name the same elements, as far as they can.
  void pair_by(const View& of_first, const View& of_second) {
    while (true) {
      const std::optional<std::size_t> a = innermost_unpaired(0, of_first);
      const std::optional<std::size_t> b = innermost_unpaired(1, of_second);
      if (!a || !b || of_first.strides[*a] != of_second.strides[*b]) return;
      const auto [small, large] = std::minmax({programs_[0]->sizes[*a], programs_[1]->sizes[*b]});
      if (large % small != 0 || std::max(programs_[0]->sizes.size(), programs_[1]->sizes.size()) >= kMostDims) return;
      if (programs_[0]->sizes[*a] > small) programs_[0]->split(*a, small);
      if (programs_[1]->sizes[*b] > small) programs_[1]->split(*b, small);
      for (const auto& [side, dim] : {std::pair{0, *a}, std::pair{1, *b}}) {
        orders_[side].push_back(dim);
        paired_[side] |= Dims{1} << dim;
      }
    }
  }

  /// Gives both programs the same space. False if each has dimensions that the other lacks.
  bool finish() {
    const int larger = paired_[0] == programs_[0]->all_dims() ? 1 : 0;
    if (paired_[1 - larger] != programs_[1 - larger]->all_dims()) return false;
    for (std::size_t dim = 0; dim < programs_[larger]->sizes.size(); ++dim) {
      if (has(paired_[larger], dim)) continue;
      orders_[larger].push_back(dim);
      orders_[1 - larger].push_back(kMostDims);
    }
    Shape sizes;
    for (const std::size_t dim : orders_[larger]) sizes.push_back(programs_[larger]->sizes[dim]);
    for (const int side : {0, 1}) programs_[side]->rearrange(orders_[side], sizes);
    return true;
  }

 private:
  std::optional<std::size_t> innermost_unpaired(int side, const View& view) const {
    std::optional<std::size_t> found;
    for (std::size_t dim = 0; dim < view.strides.size(); ++dim) {
      if (view.strides[dim] == 0 || has(paired_[side], dim)) continue;
      if (!found || view.strides[dim] < view.strides[*found]) found = dim;
    }
    return found;
  }

  std::array<Program*, 2> programs_;
  std::array<std::vector<std::size_t>, 2> orders_;  ///< The paired dimensions, side by side.
  std::array<Dims, 2> paired_{};
};

bool align(Program& first, Program& second) {
  struct Shared {
    bool is_written;
    int64_t bytes;
    const View* of_first;
    const View* of_second;
  };
  std::vector<Shared> shared;
  const std::vector<const View*> firsts = first.operands();
  const std::vector<const View*> seconds = second.operands();
  for (std::size_t a = 0; a < firsts.size(); ++a) {
    for (std::size_t b = 0; b < seconds.size(); ++b) {
      if (!firsts[a]->starts_with(*seconds[b])) continue;
      const bool is_written = a + first.stores.size() >= firsts.size() || b + second.stores.size() >= seconds.size();
      shared.push_back({is_written, first.bytes(*firsts[a]), firsts[a], seconds[b]});
    }
  }
  // What is written has to line up. What both only read is then loaded once if it does.
  std::ranges::stable_sort(shared, std::greater{}, [](const Shared& s) { return std::pair{s.is_written, s.bytes}; });
  Alignment alignment(first, second);
  for (const Shared& each : shared) alignment.pair_by(*each.of_first, *each.of_second);
  return alignment.finish();
}

}  // namespace

std::optional<Program> merge(Program first, Program second) {
  if (!align(first, second)) return std::nullopt;
  std::vector<int> numbers;
  for (Instruction& each : second.instructions) {
    const auto source = std::ranges::find_if(first.stores, [&](const Store& store) {
      return each.opcode == Opcode::Load && first.may_collide(store.view, each.view);
    });
    if (source != first.stores.end()) {
      if (source->view != each.view) return std::nullopt;
      numbers.push_back(source->value);
      continue;
    }
    for (int& input : each.inputs) input = input == Instruction::kNone ? input : numbers[input];
    numbers.push_back(first.add(each));
  }
  for (Store& store : second.stores) {
    std::erase_if(first.stores, [&](const Store& earlier) { return earlier.view == store.view; });
    first.stores.push_back({std::move(store.view), numbers[store.value]});
  }
  first.simplify();
  return first.is_race_free() ? std::optional(std::move(first)) : std::nullopt;
}

}  // namespace halftone::detail::fusion
