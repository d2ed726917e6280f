// A value that some steps write or read in equal parts, and one step whole, cannot pass between them in registers: a
// point of the whole is in only one part. Rotary embeddings do that with chunk and cat. So that one step is unrolled,
// to take a point of every part at once. It then has the others' iteration space, and merges with them.
#include <algorithm>

#include "core/fusion/steps.h"

namespace halftone::detail::fusion {
namespace {

constexpr int64_t kMostUnrolledParts = 4;

/// A buffer's elements as runs of `length`, which go to `count` parts in turn.
struct Partition {
  int64_t length = 0;
  int64_t count = 0;
};

/// The one of which a view of fewer than all `elements` may be a part. Its runs must be whole vectors.
std::optional<Partition> partition_of(const Program& program, const View& part, int64_t elements) {
  int64_t length = 1;
  for (auto dim = part.strides.begin(); (dim = std::ranges::find(part.strides, length)) != part.strides.end();) {
    length *= program.sizes[dim - part.strides.begin()];
  }
  const int64_t points = program.points(part.dims());
  if (length % kPack != 0 || elements % points != 0 || elements / points > kMostUnrolledParts) return std::nullopt;
  return Partition{length, elements / points};
}

/// Empty unless one dimension of `whole` runs through the parts.
std::optional<Program> unrolled(Program program, const View& whole, Partition parts) {
  std::size_t dim = 0;
  const auto runs_through_parts = [&](int64_t stride, int64_t size) {
    return stride > 0 && parts.length % stride == 0 && stride * size % (parts.length * parts.count) == 0;
  };
  while (dim < program.sizes.size() && !runs_through_parts(whole.strides[dim], program.sizes[dim])) ++dim;
  if (dim == program.sizes.size() || program.sizes.size() + 2 > kMostDims) return std::nullopt;
  const std::size_t across = program.sizes.size();
  program.split(dim, parts.length / whole.strides[dim]);
  program.split(across, parts.count);

  Program result{program.sizes, {}, {}};
  result.sizes[across] = 1;
  for (int64_t part = 0; part < parts.count; ++part) {
    const auto narrowed = [&](View view) {
      const int64_t step = std::exchange(view.strides[across], 0) * size_of(view.dtype);
      view.region.begin += part * step;
      view.region.end -= (parts.count - 1 - part) * step;
      return view;
    };
    std::vector<int> numbers;
    for (Instruction each : program.instructions) {
      for (int& input : each.inputs) input = input == Instruction::kNone ? input : numbers[input];
      if (each.opcode == Opcode::Load) each.view = narrowed(each.view);
      numbers.push_back(result.add(each));
    }
    for (const Store& store : program.stores) {
      const bool is_repeat = part > 0 && store.view.strides[across] == 0;
      if (!is_repeat) result.stores.push_back({narrowed(store.view), numbers[store.value]});
    }
  }
  result.simplify();
  return result.length() <= kLongestProgram && result.is_race_free() ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace

void unroll_over_parts(Steps& steps) {
  struct Users {
    bool has_opaque = false;
    std::vector<Step*> of_whole;
    std::optional<Partition> parts;
  };
  std::vector<Users> users(steps.buffers.size());
  const auto elements_of = [&](const View& view) { return steps.buffers[view.buffer].bytes / size_of(view.dtype); };
  for (Step& step : steps.all) {
    if (!step.is_open()) {
      for (const BufferUse& use : step.uses()) users[use.buffer].has_opaque = true;
      continue;
    }
    for (const View* view : step.program->operands()) {
      Users& own = users[view->buffer];
      if (step.program->points(view->dims()) >= elements_of(*view)) {
        own.of_whole.push_back(&step);
      } else if (!own.parts) {
        own.parts = partition_of(*step.program, *view, elements_of(*view));
      }
    }
  }
  for (std::size_t buffer = 0; buffer < users.size(); ++buffer) {
    const auto& [has_opaque, of_whole, parts] = users[buffer];
    if (has_opaque || steps.is_kept[buffer] || !parts || of_whole.size() != 1) continue;
    Step& step = *of_whole.front();
    const Program& program = *step.program;
    if (step.is_tuned() || program.has(Opcode::Reduce) || program.has(Opcode::Random)) continue;
    const std::vector<const View*> operands = program.operands();
    const View& whole = **std::ranges::find(operands, buffer, &View::buffer);
    // It is no longer whole if another buffer has had the step unrolled.
    if (program.points(whole.dims()) != elements_of(whole)) continue;
    if (std::optional<Program> result = unrolled(program, whole, *parts)) {
      *step.program = std::move(*result);
      step.recorded = {};
    }
  }
}

}  // namespace halftone::detail::fusion
