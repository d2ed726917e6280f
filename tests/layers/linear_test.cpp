// What fuses with a linear layer, under any leading shape. conv_routes_test.cpp takes it through each GPU route.
#include <numbers>
#include <random>

#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

struct Perceptron : Module {
  Linear& widen = add("widen", Linear(16, 64));
  Linear& narrow = add("narrow", Linear(64, 16));
  Tensor forward(const Tensor& x) override { return x + narrow(gelu(widen(x))); }
};

Tensor half_operand(const Shape& shape) { return randn(shape).to(DType::Float16).set_requires_grad(); }

/// The launches of one forward and backward pass, without the small ones that finish a sum.
Names passes_of(Module& model, const std::function<Tensor(const Tensor&)>& forward, const Shape& shape) {
  const Rig rig({Level::O2}, model, {.lr = 0});
  const Tensor x = half_operand(shape);
  const Tensor grad = ones_like(forward(x).detach());
  Names launches = plan_of([&] {
                     Tensor y = forward(x);
                     y.backward(grad);
                     return y;
                   }).launches;
  std::erase_if(launches, [](const std::string& name) { return name == "sum_splits" || name == "finish_sums"; });
  return launches;
}

struct Curve {
  const char* name;
  Tensor (*op)(const Tensor&);
  double (*exact)(double);
};

double exact_logistic(double x) { return 1 / (1 + std::exp(-x)); }
double exact_hard_gate(double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }

const Curve kSmoothCurves[] = {
    {"gelu", gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {"silu", silu, [](double x) { return x * exact_logistic(x); }},
    {"sigmoid", sigmoid, exact_logistic},
    {"tanh", tanh, [](double x) { return std::tanh(x); }},
    {"gelu_tanh", gelu_tanh,
     [](double x) { return x * exact_logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)); }},
    {"hardswish", hardswish, [](double x) { return x * exact_hard_gate(x); }},
    {"hardsigmoid", hardsigmoid, exact_hard_gate},
};

}  // namespace

TEST_CASE("An MLP takes six products and no other pass, whatever its leading shape", "[layers][host]") {
  const Names expected{"linear_bias_gelu",
                       "linear_bias_add",
                       "bias_gelu_linear_weight_gradient_bias_sums",
                       "linear_data_gradient_bias_gelu_backward",
                       "linear_weight_gradient_bias_sums",
                       "linear_data_gradient_add"};
  for (const Shape& shape : {Shape{12, 16}, Shape{3, 4, 16}, Shape{2, 3, 2, 16}}) {
    Perceptron model;
    // A leaf's gradient is kept, and then copied if it is a view.
    Names launches = passes_of(model, std::ref(model), shape);
    std::erase(launches, "copy");
    std::ranges::sort(launches);
    Names sorted = expected;
    std::ranges::sort(sorted);
    CHECK(launches == sorted);
  }
}

TEST_CASE("A chain goes on across a permute between a convolution and a linear layer", "[layers][host]") {
  Sequential model;
  Linear& widen = model.append(Linear(16, 32));
  Conv2d& conv = model.append(Conv2d(32, 32, 3, {.padding = 1}));
  Linear& narrow = model.append(Linear(32, 16));
  const Names launches =
      passes_of(model,
                [&](const Tensor& x) {
                  return narrow(silu(conv(widen(x).permute({0, 3, 1, 2})).permute({0, 2, 3, 1}))) + x;
                },
                {2, 5, 4, 16});
  for (const char* name :
       {"linear_bias", "conv_bias_silu", "linear_bias_add", "linear_data_gradient_bias_silu_backward"}) {
    CAPTURE(name, launches);
    CHECK(std::ranges::count(launches, name) == 1);
  }
}

