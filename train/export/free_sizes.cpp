#include "train/export/free_sizes.h"

#include <fmt/core.h>

#include <numeric>
#include <random>
#include <set>

#include "train/export/sizes.h"

namespace halftone::train::onnx {
namespace {

using std::int64_t;

/// Each size is traced up to this, or to 16 times the example's.
constexpr int64_t kReach = 1 << 16;
/// Traces in which all sizes vary together, half of them near the example's.
constexpr int kJointTraces = 24;

/// A size of 1 broadcasts, so a model may take it where it takes no other.
int64_t first_size(const Axis& axis) { return std::max<int64_t>(axis.size, 2); }

Point with_size(Point point, const Axis& axis, int64_t size) {
  for (const std::size_t input : axis.inputs) point[input][axis.dim] = size;
  return point;
}

/// For a few steps up from the example, or else down.
Verdict try_step(Tracing& tracing, const Axis& axis, int64_t step) {
  const Point base = with_size(tracing.example(), axis, first_size(axis));
  if (Verdict lifted = tracing.compare(base, tracing.example()); axis.size > 0 && lifted.kind != Verdict::Same)
    return lifted;
  const auto along = [&](int64_t direction, int64_t furthest) {
    for (const int64_t steps : {int64_t{1}, int64_t{2}, int64_t{3}, furthest}) {
      Verdict verdict = tracing.compare(base, with_size(base, axis, first_size(axis) + direction * steps * step));
      if (verdict.kind != Verdict::Same) return verdict;
    }
    return Verdict();
  };
  // The few sizes that leave a patch's remainder do not make a size free.
  const Verdict up = along(1, axis.dim == 0 ? 4 : 32);
  const int64_t half = first_size(axis) / 2 / step;
  return up.kind != Verdict::Same && half >= 3 && along(-1, std::min<int64_t>(half, 32)).kind == Verdict::Same
             ? Verdict()
             : up;
}

/// All of a trace's sizes and integer arguments.
Shape integers_of(const Trace& trace) {
  Shape all;
  for (const Trace::Value& value : trace.values) all.insert(all.end(), value.shape.begin(), value.shape.end());
  for (const Trace::Op& op : trace.ops) {
    for (const Trace::Argument& argument : op.arguments)
      all.insert(all.end(), argument.integers.begin(), argument.integers.end());
  }
  return all;
}

/// The traces along one axis, with the others at the base.
class Sweep {
 public:
  Sweep(Tracing& tracing, const Point& base, Axis& axis) : tracing_(tracing), base_(base), axis_(axis) {
    visit(first_size(axis));
    const std::set<int64_t> sizes = candidates();
    const auto middle = sizes.find(first_size(axis));
    if (const auto end = walk({std::next(middle), sizes.end()})) axis.most = *end;
    if (const auto end = walk({std::make_reverse_iterator(middle), sizes.rend()})) axis.least = *end;
    find_steps();
  }

  /// integers_of() at each size where the model does the same as at the base.
  std::map<int64_t, Shape> found;

 private:
  Verdict visit(int64_t size) {
    const Point point = with_size(base_, axis_, size);
    Verdict verdict = tracing_.compare(base_, point);
    if (verdict.kind == Verdict::Same && !found.contains(size)) found[size] = integers_of(tracing_.at(point));
    return verdict;
  }

  std::set<int64_t> candidates() const {
    const int64_t first = first_size(axis_);
    const int64_t step = axis_.step;
    const int64_t most = std::min(axis_.most, std::max(kReach, 16 * first));
    std::set<int64_t> sizes{first};
    const auto add = [&](int64_t size) {
      size -= size % step;
      if (size >= std::max<int64_t>(axis_.least, 1) && size <= most) sizes.insert(size);
    };
    for (const int64_t size : {axis_.least + step - 1, most, step, int64_t{2}, first - step, first + step}) add(size);
    for (int64_t size = 3; size < most; size = size * 5 / 2) add(size);
    if (axis_.dim == 0) return sizes;
    // Formulas that round in different ways part at a multiple of a stride, and just beside one.
    for (const int64_t stride : {64, 4096}) {
      for (const int64_t beside : {-step, int64_t{0}, step}) add((first / stride + 1) * stride + beside);
    }
    return sizes;
  }

  /// Halves the gap between a size at which `holds` is true and one at which it is not. Returns the last of the former.
  int64_t bisect(int64_t inside, int64_t outside, const std::function<bool(int64_t)>& holds) const {
    while (std::abs(outside - inside) > axis_.step) {
      const int64_t middle = inside + (outside - inside) / axis_.step / 2 * axis_.step;
      (holds(middle) ? inside : outside) = middle;
    }
    return inside;
  }

  /// Visits sizes ever further from the base. Returns the range's end, if the model does something else beyond it.
  std::optional<int64_t> walk(const std::vector<int64_t>& sizes) {
    int64_t last = first_size(axis_);
    int64_t beyond = 0;
    std::vector<std::string> differences;
    const auto is_same = [&](int64_t size) {
      const Verdict verdict = visit(size);
      if (verdict.kind == Verdict::Differs) differences.push_back(verdict.reason);
      return verdict.kind == Verdict::Same;
    };
    // A model that loops over this size gets slow to trace.
    for (auto size = sizes.begin(); size != sizes.end() && differences.size() < 3; ++size) {
      if (!is_same(*size)) {
        beyond = beyond != 0 ? beyond : *size;
        continue;
      }
      if (!differences.empty()) throw SizeError(differences.front());
      last = *size;
      beyond = 0;
    }
    if (beyond != 0) last = bisect(last, beyond, is_same);
    // A model that works in whole blocks refuses the sizes up to the next one.
    if (beyond > last && differences.empty() && 2 * last <= axis_.most) is_same(2 * last);
    if (differences.empty()) return {};
    axis_.limit = differences.front();
    return last;
  }

