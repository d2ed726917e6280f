// Fusion must happen where it should, and change nothing but rounding.
#include <numbers>
#include <random>

#include "tests/support/steps.h"

namespace halftone::test {
namespace {

Conv2d same_size_conv(std::int64_t channels, bool bias = false) {
  return {channels, channels, 3, {.padding = 1, .bias = bias}};
}

struct Block : Module {
  Conv2d& conv1 = add("conv1", same_size_conv(16));
  BatchNorm2d& bn1 = add("bn1", BatchNorm2d(16));
  Conv2d& conv2 = add("conv2", same_size_conv(16));
  BatchNorm2d& bn2 = add("bn2", BatchNorm2d(16));
  Tensor forward(const Tensor& x) override { return relu(bn2(conv2(relu(bn1(conv1(x))))) + x); }
};

Tensor images(std::int64_t channels = 16, std::int64_t batch = 4, std::int64_t size = 8) {
  return random_maps({batch, size, size, channels});
}

/// Runs `body` with fusion and without, from the same random numbers.
void require_same_unfused(const std::function<std::vector<Tensor>()>& body, double tolerance = 1e-4) {
  manual_seed(11);
  const std::vector<Tensor> fused = body();
  const detail::ScopedValue unfused(detail::settings().fusion, false);
  manual_seed(11);
  const std::vector<Tensor> plain = body();
  for (std::size_t index = 0; index < plain.size(); ++index) {
    CAPTURE(index);
    REQUIRE(fused[index].defined() == plain[index].defined());
    if (plain[index].defined()) require_close(fused[index], plain[index], {tolerance, tolerance});
  }
}

std::vector<Tensor> with_gradients(const Tensor& output, const std::vector<Tensor>& leaves) {
  output.backward(randn(output.shape()));
  std::vector<Tensor> results{output.detach()};
  for (const Tensor& leaf : leaves) results.push_back(leaf.grad());
  return results;
}

using Activation = Tensor (*)(const Tensor&);

constexpr Activation kGelu = [](const Tensor& x) { return gelu(x); };
constexpr Activation kSilu = [](const Tensor& x) { return silu(x); };
constexpr Activation kRelu = [](const Tensor& x) { return relu(x); };

}  // namespace

TEST_CASE("Two residual blocks launch and keep what they should", "[layers][host]") {
  Sequential model(Block{}, Block{});
  const Tensor x = images(16, 16, 32);
  const Tensor grad = images(16, 16, 32);
  const auto step = [&] {
    Tensor y = model(x);
    y.backward(grad);
    for (const Tensor& parameter : model.parameters()) parameter.clear_grad();
    return y;
  };
  const Names forward{"conv_norm_statistics", "finish_norm", "norm_relu_conv_norm_statistics", "finish_norm",
                      "norm_add_relu"};
  const Names backward{"finish_sums",
                       "norm_add_relu_backward",
                       "norm_relu_conv_weight_gradient",
                       "sum_splits",
                       "conv_data_gradient_norm_relu_backward_sums",
                       "finish_sums",
                       "norm_relu_backward",
                       "conv_weight_gradient",
                       "sum_splits"};
  // The second block's data gradient also adds the skip's gradient, and takes the first block's sums.
  Names expected;
  for (const Names& part : {forward, forward, Names{"norm_add_relu_backward_sums"}, backward,
                            Names{"conv_data_gradient_norm_add_relu_backward_sums"}, backward}) {
    expected.insert(expected.end(), part.begin(), part.end());
  }
  const PlanSummary fused = plan_of(step);
  REQUIRE(fused.launches == expected);
  // At the peak: four convolutions' outputs, two blocks' outputs and two gradients. An inner activation would be one
  // more.
  const std::int64_t activation = x.numel() * size_of(x.dtype());
  REQUIRE(fused.arena_bytes >= 8 * activation);
  REQUIRE(fused.arena_bytes < 8 * activation + activation / 8);

  const detail::ScopedValue unfused(detail::settings().fusion, false);
  const PlanSummary plain = plan_of(step);
  REQUIRE(std::ranges::count(plain.launches, "relu") == 4);
  REQUIRE(std::ranges::count(plain.launches, "add") == 3);
}

TEST_CASE("The other orders of conv, norm, add and activation fuse too", "[layers][host]") {
  Conv2d conv = same_size_conv(16);
  Conv2d biased = same_size_conv(16, true);
  BatchNorm2d bn(16);
  const Tensor x = images();
  const auto launches = [](const std::function<Tensor()>& body) { return plan_of(body).launches; };
  REQUIRE(launches([&] { return conv(bn(relu(biased(x)))); }) ==
          Names{"conv_norm_statistics", "finish_norm", "bias_relu_norm_conv"});
  REQUIRE(launches([&] { return conv(relu(bn(x))) + x; }) ==
          Names{"norm_statistics", "finish_norm", "norm_relu_conv_add"});

  bn.eval();
  REQUIRE(launches([&] { return bn(relu(biased(x))); }) == Names{"finish_norm", "conv_bias_relu_norm"});
  // The convolutions have the smooth activations only for half types.
  REQUIRE(launches([&] { return conv(silu(bn(x))); }) == Names{"finish_norm", "norm_silu", "conv"});
  REQUIRE(launches([&] { return max_pool2d(relu(bn(conv(x))), 2); }) ==
          Names{"finish_norm", "conv", "norm_relu_max_pool2d"});
  REQUIRE(launches([&] { return relu(bn(conv(x)) + bn(conv(x))); }) ==
          Names{"finish_norm", "finish_norm", "conv", "conv_norm_add_relu"});
  const NoGrad no_grad;
  REQUIRE(launches([&] { return conv(relu(bn(conv(x)))); }) == Names{"finish_norm", "conv_norm_relu", "conv"});
}

TEST_CASE("A block behind a stem adds the stem's activation without storing it", "[layers][device]") {
  const auto results = [](Names* launches) {
    Sequential model(same_size_conv(16), BatchNorm2d(16), ReLU(), Block{});
    const Tensor x = images().set_requires_grad();
    std::vector<Tensor> leaves = model.parameters();
    leaves.push_back(x);
    if (launches != nullptr) *launches = plan_of([&] { return model(x); }).launches;
    return with_gradients(model(x), leaves);
  };
  require_same_unfused([&] { return results(nullptr); }, 1e-3);
  if (default_device() != Device::CPU) return;
  Names launches;
  results(&launches);
  REQUIRE(launches.back() == "norm_add_relu");
  REQUIRE(std::ranges::count(launches, "norm_relu") == 0);
}

TEST_CASE("A smooth activation fuses into convolutions as a ReLU does", "[layers][host]") {
  const auto launches_with_activation = [](Activation activation, const std::string& name) {
    Sequential model;
    Conv2d& first = model.append(same_size_conv(16));
    BatchNorm2d& bn = model.append(BatchNorm2d(16));
    Conv2d& second = model.append(same_size_conv(16));
    const Rig rig({Level::O2}, model, {.lr = 0});
    const Tensor x = images().to(DType::Float16);
    Names launches = plan_of([&] { second(activation(bn(first(x)))).backward(x); }).launches;
    for (std::string& launch : launches) {
      if (const std::size_t at = launch.find(name); at != std::string::npos) launch.replace(at, name.size(), "relu");
    }
    return launches;
  };
  const Names expected = launches_with_activation(kRelu, "relu");
  REQUIRE(std::ranges::count(expected, "norm_relu_conv_weight_gradient") == 1);
  REQUIRE(launches_with_activation(kSilu, "silu") == expected);
  REQUIRE(launches_with_activation(hardswish, "hardswish") == expected);
}

TEST_CASE("A max pool's gradient is gathered by the norm behind it", "[layers][shared-memory][device]") {
  const std::pair<Size2d, Pool2dOptions> pools[] = {{2, {}},
                                                    {3, {.stride = 2, .padding = 1}},
                                                    {{2, 3}, {.stride = 3}},
                                                    {3, {.stride = 2, .ceil_mode = true}},
                                                    {3, {.stride = 2}},
                                                    {2, {.padding = 1}},
                                                    {2, {.stride = 1}}};
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const auto& pool : pools) {
      const auto gradients = [&](bool is_stored) {
        manual_seed(4);
        BatchNorm2d bn(24);
        const Tensor x = random_maps({5, 13, 12, 24}).to(dtype).set_requires_grad();
        std::vector<Tensor> results;
        const PlanSummary plan = plan_of([&] {
          const Tensor activated = relu(bn(x));
          if (is_stored) activated.register_hook([](const Tensor& grad) { return grad.clone(); });
          results = with_gradients(max_pool2d(activated, pool.first, pool.second), {x, bn.weight(), bn.bias()});
        });
        REQUIRE(std::ranges::count(plan.launches, "max_pool2d_backward") == (is_stored ? 1 : 0));
        return results;
      };
      const std::vector<Tensor> gathered = gradients(false);
      const std::vector<Tensor> stored = gradients(true);
      for (std::size_t index = 0; index < stored.size(); ++index) {
        require_close(gathered[index], stored[index], 2 * rounding_error(dtype));
      }
    }
  }
}

