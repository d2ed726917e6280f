// Seeded random expression graphs, run eagerly in the precompiled kernels and captured in the fused ones.
#include <random>

#include "core/fusion/program.h"
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

/// The same seed builds the same graph, on whatever tensors it is given.
class RandomGraph {
 public:
  /// With `smooth`, no op has a step that a rounding error could cross.
  RandomGraph(unsigned seed, bool smooth, int64_t most_elements)
      : random_(seed), smooth_(smooth), most_elements_(most_elements) {}

  /// Returns some of the values, and the leaves' gradients. `state` is written in place.
  std::vector<Tensor> run(const std::vector<Tensor>& leaves, const Tensor& state) {
    values_ = leaves;
    for (int count = 4 + pick(14); count > 0; --count) {
      const Tensor value = next_value(state);
      if (value.numel() <= most_elements_) values_.push_back(value);
    }
    std::vector<Tensor> outputs{values_.back(), any_value()};
    std::vector<Tensor> seeds;
    std::erase_if(outputs, [](const Tensor& output) { return !output.requires_grad(); });
    outputs.push_back(leaves[0] * 2);
    for (const Tensor& output : outputs) seeds.push_back(cos(3 * output.detach()));
    std::vector<Tensor> results{values_.back().detach(), any_value().detach()};
    for (const Tensor& gradient : grad(outputs, leaves, {.grad_outputs = seeds, .allow_unused = true})) {
      if (gradient.defined()) results.push_back(gradient);
    }
    return results;
  }

 private:
  int pick(int64_t count) { return static_cast<int>(random_() % count); }
  /// Mostly a recent one, so that chains form.
  Tensor any_value() { return values_[values_.size() - 1 - pick(pick(3) == 0 ? std::ssize(values_) : 2)]; }
  Shape some_dims(const Tensor& x) {
    Shape dims{pick(x.dim())};
    if (const int second = pick(x.dim()); second != dims[0] && pick(2) == 0) dims.push_back(second);
    return dims;
  }

  /// Another value that broadcasts with `x`, or a reduction of x.
  Tensor partner_of(const Tensor& x) {
    for (int tries = 0; tries < 6; ++tries) {
      const Tensor other = values_[pick(std::ssize(values_))];
      const auto fits = [](int64_t a, int64_t b) { return a == b || a == 1 || b == 1; };
      const auto count = std::min(x.dim(), other.dim());
      if (std::equal(x.shape().end() - count, x.shape().end(), other.shape().end() - count, fits)) return other;
    }
    return mean(x, some_dims(x), true);
  }

  Tensor pointwise(const Tensor& x) {
    switch (pick(smooth_ ? 12 : 18)) {
      case 0: return x + partner_of(x);
      case 1: return x - partner_of(x);
      case 2: return x * tanh(partner_of(x));
      case 3: return x / (1.5 + sin(partner_of(x)));
      case 4: return x * x * 0.3 - x;
      case 5: return gelu(x * 1);
      case 6: return silu(x * 1);
      case 7: return x * sigmoid(partner_of(x) * 1);
      case 8: return rsqrt(x * x + 0.5);
      case 9: return exp(-x * x);
      case 10: return x.to(smooth_ ? DType::Float32 : kFloatTypes[pick(3)]);
      case 11: return dropout(x, 0.3);
      case 12: return leaky_relu(x * 1, 0.2);
      case 13: return where(x > partner_of(x), x, 0.25);
      case 14: return maximum(x, partner_of(x));
      case 15: return clamp(x, -0.7, 0.9);
      case 16: return x * (x * 3).to(DType::Int32);
      default: return x * sum(logical_and(x > -1, x < 1), some_dims(x), true) * 0.1;
    }
  }

  Tensor view(const Tensor& x) {
    const int dim = pick(x.dim());
    switch (pick(6)) {
      case 0: return x.transpose(dim, pick(x.dim()));
      case 1: return x.transpose(dim, -1).contiguous();
      case 2: return x.slice(dim, pick(2) * (x.size(dim) / 3), x.size(dim), 1 + pick(2));
      case 3: return x.dim() > 2 ? x.flatten(dim, std::min<int64_t>(dim + 1, x.dim() - 1)) : x.unsqueeze(dim);
      case 4: return x.reshape({x.size(dim), -1});
      default: return cat({x, -x}, dim);
    }
  }

  Tensor reduction(const Tensor& x) {
    switch (pick(smooth_ ? 6 : 7)) {
      case 0: return mean(x, some_dims(x), true);
      case 1: return x - mean(x * x, some_dims(x), true);
      case 2: return softmax(x, pick(x.dim())) * 4;
      case 3: return log_softmax(x, pick(x.dim()));
      case 4: return layer_norm(x, {x.size(-1)}, {}, {}, {.eps = 0.1});
      case 5: return x * rsqrt(var(x, some_dims(x), true, 0) + 0.1);
      default: return pick(2) == 0 ? amax(x, some_dims(x), true) : x - amin(x, some_dims(x), true);
    }
  }