TEST_CASE("An MLP keeps only the input of its activation", "[layers][host]") {
  constexpr int64_t kBlocks = 8;
  Sequential model;
  for (int64_t block = 0; block < kBlocks; ++block) model.append(Perceptron());
  const Rig rig({Level::O2}, model, {.lr = 0});
  const Tensor x = half_operand({4, 256, 16});
  const Tensor grad = ones_like(x.detach());
  const PlanSummary plan = plan_of([&] { model(x).backward(grad); });
  // A block keeps its input and four times as much. Its activation's output would be four more.
  CHECK(plan.arena_bytes < (5 * kBlocks + 8) * x.numel() * size_of(x.dtype()));
}

TEST_CASE("Smooth activations in an epilogue are exact to their type's precision", "[layers][device]") {
  for (const DType dtype : kFloatTypes) {
    for (const Curve& curve : kSmoothCurves) {
      CAPTURE(name_of(dtype), curve.name);
      const Tensor steps = (arange(1024).to(DType::Float32) - 511.5) / 64;
      const Tensor x = cat({steps, steps * 4000, steps / 500}).reshape({4, -1, 8}).to(dtype).set_requires_grad();
      const Tensor identity = (arange(8).unsqueeze(1) == arange(8)).to(dtype);
      const Tensor y = linear(curve.op(linear(x, identity, zeros({8}).to(dtype))), identity);
      y.backward(ones_like(y));
      const auto inputs = x.to_vector<double>();
      const auto outputs = y.to_vector<double>();
      const auto slopes = x.grad().to_vector<double>();
      double worst_value = 0;
      double worst_slope = 0;
      const auto excess = [&](double actual, double exact) {
        return std::isfinite(actual) ? std::abs(actual - exact) - (1.1 * rounding_error(dtype) + 1e-6) * std::abs(exact)
                                     : 1;
      };
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        constexpr double kStep = 1e-5;
        const double at = inputs[i];
        worst_value = std::max(worst_value, excess(outputs[i], curve.exact(at)));
        if (std::abs(at) == 3) continue;  // The hard ones' corners.
        const double slope = (curve.exact(at + kStep) - curve.exact(at - kStep)) / (2 * kStep);
        worst_slope = std::max(worst_slope, excess(slopes[i], slope));
      }
      CHECK(worst_value < 3e-7);
      CHECK(worst_slope < 3e-6);
    }
  }
}

TEST_CASE("Smooth activations in an epilogue keep NaN, and an overflow visible", "[layers][device]") {
  for (const Curve& curve : kSmoothCurves) {
    CAPTURE(curve.name);
    const Tensor bias = tensor(std::vector<double>{NAN, INFINITY, 0, 0, 0, 0, 0, 0}).to(DType::Float16);
    const auto y = curve.op(linear(half_operand({2, 1, 8}), half_operand({8, 8}), bias)).to_vector<double>();
    CHECK(std::isnan(y[0]));
    CHECK(y[1] == curve.exact(INFINITY));
  }
}

TEST_CASE("A linear layer's bias gets its gradient whatever else is frozen", "[layers][device]") {
  for (const int64_t features : {16, 5}) {
    for (int trained = 0; trained < 4; ++trained) {
      const Tensor x = randn({3, 7, features}).set_requires_grad(trained % 2 == 1);
      const Tensor weight = randn({features, features}).set_requires_grad(trained / 2 == 1);
      const Tensor bias = randn({features}).set_requires_grad();
      const Tensor grad = randn(x.shape());
      relu(linear(x, weight, bias)).backward(grad);
      const NoGrad no_grad;
      const Tensor inner = grad * (matmul(x, weight.transpose(0, 1)) + bias > 0);
      require_close(bias.grad(), sum(inner, {0, 1}), 1e-5);
    }
  }
}

TEST_CASE("A hook on a view of a pending value sees its gradient, or is refused", "[layers][device]") {
  Linear layer(8, 8);
  const Tensor x = randn({2, 3, 8});
  const Tensor grad = randn({3, 2, 8});
  for (const bool is_on_outer_view : {false, true}) {
    const Tensor inner = layer(x);
    const Tensor outer = inner.transpose(0, 1);
    Tensor seen;
    (is_on_outer_view ? outer : inner).register_hook([&](const Tensor& each) { return seen = each.clone(); });
    relu(outer).backward(grad);
    require_equal(is_on_outer_view ? seen : seen.transpose(0, 1), grad * (outer.detach() > 0));
  }
  const Tensor inner = layer(x);
  const Tensor activated = relu(inner.transpose(0, 1));
  throws_with([&] { inner.register_hook([](const Tensor& each) { return each; }); }, {"register_hook", "fused"});
}

