// Each way that a generated kernel walks memory, against FP64 on the host.
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

std::vector<double> host_values(const Tensor& tensor) {
  const std::vector<float> values = tensor.to_vector<float>();
  return {values.begin(), values.end()};
}

/// For each element of a contiguous tensor, the number of its result in a reduction over `dims`.
std::vector<int64_t> result_numbers(const Shape& shape, const Shape& dims) {
  std::vector<int64_t> numbers{0};
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    const bool is_reduced = std::ranges::count(dims, dim) > 0;
    std::vector<int64_t> longer;
    for (const int64_t number : numbers) {
      for (int64_t i = 0; i < shape[dim]; ++i) longer.push_back(is_reduced ? number : number * shape[dim] + i);
    }
    numbers = std::move(longer);
  }
  return numbers;
}

struct ReductionCase {
  Shape shape;
  Shape dims;
};

TEST_CASE("Fused sums and maxima are right over any dimensions", "[fusion][shared-memory]") {
  // Above 2^20 elements the schedules change, and reductions across rows are split.
  const std::vector<ReductionCase> cases{
      {{1031, 1029}, {0}},       {{11000, 96}, {0}}, {{2750, 384}, {1}},    {{55200, 19}, {1}},
      {{130, 8200}, {1}},        {{1100003}, {0}},   {{5, 2200, 96}, {1}},  {{40, 24, 1104}, {0, 2}},
      {{12, 19, 4624}, {1}},     {{350, 3000}, {1}}, {{60, 70, 9}, {0, 2}}, {{9000, 3}, {0}},
      {{6, 40, 5, 900}, {1, 3}}, {{37, 41}, {0, 1}}, {{350000, 3}, {0}},    {{40, 26300}, {0}}};
  const std::size_t number = GENERATE_COPY(range(std::size_t{0}, cases.size()));
  const auto& [shape, dims] = cases[number];
  manual_seed(number);
  const Tensor x = randn(shape, {kFloatTypes[number % 3]});
  const auto reductions = [&over = dims](const Tensor& input) {
    const Tensor shifted = input.to(DType::Float32) + 0.5;
    return std::vector{sum(shifted, over), amax(shifted, over), sum(input > 0, over)};
  };
  auto step = capture(reductions);
  const std::vector<Tensor> results = step(x);
  CAPTURE(shape, dims, step.last_plan().launches);
  CHECK(step.last_plan().launches.size() <= 4);

  std::vector<double> sums(results[0].numel());
  std::vector<double> maxima(sums.size(), -INFINITY);
  std::vector<double> counts(sums.size());
  const std::vector<double> values = host_values(x);
  const std::vector<int64_t> numbers = result_numbers(shape, dims);
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double shifted = static_cast<float>(values[index]) + 0.5F;
    sums[numbers[index]] += shifted;
    maxima[numbers[index]] = std::max(maxima[numbers[index]], shifted);
    counts[numbers[index]] += values[index] > 0 ? 1 : 0;
  }
  require_values(results[0], sums, 1e-6);
  require_values(results[1], maxima);
  require_values(results[2], counts);
}

TEST_CASE("Sums for each sample and over the whole batch share one pass", "[fusion][shared-memory]") {
  manual_seed(0);
  const Tensor x = randn({12, 1031, 96}, {DType::Float16});
  const std::vector<Shape> dims{{1}, {0, 1}};
  auto step = capture([&] {
    const Tensor wide = x.to(DType::Float32);
    return std::vector{sum(wide + 0.5, dims[0]), sum(wide * wide, dims[1])};
  });
  const std::vector<Tensor> results = step();
  CAPTURE(step.last_plan().launches);
  CHECK(std::ssize(step.last_plan().launches) - launches_with(step.last_plan(), "finish_reduction") == 1);
  const std::vector<double> values = host_values(x);
  for (const int which : {0, 1}) {
    const std::vector<int64_t> numbers = result_numbers(x.shape(), dims[which]);
    std::vector<double> sums(results[which].numel());
    for (std::size_t i = 0; i < values.size(); ++i)
      sums[numbers[i]] += which == 0 ? values[i] + 0.5 : values[i] * values[i];
    require_values(results[which], sums, 1e-6);
  }
}