  /// Edits a temporary or the lasting state in place, whole or in part, and reads it before and after.
  Tensor in_place(const Tensor& x, const Tensor& state) {
    const Tensor target = pick(2) == 0 ? state : x.detach().clone();
    const Tensor before = target * 0.5;
    const int dim = pick(target.dim());
    switch (pick(4)) {
      case 0: target.mul_(0.9).add_(mean(x.detach())); break;
      case 1: target.slice(dim, 0, target.size(dim), 2).mul_(-0.5); break;
      case 2: target.copy_(target - mean(target, {dim}, true)); break;
      default: target.select(dim, 0).copy_(target.select(dim, -1) + 1);
    }
    return before + target;
  }

  Tensor next_value(const Tensor& state) {
    const Tensor x = any_value();
    const int kind = pick(10);
    return kind < 5 ? pointwise(x) : kind < 7 ? view(x) : kind < 9 ? reduction(x) : in_place(x, state);
  }

  std::mt19937 random_;
  bool smooth_;
  int64_t most_elements_;
  std::vector<Tensor> values_;
};

/// Compares two eager runs of a graph with two of its captured step, and returns how many launches that step has.
std::size_t check_graph(unsigned seed, bool is_large) {
  CAPTURE(seed);
  std::mt19937 random(seed);
  const Shape sides = is_large ? Shape{2, 3, 8, 12, 19, 32, 48, 130} : Shape{1, 2, 3, 4, 5, 8, 16, 17};
  const int64_t least = is_large ? 10'000 : 2;
  const int64_t most = is_large ? 120'000 : detail::fusion::kMostExactPoints;
  Shape shape;
  for (int64_t count = 0; count < least || 2 * count > most;) {
    shape.resize(2 + random() % 3);
    for (int64_t& side : shape) side = sides[random() % sides.size()];
    count = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
  }
  manual_seed(seed);
  const DType dtype = is_large ? DType::Float32 : kFloatTypes[seed % 3];
  Shape reversed(shape.rbegin(), shape.rend());
  Shape backwards(shape.size());
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  Shape column = shape;
  column.back() = 1;
  const std::vector<Tensor> leaves{randn({shape.back()}).set_requires_grad(), randn(column).set_requires_grad(),
                                   randn(reversed, {dtype}).permute(backwards).detach().set_requires_grad(),
                                   randn(shape, {dtype}).set_requires_grad()};
  const Tensor start = randn(shape, {dtype});
  const Tensor state = start.clone();
  const auto body = [&] { return RandomGraph(seed, is_large, most).run(leaves, state); };
  auto step = capture(body);

  std::array<std::vector<Tensor>, 2> results;
  for (const bool captured : {false, true}) {
    manual_seed(seed);
    state.copy_(start);
    for (int run = 0; run < 2; ++run) {
      for (const Tensor& result : captured ? step() : body()) results[captured].push_back(result.clone());
    }
    results[captured].push_back(state.clone());
  }
  REQUIRE(results[0].size() == results[1].size());
  for (std::size_t index = 0; index < results[0].size(); ++index) {
    CAPTURE(index, shape, step.last_plan().launches);
    // A sum of n terms near 1 can cancel to nothing, and keeps an error of about sqrt(n) roundings.
    const double terms = std::sqrt(static_cast<double>(most) / static_cast<double>(results[0][index].numel()));
    require_close(results[1][index], results[0][index], is_large ? Tolerance(1e-4, 1e-5 * terms) : Tolerance());
  }
  return step.last_plan().launches.size();
}

TEST_CASE("Small random graphs give the same bits fused as unfused, in fewer launches", "[fusion]") {
  const unsigned block = GENERATE(range(0U, 4U));
  DYNAMIC_SECTION("block " << block) {
    const Warnings warnings;
    for (unsigned seed = 30 * block; seed < 30 * (block + 1); ++seed) check_graph(seed, false);
    warnings.require_none();
    const std::size_t fused = check_graph(block, false);
    const detail::ScopedValue unfused(detail::settings().fusion, false);
    CHECK(fused < check_graph(block, false));
  }
}

TEST_CASE("Large random graphs agree fused and unfused but for the order of their sums", "[fusion]") {
  const unsigned block = GENERATE(range(0U, 4U));
  DYNAMIC_SECTION("block " << block) {
    const Warnings warnings;
    for (unsigned seed = 15 * block; seed < 15 * (block + 1); ++seed) check_graph(seed, true);
    warnings.require_none();
  }
}

}  // namespace
}  // namespace halftone::test