TEST_CASE("The views inside a linear layer are not other names for a residual's +=", "[layers][host]") {
  const Warnings warnings;
  Perceptron model;
  const Tensor x = randn({2, 3, 16});
  Tensor stream = model.narrow(relu(model.widen(x)));
  const Tensor expected = model(stream.detach().clone()).detach().clone();
  stream += model.narrow(gelu(model.widen(stream)));
  require_close(stream, expected, 1e-6);
  warnings.require_none();
}

TEST_CASE("Random networks of linear layers and views agree with plain products", "[layers][device]") {
  for (unsigned seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    const DType dtype = seed % 3 == 0 ? DType::Float16 : DType::Float32;
    // Every side is as long as the channels, so that any permute fits, and a mistaken one changes the values.
    const int64_t side = seed % 4 == 1 ? 3 : 8;
    const auto results = [&](bool is_plain) {
      const detail::ScopedValue fusion(detail::settings().fusion, !is_plain);
      std::mt19937 random(seed);
      manual_seed(seed);
      std::vector<Tensor> leaves;
      const auto leaf = [&](const Shape& shape, double scale) {
        leaves.push_back((randn(shape) * scale).to(dtype).set_requires_grad(leaves.empty() || random() % 4 != 0));
        return leaves.back();
      };
      std::vector<Tensor> values{leaf({2, side, side, side}, 1)};
      const auto project = [&](const Tensor& x, bool has_bias) {
        const Tensor weight = leaf({side, side}, 0.3);
        const Tensor bias = has_bias ? leaf({side}, 1) : Tensor();
        if (!is_plain) return linear(x, weight, bias);
        const Tensor product = matmul(x, weight.transpose(0, 1));
        return has_bias ? product + bias : product;
      };
      for (int op = 0; op < 12; ++op) {
        const Tensor x = random() % 5 != 0 ? values.back() : values[random() % values.size()];
        const unsigned kind = random() % 12;
        if (kind < 3) values.push_back(project(x, kind != 0));
        if (kind == 3) values.push_back(x.permute({0, 3, 1, 2}));
        if (kind == 4) values.push_back(x.permute({0, 2, 3, 1}));
        if (kind == 5) values.push_back(x.flatten(1, 2).reshape(x.shape()));
        if (kind == 6 || kind == 7) values.push_back(x + values[random() % values.size()]);
        if (kind == 8 || kind == 9) values.push_back(kSmoothCurves[random() % 5].op(x));
        if (kind == 10) values.push_back(batch_norm(x, {}, {}, leaf({side}, 1), {}, true));
        if (kind == 11) values.push_back(conv2d(x, leaf({side, side, 1, 1}, 0.3), leaf({side}, 1)));
      }
      const Tensor y = values.back() * 1 + values[random() % values.size()];
      y.backward(randn(y.shape()));
      std::vector<Tensor> found{y.detach()};
      for (const Tensor& each : leaves) {
        if (each.grad().defined()) found.push_back(each.grad());
      }
      return found;
    };
    const std::vector<Tensor> fused = results(false);
    const std::vector<Tensor> plain = results(true);
    REQUIRE(fused.size() == plain.size());
    for (std::size_t index = 0; index < plain.size(); ++index) {
      CAPTURE(index);
      // A bias in front of a norm has a gradient of zero, of which only the rounding errors show.
      require_close(fused[index], plain[index], dtype == DType::Float32 ? Tolerance{1e-4, 1e-3} : Tolerance{2e-2, 0.2});
    }
  }
}

}  // namespace halftone::test
