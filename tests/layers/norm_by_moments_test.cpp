// A batch norm that works from its convolution's input, against FP64 and against the stored form.
#include "core/device/card.h"
#include "layers/conv/moments/choice.h"
#include "tests/support/steps.h"

namespace halftone::test::by_moments {
namespace {

using detail::ScopedValue;
using Doubles = std::vector<double>;

ScopedValue<std::optional<bool>> forcing(bool by_moments) { return {detail::forced_moments(), by_moments}; }

/// A GPU has this route only from Hopper on.
bool has_moments() {
  const detail::Card* card = detail::target_card(default_device());
  if (card == nullptr || card->runs_sm90a) return true;
  WARN("skipped: norms by moments need Hopper's kernels");
  return false;
}

std::vector<std::string> routes_to_force() {
  if (default_device() == Device::CPU) return {""};
  return {"hopper 64x256", "hopper 128x128", "hopper 64x256 after its prologue", "cluster 64x64/2"};
}

Doubles rows_of(const Tensor& maps) { return maps.detach().permute({0, 2, 3, 1}).to_vector<double>(); }

/// norm(conv(x)) + skip, and the gradients of x, the weight and the norm's weight.
struct Block {
  Tensor x, weight, gain, skip, grad;

  std::vector<Doubles> run(bool by_moments) const {
    const auto forced = forcing(by_moments);
    const std::vector<Tensor> leaves{x.clone().set_requires_grad(), weight.clone().set_requires_grad(),
                                     gain.clone().set_requires_grad()};
    const Tensor y = batch_norm(conv2d(leaves[0], leaves[1]), {}, {}, leaves[2], {}, true) + skip;
    const Doubles values = rows_of(y);
    y.backward(grad);
    return {values, rows_of(leaves[0].grad()), leaves[1].grad().to_vector<double>(),
            leaves[2].grad().to_vector<double>()};
  }

  std::vector<Doubles> by_definition() const {
    const int64_t inputs = x.size(1);
    const int64_t outputs = weight.size(0);
    const int64_t rows = x.numel() / inputs;
    const Doubles a = rows_of(x), g = rows_of(grad), w = weight.to_vector<double>(), gains = gain.to_vector<double>();
    std::vector<Doubles> all{rows_of(skip), Doubles(a.size()), Doubles(w.size()), Doubles(outputs)};
    for (int64_t k = 0; k < outputs; ++k) {
      Doubles y(rows);
      double mean = 0, variance = 0, mean_grad = 0;
      for (int64_t row = 0; row < rows; ++row) {
        y[row] = std::inner_product(&w[k * inputs], &w[k * inputs] + inputs, &a[row * inputs], 0.0);
        mean += y[row] / rows;
        mean_grad += g[row * outputs + k] / rows;
      }
      for (const double value : y) variance += (value - mean) * (value - mean) / rows;
      const double inverse = 1 / std::sqrt(variance + 1e-5);
      for (int64_t row = 0; row < rows; ++row) {
        y[row] = (y[row] - mean) * inverse;
        all[0][row * outputs + k] += gains[k] * y[row];
        all[3][k] += g[row * outputs + k] * y[row];
      }
      for (int64_t row = 0; row < rows; ++row) {
        const double back = gains[k] * inverse * (g[row * outputs + k] - mean_grad - y[row] * all[3][k] / rows);
        for (int64_t i = 0; i < inputs; ++i) {
          all[1][row * inputs + i] += back * w[k * inputs + i];
          all[2][k * inputs + i] += back * a[row * inputs + i];
        }
      }
    }
    return all;
  }
};

double distance(const Doubles& a, const Doubles& b) {
  return std::sqrt(std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                                         [](double left, double right) { return (left - right) * (left - right); }));
}

/// What may stand before and after the widening convolution and its norm.
struct Bottleneck : Module {
  static constexpr int64_t kNarrow = 24;
  static constexpr int64_t kWide = 72;
  Conv2d& first = add("first", Conv2d(kWide, kNarrow, 1, {.bias = false}));
  BatchNorm2d& inner = add("inner", BatchNorm2d(kNarrow));
  Conv2d& widen = add("widen", Conv2d(kNarrow, kWide, 1, {.bias = false}));
  Conv2d& biased = add("biased", Conv2d(kNarrow, kWide, 1));
  BatchNorm2d& outer = add("outer", BatchNorm2d(kWide));
  BatchNorm2d& beside = add("beside", BatchNorm2d(kWide));
  Conv2d& last = add("last", Conv2d(kWide, kWide, 3, {.padding = 1, .bias = false}));
  int form = 0;
  Tensor hooked;