  /// A step between neighbouring sizes gives a quotient's rounding, and one far from it a large divisor.
  void find_steps() {
    std::set<Series> seen;
    for (std::size_t place = 0; place < found.begin()->second.size(); ++place) {
      Series series;
      for (const auto& [size, integers] : found) series.push_back(integers[place]);
      if (is_constant(series) || !seen.insert(series).second) continue;
      std::vector<std::pair<int64_t, int64_t>> gaps;
      int64_t unit = 0;
      for (auto before = found.begin(), after = std::next(before); after != found.end(); ++before, ++after) {
        if (before->second[place] != after->second[place]) gaps.emplace_back(before->first, after->first);
        unit = std::gcd(unit, after->second[place] - before->second[place]);
      }
      const auto close = [&](const std::pair<int64_t, int64_t>& gap) {
        bisect(gap.first, gap.second, [&](int64_t size) {
          return visit(size).kind == Verdict::Same && found[size][place] == found[gap.first][place];
        });
      };
      const int64_t span = gaps.back().second - gaps.front().first;
      const int64_t steps = std::abs(series.back() - series.front()) / unit;
      close(std::ranges::min(gaps, {}, [](const auto& gap) { return gap.second - gap.first; }));
      if (steps < 4 * span / std::max<int64_t>(steps, 1)) close(gaps.back());
    }
  }

  Tracing& tracing_;
  const Point& base_;
  Axis& axis_;
};

}  // namespace

std::string text_of(const Axis& axis) {
  std::string sizes = axis.step == 0 ? std::to_string(axis.size)
                      : axis.most != Axis::kUnbounded
                          ? fmt::format("{} to {}", std::max(axis.least, axis.step), axis.most)
                          : fmt::format("{} or more", std::max(axis.least, axis.step));
  if (axis.step > 1) sizes += fmt::format(", in multiples of {},", axis.step);
  return axis.is_batch()
             ? "batches of " + sizes
             : fmt::format("a size of {} in dimension {} of input {}", sizes, axis.dim, axis.inputs.front());
}

std::vector<Axis> find_axes(Tracing& tracing) {
  std::map<std::pair<int64_t, int64_t>, Axis> all;
  for (std::size_t input = 0; input < tracing.example().size(); ++input) {
    for (int64_t dim = 0; dim < std::ssize(tracing.example()[input]); ++dim) {
      const int64_t size = tracing.example()[input][dim];
      all.try_emplace({dim, size}, Axis{dim, size}).first->second.inputs.push_back(input);
    }
  }
  std::vector<Axis> axes;
  for (auto& [key, axis] : all) {
    axis.step = 0;
    // A U-Net takes multiples of a power of two, and a transformer those of its patch.
    for (const int64_t step : {1, 2, 4, 7, 8, 14, 16, 32, 64, 128}) {
      if (step > 1 && (axis.dim == 0 || first_size(axis) % step != 0)) continue;
      const Verdict verdict = try_step(tracing, axis, step);
      if (verdict.kind == Verdict::Same) {
        axis.step = step;
        break;
      }
      if (axis.limit.empty() && (verdict.kind == Verdict::Differs || axis.is_batch())) axis.limit = verdict.reason;
    }
    axes.push_back(axis);
  }
  return axes;
}

std::vector<Trace> survey(Tracing& tracing, std::vector<Axis>& axes) {
  Point base = tracing.example();
  for (const Axis& axis : axes) base = axis.step > 0 ? with_size(base, axis, first_size(axis)) : base;
  if (const Verdict verdict = tracing.compare(base, base); verdict.kind != Verdict::Same)
    throw SizeError(verdict.reason);

  std::set<Point> points;
  std::vector<Point> joint(kJointTraces, base);
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): the same model must give the same file
  for (Axis& axis : axes) {
    if (axis.step == 0) continue;
    const Sweep sweep(tracing, base, axis);
    for (const auto& [size, integers] : sweep.found) points.insert(with_size(base, axis, size));
    const int64_t least = sweep.found.begin()->first;
    const int64_t most = sweep.found.rbegin()->first;
    const int64_t first = first_size(axis);
    for (int trace = 0; trace < kJointTraces; ++trace) {
      const bool is_near = trace % 2 == 1;
      const int64_t from = is_near ? std::max(least, std::min(first, most - 64)) : least;
      const int64_t to = std::min(most, is_near ? first + 64 + 8 * axis.step : axis.dim == 0 ? first + 12 : 4 * first);
      const int64_t steps = trace == 0 ? 0 : static_cast<int64_t>(random() >> 4) % ((to - from) / axis.step + 1);
      joint[trace] = with_size(joint[trace], axis, from - from % axis.step + steps * axis.step);
    }
  }
  for (const Point& point : joint) {
    const Verdict verdict = tracing.compare(base, point);
    if (verdict.kind == Verdict::Differs) throw SizeError(verdict.reason);
    if (verdict.kind == Verdict::Same) points.insert(point);
  }
  std::vector<Trace> traces{tracing.at(base)};
  points.erase(base);
  for (const Point& point : points) traces.push_back(tracing.at(point));
  return traces;
}

}  // namespace halftone::train::onnx