TEST_CASE("Fused copies transpose, convert and keep to their slice", "[fusion]") {
  const Shape shape = GENERATE(Shape{3, 96, 3680}, Shape{40, 197, 135}, Shape{6, 3, 60000}, Shape{7, 64, 49});
  CAPTURE(shape);
  manual_seed(0);
  const Tensor x = randn(shape, {DType::Float16});
  const Tensor target = full({shape[0], shape[2], shape[1] + 9}, 7, {DType::BFloat16});
  const Tensor expected = target.clone();
  const auto copies = [&](const Tensor& into) {
    into.slice(2, 1, shape[1] + 1).copy_(x.transpose(1, 2) * 3);
    return (x.transpose(1, 2) + 1).contiguous();
  };
  require_equal(capture([&] { return copies(target); })(), copies(expected));
  require_equal(target, expected);
}

/// Normalises each row of `length` in FP64, and takes `grad` back through that.
std::array<std::vector<double>, 2> normalise_rows(std::vector<double> x, std::vector<double> grad, int64_t length) {
  for (auto row = x.begin(), back = grad.begin(); row != x.end(); row += length, back += length) {
    const auto count = static_cast<double>(length);
    const double mean = std::reduce(row, row + length) / count;
    std::transform(row, row + length, row, [&](double value) { return value - mean; });
    const double inverse = 1 / std::sqrt(std::inner_product(row, row + length, row, 0.0) / count + 1e-5);
    std::transform(row, row + length, row, [&](double value) { return value * inverse; });
    const double plain = std::reduce(back, back + length) / count;
    const double weighted = std::inner_product(row, row + length, back, 0.0) / count;
    std::transform(row, row + length, back, back,
                   [&](double y, double g) { return inverse * (g - plain - y * weighted); });
  }
  return {x, grad};
}

TEST_CASE("Fused layer and group norms keep their digits under a large offset", "[fusion][shared-memory]") {
  struct NormCase {
    Shape shape;
    int64_t groups;  ///< 0 for a layer norm.
  };
  const auto [shape, groups] =
      GENERATE(NormCase{{2750, 384}, 0}, NormCase{{333, 96}, 0}, NormCase{{7, 5001}, 0}, NormCase{{1400, 768}, 0},
               NormCase{{3, 24, 31, 17}, 8}, NormCase{{2, 64, 96, 96}, 64}, NormCase{{300, 30, 1, 1}, 1});
  CAPTURE(shape, groups);
  manual_seed(0);
  const Tensor x = (randn(shape) + 300).set_requires_grad();
  const Tensor upstream = randn(shape);
  const Tensor weight = (rand({shape[1]}) + 0.5).set_requires_grad();
  const Tensor bias = randn({shape[1]}).set_requires_grad();
  const auto run = [&, &groups = groups] {
    const Tensor y = groups == 0 ? layer_norm(x, weight.shape(), weight, bias) : group_norm(x, groups, weight, bias);
    std::vector<Tensor> results = grad({y}, {x, weight, bias}, {.grad_outputs = {upstream}});
    results.push_back(y.detach());
    return results;
  };
  const std::vector<Tensor> results = capture(run)();

  const Shape by_channel = groups == 0 ? Shape{-1} : Shape{-1, 1, 1};
  const Tensor factors = weight.detach().reshape(by_channel);
  const int64_t length = x.numel() / shape[0] / std::max<int64_t>(groups, 1);
  const auto [normalised, input_grad] = normalise_rows(host_values(x), host_values(upstream * factors), length);
  const Tensor expected = tensor(normalised).reshape(shape);
  const Shape others = groups == 0 ? Shape{0} : Shape{0, 2, 3};
  // A mean near 300 is stored to within 1.5e-5.
  require_values(results[0], input_grad, 3e-5);
  require_close(results[1], sum(upstream * expected, others), 3e-5);
  require_close(results[2], sum(upstream, others), 1e-5);
  require_close(results[3], expected * factors + bias.detach().reshape(by_channel), 3e-5);
}

}  // namespace
}  // namespace halftone::test
