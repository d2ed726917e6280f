// What the table of op cases leaves out about embeddings, layer norms and cosines: sizes, ranges and modules.
#include <random>

#include "tests/support/steps.h"

namespace halftone::test {
namespace {

TEST_CASE("An embedding sums many gradients of a row exactly, and the same way each time", "[layers][device]") {
  constexpr std::int64_t kLookups = 16'391;
  constexpr std::int64_t kFeatures = 9;
  const std::int64_t rows = GENERATE(65, 50'000);
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): the test must repeat.
  std::vector<std::int64_t> indices;
  std::vector<double> upstream;
  std::vector<double> expected(rows * kFeatures);
  for (std::int64_t lookup = 0; lookup < kLookups; ++lookup) {
    // The last row's sum passes 2,048, where one in FP16 would stop growing.
    indices.push_back(random() % 3 == 0 ? rows - 1 : static_cast<std::int64_t>(random() % rows));
    for (std::int64_t feature = 0; feature < kFeatures; ++feature) {
      upstream.push_back(static_cast<double>(1 + random() % 4) / 4);
      if (indices.back() != 7) expected[indices.back() * kFeatures + feature] += upstream.back();
    }
  }
  const Tensor table = randn({rows, kFeatures}, {.dtype = DType::Float16, .requires_grad = true});
  const auto gradient_for = [&](const Tensor& gradient) {
    table.clear_grad();
    embedding(tensor(indices), table, {.padding_idx = 7}).backward(gradient.to(DType::Float16));
    return table.grad();
  };
  require_values(gradient_for(tensor(upstream).reshape({kLookups, kFeatures})), expected);
  const Tensor inexact = randn({kLookups, kFeatures});
  require_equal(gradient_for(inexact), gradient_for(inexact));
}

TEST_CASE("An embedding and a layer norm train at every level", "[layers][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, Sequential(Embedding(6, 16, {.padding_idx = 0}), LayerNorm(16), Linear(16, 6)),
            AdamOptions{.lr = 0.05}, setup.options());
    CHECK(rig.model[0].parameters()[0].dtype() == (setup.level >= Level::O2 ? setup.half : DType::Float32));
    CHECK(rig.model[1].parameters()[0].dtype() == (setup.level == Level::O3 ? setup.half : DType::Float32));
    const Tensor before = rig.model.state_dict().at("0.weight");
    Tensor loss;
    for (int i = 0; i < 30; ++i) loss = rig.classify(tensor({0, 1, 2, 3, 4, 1}), tensor({1, 2, 3, 4, 5, 2}));
    CHECK(loss.item() < 0.1);
    const Tensor after = rig.model.state_dict().at("0.weight");
    require_equal(after.select(0, 0), zeros({16}));
    require_values(sum(after != before, {1}) > 0, {0, 1, 1, 1, 1, 0});
  });
}

TEST_CASE("N1: a layer norm keeps a small spread beside a large mean", "[layers][device]") {
  const std::vector<double> expected{-1.3416, -0.4472, 0.4472, 1.3416};
  require_values(LayerNorm(4)(tensor({1500.0, 1500.25, 1500.5, 1500.75})), expected, 1e-4);
  require_values(LayerNorm(4)(tensor({300, 301, 302, 303}, {.dtype = DType::Float16})), expected, 1e-3);
  // A row that a whole team shares.
  const Tensor long_row = tensor({1500.0, 1500.25, 1500.5, 1500.75}).expand({1000, 4});
  require_values(LayerNorm({1000, 4}, {.affine = false})(long_row).select(0, 999), expected, 1e-4);
}

TEST_CASE("Lengths neither overflow nor vanish", "[layers][device]") {
  const auto [dtype, exponent] =
      GENERATE(std::pair{DType::Float16, 13}, std::pair{DType::Float16, -14}, std::pair{DType::BFloat16, 100},
               std::pair{DType::BFloat16, -100}, std::pair{DType::Float32, 100}, std::pair{DType::Float32, -100});
  CAPTURE(name_of(dtype), exponent);
  const double unit = std::ldexp(1.0, exponent);
  const double tolerance = 2 * rounding_error(dtype) + 1e-6;
  const Tensor x = (row({3, 4}) * unit).to(dtype).set_requires_grad();
  require_values(normalize(x, {.eps = 0}), {0.6, 0.8}, tolerance);
  const Tensor cosine = cosine_similarity(x, (row({4, 3}) * unit).to(dtype), {.eps = 0});
  require_values(cosine, {0.96}, 1e-6);
  cosine.backward(full({1}, 8));
  require_values(x.grad() * unit, {8 * (0.8 - 0.96 * 0.6) / 5, 8 * (0.6 - 0.96 * 0.8) / 5}, tolerance);

  const Tensor overflowed = row({1, INFINITY}).to(dtype);
  require_values(normalize(overflowed), {NAN, NAN});
  require_values(cosine_similarity(x, row({0, NAN})), {NAN});
}

TEST_CASE("A vector of zeros has PyTorch's gradient, or none where FP16 cannot hold it", "[layers][device]") {
  for (const DType dtype : kFloatTypes) {
    INFO(name_of(dtype));
    const double kept = dtype == DType::Float16 ? 0 : 1;
    const Tensor x = zeros({1, 2}, {.dtype = dtype, .requires_grad = true});
    const Tensor other = row({3, 4}).to(dtype).set_requires_grad();
    const Tensor direction = normalize(x);
    require_values(direction, {0, 0});
    direction.backward(other.detach());
    require_values(x.grad(), {kept * 3e12, kept * 4e12}, 2 * rounding_error(dtype));
    x.clear_grad();
    const Tensor cosine = cosine_similarity(x, other);
    require_values(cosine, {0});
    cosine.backward();
    require_values(x.grad(), {kept * 0.6e8, kept * 0.8e8}, 2 * rounding_error(dtype));
    require_values(other.grad(), {0, 0});
  }
}

TEST_CASE("A vector of zeros costs no step at any level", "[layers][device]") {
  struct Directions : Module {
    Linear& project = add("project", Linear(2, 2, {.bias = false}));
    // The sum is FP32, and its gradient goes on into half.
    Tensor forward(const Tensor& x) override { return normalize(sum(project(x), {1})); }
  };
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, Directions(), {.lr = 0.1}, setup.options());
    rig.descend(tensor({0.0, 0.0, 3.0, 4.0}).reshape({2, 1, 2}), scalar(1));
    CHECK(rig.amp.status().steps == 1);
  });
}

}  // namespace
}  // namespace halftone::test
