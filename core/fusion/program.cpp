#include "core/fusion/program.h"

#include <algorithm>
#include <numeric>

namespace halftone::detail::fusion {
namespace {

/// Includes the offsets of Random instructions.
std::vector<View*> views_of(Program& program) {
  std::vector<View*> views;
  for (Store& store : program.stores) views.push_back(&store.view);
  for (Instruction& each : program.instructions) {
    if (each.opcode == Opcode::Load || each.opcode == Opcode::Random) views.push_back(&each.view);
  }
  return views;
}

/// The dimensions that matter, innermost first. Of equally large operands a store decides, since a cache hides
/// scattered loads better than scattered stores.
std::vector<std::size_t> memory_order(const Program& program, std::vector<View*> views) {
  std::ranges::stable_sort(views, std::greater{}, [&](const View* view) { return program.bytes(*view); });
  std::vector<std::size_t> order;
  Dims placed = 0;
  const auto place = [&](Dims dims) {
    for (std::size_t dim = 0; dim < program.sizes.size(); ++dim) {
      if (has(dims & ~placed, dim) && program.sizes[dim] > 1) order.push_back(dim);
    }
    placed |= dims;
  };
  for (const View* view : views) {
    const auto first = std::ssize(order);
    place(view->dims());
    std::ranges::stable_sort(order.begin() + first, order.end(), {}, [&](auto dim) { return view->strides[dim]; });
  }
  for (const Instruction& each : program.instructions) place(each.reduced);
  return order;
}

}  // namespace

Dims View::dims() const {
  Dims dims = 0;
  for (std::size_t dim = 0; dim < strides.size(); ++dim) dims |= strides[dim] != 0 ? Dims{1} << dim : 0;
  return dims;
}

int Program::add(const Instruction& instruction) {
  const auto known = std::ranges::find(instructions, instruction);
  const auto number = static_cast<int>(known - instructions.begin());
  if (known == instructions.end()) instructions.push_back(instruction);
  return number;
}

int64_t Program::points(Dims dims) const {
  int64_t count = 1;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) count *= fusion::has(dims, dim) ? sizes[dim] : 1;
  return count;
}

bool Program::has(Opcode opcode) const { return std::ranges::count(instructions, opcode, &Instruction::opcode) > 0; }

std::vector<Dims> Program::variation() const {
  std::vector<Dims> all;
  for (const Instruction& each : instructions) {
    Dims dims = each.view.dims();
    for (const int input : each.inputs) dims |= input == Instruction::kNone ? 0 : all[input];
    all.push_back(dims & ~each.reduced);
  }
  return all;
}

std::vector<const View*> Program::loads() const {
  std::vector<const View*> views;
  for (const Instruction& each : instructions) {
    if (each.opcode == Opcode::Load) views.push_back(&each.view);
  }
  return views;
}

std::vector<const View*> Program::operands() const {
  std::vector<const View*> views = loads();
  for (const Store& store : stores) views.push_back(&store.view);
  return views;
}

bool Program::may_collide(const View& a, const View& b) const {
  if (a.buffer != b.buffer || !a.region.overlaps(b.region)) return false;
  if (a.dtype != b.dtype) return true;
  // Modulo a period, a view's offsets lie in an interval. Only the strides that are no multiple of it widen that.
  const auto width = [&](const View& view, int64_t period) {
    int64_t elements = 1;
    for (std::size_t dim = 0; dim < sizes.size(); ++dim)
      elements += view.strides[dim] % period == 0 ? 0 : view.strides[dim] * (sizes[dim] - 1);
    return elements;
  };
  const int64_t distance = (b.region.begin - a.region.begin) / size_of(a.dtype);
  return std::ranges::none_of(a.strides, [&](int64_t period) {
    const int64_t apart = period > 0 ? (distance % period + period) % period : 0;
    return apart > 0 && width(a, period) <= apart && width(b, period) <= period - apart;
  });
}

bool Program::is_race_free() const {
  const std::vector<const View*> loaded = loads();
  for (const Store& store : stores) {
    for (const View* view : loaded) {
      if (may_collide(*view, store.view) && (*view != store.view || view->dims() != all_dims())) return false;
    }
    for (const Store& other : stores) {
      if (&other != &store && may_collide(other.view, store.view)) return false;
    }
  }
  return true;
}

void Program::split(std::size_t dim, int64_t inner) {
  for (View* view : views_of(*this)) view->strides.push_back(view->strides[dim] * inner);
  for (Instruction& each : instructions) each.reduced |= fusion::has(each.reduced, dim) ? Dims{1} << sizes.size() : 0;
  sizes.push_back(sizes[dim] / inner);
  sizes[dim] = inner;
}

void Program::rearrange(const std::vector<std::size_t>& order, const Shape& new_sizes) {
  Shape strides;
  for (View* view : views_of(*this)) {
    strides.clear();
    for (const std::size_t dim : order) strides.push_back(dim < sizes.size() ? view->strides[dim] : 0);
    view->strides = strides;
  }
  for (Instruction& each : instructions) {
    Dims reduced = 0;
    for (std::size_t dim = 0; dim < order.size(); ++dim) {
      reduced |= order[dim] < sizes.size() && fusion::has(each.reduced, order[dim]) ? Dims{1} << dim : 0;
    }
    each.reduced = reduced;
  }
  sizes = new_sizes;
}

void Program::remove_dead_instructions() {
  std::vector<bool> is_live(instructions.size());
  for (const Store& store : stores) is_live[store.value] = true;
  for (std::size_t index = instructions.size(); index-- > 0;) {
    for (const int input : instructions[index].inputs) {
      if (is_live[index] && input != Instruction::kNone) is_live[input] = true;
    }
  }
  std::vector<int> numbers(instructions.size());
  int kept = 0;
  for (int index = 0; index < std::ssize(instructions); ++index) {
    if (!is_live[index]) continue;
    for (int& input : instructions[index].inputs) input = input == Instruction::kNone ? input : numbers[input];
    if (kept != index) instructions[kept] = std::move(instructions[index]);
    numbers[index] = kept++;
  }
  instructions.resize(kept);
  for (Store& store : stores) store.value = numbers[store.value];
}

void Program::simplify() {
  remove_dead_instructions();
  const std::vector<View*> views = views_of(*this);
  const auto continues = [&](std::size_t inner, int64_t size, std::size_t outer) {
    return std::ranges::all_of(views,
                               [&](View* view) { return view->strides[outer] == view->strides[inner] * size; }) &&
           std::ranges::all_of(instructions, [&](const Instruction& each) {
             return fusion::has(each.reduced, inner) == fusion::has(each.reduced, outer);
           });
  };
  std::vector<std::size_t> order;
  Shape joined;
  for (const std::size_t dim : memory_order(*this, views)) {
    if (!order.empty() && continues(order.back(), joined.back(), dim)) {
      joined.back() *= sizes[dim];
    } else {
      order.push_back(dim);
      joined.push_back(sizes[dim]);
    }
  }
  rearrange(order, joined);
}

}  // namespace halftone::detail::fusion