TEST_CASE("A weight written while a reader is pending gives the old value", "[layers][device]") {
  require_same_unfused([] {
    const NoGrad no_grad;
    Conv2d conv = same_size_conv(16, true);
    const Tensor x = images();
    const Tensor skip = images();
    const Tensor y = relu(conv(x) + skip);
    conv.weight().mul_(3);
    conv.bias().fill_(9);
    x.mul_(2);
    skip.fill_(1);
    const Tensor changed = conv(x);
    changed.mul_(-1);
    return std::vector{y.clone(), relu(changed).clone()};
  });
}

TEST_CASE("NoGrad and detach cut the gradient inside a chain", "[layers][device]") {
  require_same_unfused([] {
    Block block;
    const Tensor x = images().set_requires_grad();
    Tensor cut;
    {
      const NoGrad no_grad;
      cut = block.bn1(block.conv1(x));
    }
    const Tensor detached = block.bn2(block.conv2(x)).detach();
    const Tensor leaf = block.bn2(block.conv2(x)).detach().set_requires_grad();
    return with_gradients(relu(cut + x) * relu(detached + x) + relu(leaf),
                          {x, leaf, block.conv1.weight(), block.bn1.weight(), block.conv2.weight()});
  });
}

TEST_CASE("A hook on a pending value sees its gradient, or is refused", "[layers][device]") {
  require_same_unfused([] {
    Block block;
    Tensor seen;
    const Tensor normalised = block.bn1(block.conv1(images()));
    normalised.register_hook([&](const Tensor& grad) { return (seen = grad.clone()) * 2; });
    std::vector<Tensor> results = with_gradients(relu(normalised), {block.conv1.weight()});
    results.push_back(seen);
    return results;
  });
  BatchNorm2d bn(16);
  const Tensor normalised = bn(images());
  const Tensor activated = relu(normalised);
  throws_with([&] { normalised.register_hook([](const Tensor& grad) { return grad; }); }, {"register_hook", "fused"});
}

