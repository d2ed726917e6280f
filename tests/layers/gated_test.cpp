// The passes for GELU and SiLU in half types, alone and with a 2x2 max pool in them, against plain FP32 ops.
#include <cmath>
#include <numbers>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using Names = std::vector<std::string>;
using Values = std::vector<double>;
using Activation = Tensor (*)(const Tensor&);

constexpr Activation kGelu = [](const Tensor& x) { return gelu(x); };
constexpr Activation kSilu = [](const Tensor& x) { return silu(x); };
constexpr Activation kRelu = [](const Tensor& x) { return relu(x); };

bool has(const Names& launches, const std::string& name) { return std::ranges::count(launches, name) > 0; }

TEST_CASE("GELU and SiLU hold their accuracy over a half type's range", "[layers][device]") {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const Activation activation : {kGelu, kSilu}) {
      const Tensor steps = (arange(4096).to(DType::Float32) - 2048) / 200;
      const Tensor x = cat({steps, steps * 5000}).reshape({1, 32, 32, 8}).permute({0, 3, 1, 2}).to(dtype);
      const Tensor y = activation(x.set_requires_grad());
      y.backward(ones(y.shape()).to(dtype));
      const Values inputs = x.to_vector<double>();
      const Values outputs = y.to_vector<double>();
      const Values slopes = x.grad().to_vector<double>();
      double worst = 0;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const double at = inputs[i];
        const bool is_gelu = activation == kGelu;
        const double gate = is_gelu ? std::erfc(-at / std::numbers::sqrt2) / 2 : 1 / (1 + std::exp(-at));
        const double density = is_gelu ? std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi) : gate * (1 - gate);
        for (const auto& [actual, exact] : {std::pair{outputs[i], at * gate}, {slopes[i], gate + at * density}}) {
          REQUIRE(std::isfinite(actual));
          worst = std::max(worst, std::abs(actual - exact) - rounding_error(dtype) * std::abs(exact));
        }
      }
      CHECK(worst < 1e-5);
    }
  }
}

TEST_CASE("A norm and activation take in the pool before them", "[layers][shared-memory][device]") {
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16);
  const bool is_training = GENERATE(true, false);
  const Shape shape = GENERATE(Shape{5, 7, 7, 24}, Shape{3, 31, 12, 64}, Shape{9, 2, 3, 264});
  for (const Activation activation : {kGelu, kSilu, kRelu}) {
    Names launches;
    const auto results = [&](DType type) {
      manual_seed(4);
      BatchNorm2d bn(shape[3]);
      init::normal_(bn.bias());
      init::uniform_(bn.weight(), -1, 2);
      if (!is_training) bn.eval();
      const Tensor x = randn(shape).permute({0, 3, 1, 2}).to(dtype).to(type).set_requires_grad();
      const Tensor grad = randn({shape[0], shape[1] / 2, shape[2] / 2, shape[3]}).permute({0, 3, 1, 2}).to(dtype);
      auto step = capture([&] {
        const Tensor y = activation(bn(max_pool2d(x, 2)));
        y.backward(grad.to(type));
        return std::vector{y.detach(), x.grad(), bn.weight().grad(), bn.bias().grad()};
      });
      std::vector<Tensor> found = step();
      launches = step.last_plan().launches;
      found.push_back(bn.state_dict().at("running_var"));
      return found;
    };
    const std::vector<Tensor> fused = results(dtype);
    CAPTURE(dtype, is_training, shape, launches);
    if (activation == kGelu && is_training) {
      CHECK_FALSE(has(launches, "max_pool2d"));
      CHECK_FALSE(has(launches, "max_pool2d_backward"));
    }
    const detail::ScopedValue unfused(detail::settings().fusion, false);
    const std::vector<Tensor> plain = results(DType::Float32);
    for (std::size_t index = 0; index < plain.size(); ++index) {
      CAPTURE(index);
      require_close(fused[index], plain[index], 3 * rounding_error(dtype));
    }
  }
}

TEST_CASE("A pool that a norm took in can still be read, and keeps NaN", "[layers][device]") {
  const NoGrad no_grad;
  BatchNorm2d bn(8);
  bn.eval();
  const Tensor x = randn({2, 5, 4, 8}).permute({0, 3, 1, 2}).to(DType::Float16);
  x.select(0, 1).select(0, 3).select(0, 1).select(0, 2).fill_(NAN);
  const Tensor expected = max_pool2d(x.to(DType::Float32), 2);
  const Tensor pooled = max_pool2d(x, 2);
  require_close(gelu(bn(pooled)), gelu(bn(expected)), 2 * rounding_error(DType::Float16));
  x.fill_(1);
  require_equal(pooled.to(DType::Float32), expected);
}

}  // namespace
}  // namespace halftone::test