  static constexpr int kForms = 8;
  Tensor forward(const Tensor& x) override {
    const Tensor normed = inner(first(x));
    const Tensor narrow = form == 1 ? silu(normed) : relu(normed);
    if (form == 2) return last(relu(outer(widen(narrow)) + beside(biased(narrow))));
    if (form == 3) return last(relu6(outer(biased(narrow))));
    if (form == 4) return last(silu(outer(widen(narrow))));
    const Tensor wide = widen(narrow);
    if (form == 5) wide.register_hook([this](const Tensor& grad) { return hooked = grad.clone(), 2 * grad; });
    const Tensor block = relu(outer(wide) + x);
    return form == 6 ? last(block) + wide : last(block) + block;
  }
};

StateDict results_of(int form, const Setup& setup, bool by_moments) {
  const auto forced = forcing(by_moments);
  manual_seed(form);
  Rig rig(setup, Bottleneck(), {.lr = 0}, {.initial_scale = 1});
  rig.model.form = form;
  if (form == 7) rig.model.widen.freeze();
  const Tensor x = random_maps({3, 11, 10, Bottleneck::kWide}).to(setup.dtype());
  const Step step = setup.wrap([&](const Tensor& input, const Tensor& grad) {
    const Tensor y = rig.model(input);
    sum(y * grad).backward();
    return y.detach();
  });
  StateDict results{{"output", step(x, randn(x.shape()))}};
  if (rig.model.hooked.defined()) results["hooked"] = rig.model.hooked;
  for (const auto& [name, buffer] : rig.model.named_buffers()) results[name] = buffer;
  for (const auto& [name, parameter] : rig.model.named_parameters()) {
    if (parameter.grad().defined()) results[name] = parameter.grad();
  }
  return results;
}

}  // namespace

TEST_CASE("A norm by moments is about as close to FP64 as the stored form", "[layers][moments][device]") {
  if (!has_moments()) return;
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16);
  // The input's mean, and the sizes of the norm's weight and of the gradient. Each could cost a half type its digits.
  const auto [mean, gain, grad] =
      GENERATE(table<double, double, double>({{0, 1, 1}, {30, 1, 1}, {0, 1e-4, 100}, {0, 1, 2e-3}}));
  // Errors that do not cancel over the pixels show in the first size. The second has several tiles of channels.
  const bool is_wide = default_device() == Device::CUDA && GENERATE(false, true);
  const auto [rows, inputs, outputs] =
      is_wide ? std::array<int64_t, 3>{10, 136, 328} : std::array<int64_t, 3>{500, 8, 24};
  CAPTURE(name_of(dtype), mean, gain, grad, inputs);
  manual_seed(1);
  const Shape wide{rows, 6, 7, outputs};
  // The channels are correlated, and the gradient has a mean and follows the output, as in a network.
  const Tensor x = relu(random_maps({rows, 6, 7, inputs}) + random_maps({rows, 6, 7, 1})) + mean;
  const Tensor weight = randn({outputs, inputs, 1, 1}) / std::sqrt(inputs);
  const Block block{x.to(dtype), weight.to(dtype), gain * (randn({outputs}) + 2), (gain * random_maps(wide)).to(dtype),
                    (grad * (random_maps(wide) + 0.3 + 0.3 * conv2d(x - mean, weight))).to(dtype)};
  const std::vector<Doubles> exact = block.by_definition();
  const std::vector<Doubles> stored = block.run(false);
  for (const std::string& route : routes_to_force()) {
    const ScopedValue forced(detail::settings().conv_route, route);
    const std::vector<Doubles> derived = block.run(true);
    REQUIRE((derived[0] != stored[0]));
    for (std::size_t index = 0; index < exact.size(); ++index) {
      CAPTURE(route, index);
      CHECK(distance(derived[index], exact[index]) <= 1.5 * distance(stored[index], exact[index]));
    }
  }
}