TEST_CASE("Random networks give the same results without fusion", "[layers][device]") {
  for (unsigned seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    require_same_unfused(
        [seed] {
          std::mt19937 random(seed);
          const std::int64_t channels = seed % 2 == 0 ? 16 : 3;
          std::vector<Tensor> leaves{images(channels).set_requires_grad()};
          std::vector<Tensor> values = leaves;
          const auto run = [&](Module&& layer, const Tensor& x) {
            layer.train(random() % 3 != 0);
            for (const Tensor& parameter : layer.parameters())
              leaves.push_back(parameter.set_requires_grad(random() % 4 != 0));
            return layer(x);
          };
          for (int op = 0; op < 10; ++op) {
            // Mostly the newest value, so that chains grow; any value may be used again.
            const Tensor x = random() % 4 != 0 ? values.back() : values[random() % values.size()];
            const unsigned kind = random() % 9;
            if (kind < 2) values.push_back(run(same_size_conv(channels, kind == 0), x));
            if (kind == 2 || kind == 3) values.push_back(run(BatchNorm2d(channels), x));
            if (kind == 4 || kind == 5) values.push_back(x + values[random() % values.size()]);
            if (kind == 6) values.push_back(relu(x));
            if (kind == 7) values.push_back(leaky_relu(x, 0.3));
            if (kind == 8) values.push_back(gelu(x));
          }
          return with_gradients(values.back() * 1 + values[random() % values.size()], leaves);
        },
        1e-3);
  }
}