TEST_CASE("N1: a norm by moments keeps a small variance beside a large mean", "[layers][moments][device]") {
  if (!has_moments()) return;
  const auto forced = forcing(true);
  for (const int64_t batch : {1, 4000}) {
    const Tensor values = tensor(Doubles{300, 301, 302, 303}).reshape({1, 1, 2, 2});
    const Tensor x = (values + zeros({batch, 8, 2, 2})).to(DType::Float16);
    // The sums would need more digits than FP16 has.
    const Tensor weight = full({16, 8, 1, 1}, 0.9, {.dtype = DType::Float16}).set_requires_grad();
    const Tensor running_mean = zeros({16});
    const Tensor y = batch_norm(conv2d(x, weight), running_mean, ones({16}), {}, {}, true, {.momentum = 1});
    require_values(y.slice(0, batch - 1, batch).slice(1, 15, 16), {-1.3416, -0.4472, 0.4472, 1.3416}, 1e-3);
    require_values(running_mean.slice(0, 0, 1), {301.5 * 8 * weight.flatten()[0].item()}, 1e-6);
  }
}

TEST_CASE("Whatever surrounds a norm by moments gets the stored form's results",
          "[layers][moments][shared-memory][device]") {
  if (!has_moments()) return;
  const Setup setup = GENERATE(Setup{Level::O2, DType::Float16, false}, Setup{Level::O1, DType::BFloat16, true});
  for (int form = 0; form < Bottleneck::kForms; ++form) {
    // A hook's result may not leave a captured step.
    if (form == 5 && setup.captured) continue;
    const ScopedValue memory(detail::settings().memory_mode, form % 2 == 0 ? MemoryMode::Lean : MemoryMode::Fast);
    const StateDict stored = results_of(form, setup, false);
    for (const std::string& route : routes_to_force()) {
      const ScopedValue forced(detail::settings().conv_route, route);
      const StateDict derived = results_of(form, setup, true);
      REQUIRE(derived.size() == stored.size());
      for (const auto& [name, values] : derived) {
        CAPTURE(form, route, name);
        // A norm cancels a bias, and the stored form's gradient for it is noise.
        if (name == "biased.bias") {
          require_equal(values, zeros_like(values));
          continue;
        }
        // A last bit that rounds the other way flips a ReLU now and then, and with it one element's whole gradient.
        const double rounding = rounding_error(setup.dtype());
        const bool is_forward = name == "output" || name.find("running") != std::string::npos;
        require_close_in_norm(values, stored.at(name), is_forward ? 3 * rounding : 2 * std::sqrt(rounding));
      }
    }
  }
}

TEST_CASE("A norm by moments stores neither its input nor that input's gradient", "[layers][moments][device]") {
  if (!has_moments()) return;
  const auto plan = [](bool by_moments) {
    const auto forced = forcing(by_moments);
    Sequential blocks;
    for (int count = 0; count < 4; ++count) blocks.append(Bottleneck());
    Rig rig(Setup{Level::O2}, blocks);
    const ScopedValue<std::string> route(detail::settings().conv_route, "hopper 64x256");
    return plan_of([&](const Tensor& x) { return take_step(rig.amp, sum(rig.model(x))); },
                   random_maps({8, 32, 32, Bottleneck::kWide}).to(DType::Float16));
  };
  const PlanSummary stored = plan(false);
  const PlanSummary derived = plan(true);
  CHECK(std::ranges::count(stored.launches, "norm_add_relu_backward") == 4);
  CHECK(std::ranges::count(derived.launches, "norm_add_relu_backward") == 0);
  CHECK(std::ranges::count(derived.launches, "conv_norm_add_relu") == 4);
  CHECK(launches_with(derived, "conv_joined_data_gradient") == 4);
  constexpr int64_t kWideBytes = 8 * 32 * 32 * Bottleneck::kWide * 2;
  CHECK(derived.memory.peak_bytes <= stored.memory.peak_bytes - 2 * kWideBytes);
}

}  // namespace halftone::test::by_moments