TEST_CASE("Large batch norms agree with a two-pass FP64 reference", "[layers][shared-memory][device]") {
  // Many parts, a ragged last band of rows, and more channels than one block covers.
  for (const Shape& shape : {Shape{70001, 8}, Shape{20011, 19}, Shape{3001, 96}, Shape{517, 520}, Shape{67, 2048}}) {
    for (const DType dtype : kFloatTypes) {
      CAPTURE(shape, name_of(dtype));
      const std::int64_t rows = shape[0];
      const std::int64_t channels = shape[1];
      const Tensor x = (randn(shape) + 3 * randn({channels})).to(dtype).set_requires_grad();
      const Tensor grad = (randn(shape) + 0.5).to(dtype);
      const Tensor y = batch_norm(x, {}, {}, {}, {}, true);
      y.backward(grad);

      std::vector<double> values = x.to_vector<double>();
      std::vector<double> grads = grad.to_vector<double>();
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const auto mean_of = [&](const auto& term) {
          double total = 0;
          for (std::int64_t row = 0; row < rows; ++row) total += term(row * channels + channel);
          return total / static_cast<double>(rows);
        };
        const double centre = mean_of([&](std::int64_t i) { return values[i]; });
        const double deviation =
            std::sqrt(mean_of([&](std::int64_t i) { return std::pow(values[i] - centre, 2); }) + 1e-5);
        const double plain = mean_of([&](std::int64_t i) {
          values[i] = (values[i] - centre) / deviation;
          return grads[i];
        });
        const double weighted = mean_of([&](std::int64_t i) { return grads[i] * values[i]; });
        for (std::int64_t i = channel; i < rows * channels; i += channels) {
          grads[i] = (grads[i] - plain - values[i] * weighted) / deviation;
        }
      }
      require_values(y, values, rounding_error(dtype) + 1e-5);
      require_values(x.grad(), grads, rounding_error(dtype) + 1e-5);
    }
  }
}

TEST_CASE("Flatten follows the logical order through the tiled transpose", "[layers][shared-memory][device]") {
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    for (const auto& [channels, size] : {std::pair<int, int>{136, 12}, {65, 9}}) {
      const Tensor x = images(channels, 3, size).to(dtype);
      // An addition walks the strides one by one.
      require_equal(x.flatten(1), zeros(x.shape(), {.dtype = dtype}).add_(x).flatten(1));
    }
  }
}

TEST_CASE("A deep chain without gradients does not overflow the stack", "[layers][host]") {
  const NoGrad no_grad;
  const Tensor weight = ones({1, 1, 1, 1});
  Tensor x = ones({1, 1, 2, 2});
  for (int i = 0; i < 20000; ++i) x = i % 2 == 0 ? conv2d(x, weight) : relu(conv2d(x, weight));
  require_values(x, {1, 1, 1, 1});
}

// The passes for GELU and SiLU in half types, alone and with a 2x2 max pool in them, against plain FP32 ops.
TEST_CASE("GELU and SiLU hold their accuracy over a half type's range", "[layers][device]") {
  for (const DType dtype : {DType::Float16, DType::BFloat16}) {
    for (const Activation activation : {kGelu, kSilu}) {
      const Tensor steps = (arange(4096).to(DType::Float32) - 2048) / 200;
      const Tensor x = cat({steps, steps * 5000}).reshape({1, 32, 32, 8}).permute({0, 3, 1, 2}).to(dtype);
      const Tensor y = activation(x.set_requires_grad());
      y.backward(ones(y.shape()).to(dtype));
      const auto inputs = x.to_vector<double>();
      const auto outputs = y.to_vector<double>();
      const auto slopes = x.grad().to_vector<double>();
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
      const Tensor x = random_maps(shape).to(dtype).to(type).set_requires_grad();
      const Tensor grad = random_maps({shape[0], shape[1] / 2, shape[2] / 2, shape[3]}).to(dtype);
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
      CHECK(std::ranges::count(launches, "max_pool2d") == 0);
      CHECK(std::ranges::count(launches, "max_pool2d_backward") == 0);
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
  const Tensor x = random_maps({2, 5, 4, 8}).to(DType::Float16);
  x.select(0, 1).select(0, 3).select(0, 1).select(0, 2).fill_(NAN);
  const Tensor expected = max_pool2d(x.to(DType::Float32), 2);
  const Tensor pooled = max_pool2d(x, 2);
  require_close(gelu(bn(pooled)), gelu(bn(expected)), 2 * rounding_error(DType::Float16));
  x.fill_(1);
  require_equal(pooled.to(DType::Float32), expected);
}

}  // namespace halftone::test
