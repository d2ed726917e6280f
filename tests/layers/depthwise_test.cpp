// Depthwise convolutions through conv2d: every tiling that autotuning may pick, and every fusion.
#include <random>

#include "core/launch/profiler.h"
#include "layers/conv/arguments.h"
#include "layers/conv/depthwise/tiling.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using detail::ScopedValue;
using detail::settings;

/// Those that the default device has tensor cores for.
std::vector<DType> depthwise_types() {
  const detail::Card* card = detail::target_card(default_device());
  if (card != nullptr && card->capability < 80) return {DType::Float16};
  return {DType::Float16, DType::BFloat16};
}

struct DepthwiseCase {
  Shape input;
  Size2d kernel;
  Conv2dOptions options;

  Shape weight() const { return {input[1], 1, kernel.height, kernel.width}; }
  /// The output, and the gradients of the input, the weight and the bias.
  std::vector<Tensor> results(const std::vector<Tensor>& values, DType dtype) const {
    const auto leaf = [&](int index) { return copy_of(values[index], dtype).set_requires_grad(); };
    const std::vector<Tensor> leaves{leaf(0), leaf(1), leaf(2)};
    Conv2dOptions grouped = options;
    grouped.groups = input[1];
    const Tensor y = conv2d(leaves[0], leaves[1], leaves[2], grouped);
    y.backward(copy_of(values[3], dtype));
    return {y.detach(), leaves[0].grad(), leaves[1].grad(), leaves[2].grad()};
  }
  detail::ConvProblem problem() const {
    Conv2dOptions grouped = options;
    grouped.groups = input[1];
    return detail::make_conv_problem(input, weight(), grouped, DType::Float16);
  }
  /// Small integers on the CPU: the input, the weight, the bias and the output's gradient.
  std::vector<Tensor> integers() const {
    const auto draw = [](const Shape& shape) {
      return randint(-2, 3, shape, {.device = Device::CPU}).to(DType::Float32);
    };
    const Shape output{input[0], input[1], problem().height.output, problem().width.output};
    return {draw(input), draw(weight()), draw({input[1]}), draw(output)};
  }
  /// In FP32 on the CPU, which the fixtures check against PyTorch.
  std::vector<Tensor> expected(const std::vector<Tensor>& values) const {
    const ScopedDevice host(Device::CPU);
    const ScopedValue library(settings().conv_kernels, ConvKernels::Cudnn);
    return results(values, DType::Float32);
  }
};

std::vector<DepthwiseCase> depthwise_cases() {
  std::vector<DepthwiseCase> all{
      {{3, 72, 15, 29}, 3, {.padding = 1}},
      {{3, 96, 30, 17}, 3, {.stride = 2, .padding = 1}},
      {{5, 40, 14, 14}, 5, {.padding = 2}},
      {{5, 64, 13, 14}, 5, {.stride = 2, .padding = 2}},
      {{2, 32, 29, 20}, 7, {.padding = 3}},
      {{9, 24, 7, 7}, 7, {.stride = 2, .padding = 3}},
      {{1, 8, 1, 1}, 3, {.padding = 1}},
      {{1, 16, 20, 21}, {13, 11}, {.padding = {6, 5}}},
      {{2, 16, 1, 300}, {1, 15}, {.padding = {0, 7}}},
      // Too wide a box for TMA.
      {{1, 16, 20, 270}, 3, {.padding = 8, .dilation = 8}},
      // These take other routes.
      {{2, 20, 9, 9}, 3, {.padding = 1}},
      {{2, 16, 12, 12}, 3, {.stride = 2, .padding = 2, .dilation = 2}},
  };
  // Each block takes more tiles than its table holds.
  if (default_device() == Device::CUDA) all.push_back({{21, 1024, 15, 33}, 3, {.padding = 1}});
  std::mt19937 random(9);
  const auto pick = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  for (int i = 0; i < 12; ++i) {
    const Size2d stride = i % 3 == 0 ? Size2d(1) : Size2d{pick(1, 2), pick(1, 2)};
    const Size2d dilation = i % 3 == 0 ? Size2d{pick(1, 3), pick(1, 3)} : Size2d(1);
    all.push_back({{pick(1, 3), 8 * pick(1, 10), pick(19, 33), pick(19, 37)},
                   {i % 7 + 1, pick(1, 7)},
                   {.stride = stride, .padding = {pick(0, 8), pick(0, 4)}, .dilation = dilation}});
  }
  return all;
}

/// The candidates of all three passes. A pass that lacks the one that is asked for takes its first.
std::set<std::string> depthwise_routes(const detail::ConvProblem& problem) {
  const detail::Card* card = detail::target_card(default_device());
  if (card == nullptr || !detail::suits_depthwise_kernels(problem) || problem.in_channels % 8 != 0) return {"any"};
  std::set<std::string> names;
  using enum detail::ConvPass;
  for (const detail::ConvPass pass : {Forward, DataGradient, WeightGradient}) {
    for (const auto& each : detail::depthwise_tilings({problem, pass}, *card)) names.insert(each.name);
  }
  return names;
}

/// Each prologue and epilogue that a depthwise convolution can have.
struct DepthwiseForms : Module {
  static constexpr int kCount = 9;
  static constexpr int64_t kWidth = 72;
  Conv2d& three = add("three", Conv2d(kWidth, kWidth, 3, {.padding = 1, .groups = kWidth, .bias = false}));
  Conv2d& five = add("five", Conv2d(kWidth, kWidth, 5, {.stride = 2, .padding = 2, .groups = kWidth, .bias = false}));
  Conv2d& seven = add("seven", Conv2d(kWidth, kWidth, 7, {.padding = 3, .groups = kWidth}));
  BatchNorm2d& first = add("first", BatchNorm2d(kWidth));
  BatchNorm2d& second = add("second", BatchNorm2d(kWidth));
  BatchNorm2d& joined = add("joined", BatchNorm2d(2 * kWidth));

  DepthwiseForms() {
    const NoGrad no_grad;
    for (BatchNorm2d* norm : {&first, &second}) {
      // A shift, so that padding that went through the norm would show, and a scale that ReLU6 caps.
      norm->bias().copy_(randn({kWidth}));
      norm->weight().fill_(3);
    }
  }

  Tensor run(int form, const Tensor& x) {
    if (form == 0) return silu(second(five(silu(first(x)))));
    if (form == 1) return hardswish(second(three(relu6(first(x)))));
    if (form == 2) return relu(second(three(hardswish(first(x)))));
    if (form == 3) return seven(x) + x;
    if (form == 4) return three(gelu(seven(x)));
    if (form == 5) return five(second(relu(seven(gelu(first(x))))));
    if (form == 6) return relu(three(relu(first(x))) + second(x));
    if (form == 7) {
      const Tensor block = relu(first(x) + x);
      return three(block) + block;
    }
    // Results and gradients that are slices of channels.
    return joined(cat({three(x), relu(seven(x))}, 1));
  }
};

/// The output, and if `trains` all gradients and running statistics.
std::vector<Tensor> depthwise_form_results(int form, DType dtype, bool frozen, bool trains) {
  manual_seed(form);
  DepthwiseForms model;
  model.train(!frozen);
  const Rig rig({Level::O2, dtype}, model, {.lr = 0});
  const Tensor x = random_maps({2, 15, 18, DepthwiseForms::kWidth}).to(dtype).set_requires_grad();
  std::optional<NoGrad> no_grad;
  if (!trains) no_grad.emplace();
  const Tensor y = model.run(form, x);
  std::vector<Tensor> results{y.detach().clone()};
  if (!trains) return results;
  y.backward(randn(y.shape()));
  results.push_back(x.grad());
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.grad().defined()) results.push_back(parameter.grad());
  }
  for (const auto& [name, buffer] : model.named_buffers()) results.push_back(buffer);
  return results;
}

}  // namespace

TEST_CASE("Every depthwise tiling is exact on small integers", "[layers][routes][depthwise][device]") {
  manual_seed(4);
  for (const DepthwiseCase& each : depthwise_cases()) {
    CAPTURE(each.input, each.weight());
    const std::vector<Tensor> values = each.integers();
    std::vector<Tensor> expected = each.expected(values);
    std::vector<Tensor> on_device;
    for (const Tensor& value : values) on_device.push_back(value.to(default_device()));
    for (Tensor& value : expected) value = value.to(default_device());
    const std::set<std::string> names = depthwise_routes(each.problem());
    REQUIRE(!names.empty());
    for (const std::string& name : names) {
      const ScopedValue route(settings().conv_route, name);
      const detail::Profiler profiler;
      for (const DType dtype : depthwise_types()) {
        const std::vector<Tensor> actual = each.results(on_device, dtype);
        for (std::size_t index = 0; index < actual.size(); ++index) {
          CAPTURE(name, name_of(dtype), index);
          REQUIRE(sum(actual[index].to(dtype) != expected[index].to(dtype)).item() == 0);
        }
      }
      const auto launches = profiler.results();
      const auto took_it = [&](const auto& launch) { return launch.route == name; };
      REQUIRE((name == "any" || std::any_of(launches.begin(), launches.end(), took_it)));
    }
  }
}

TEST_CASE("A depthwise convolution's fusions agree with a library and separate passes",
          "[layers][routes][depthwise][shared-memory][device]") {
  const int form = GENERATE(range(0, DepthwiseForms::kCount));
  for (const DType dtype : depthwise_types()) {
    for (const auto& [frozen, trains] : {std::pair{false, true}, {true, true}, {true, false}}) {
      CAPTURE(form, name_of(dtype), frozen, trains);
      const ScopedValue own(settings().conv_kernels, ConvKernels::Own);
      const std::vector<Tensor> fused = depthwise_form_results(form, dtype, frozen, trains);
      // The CPU's library, which is much quicker to start than cuDNN. Both devices draw the same numbers.
      const ScopedDevice host(Device::CPU);
      const ScopedValue library(settings().conv_kernels, ConvKernels::Cudnn);
      const std::vector<Tensor> apart = depthwise_form_results(form, dtype, frozen, trains);
      REQUIRE(fused.size() == apart.size());
      require_close_in_norm(fused[0], apart[0], 2 * rounding_error(dtype));
      for (std::size_t index = 1; index < apart.size(); ++index) {
        CAPTURE(index);
        // A last bit that rounds the other way flips a ReLU now and then, and with it one element's whole gradient.
        require_close_in_norm(fused[index], apart[index], std::sqrt(rounding_error(dtype)));
      }
    }
  }
}

TEST_CASE("A depthwise convolution takes its norms, activation and bias gradient into three launches",
          "[layers][depthwise][device]") {
  const ScopedValue own(settings().conv_kernels, ConvKernels::Own);
  const auto convolutions = [](int form) {
    const detail::Profiler profiler;
    depthwise_form_results(form, DType::Float16, false, true);
    Names names;
    for (const auto& launch : profiler.results()) {
      if (launch.name.find("conv") != std::string::npos) names.push_back(launch.name);
    }
    std::sort(names.begin(), names.end());
    return names;
  };
  REQUIRE(convolutions(0) == Names{"conv_data_gradient_norm_silu_backward_sums", "norm_silu_conv_norm_statistics",
                                   "norm_silu_conv_weight_gradient"});
  REQUIRE(convolutions(3).back() == "conv_weight_gradient_bias_sums");
}

TEST_CASE("An infinity or a NaN stays in its channel of a depthwise convolution", "[layers][depthwise][device]") {
  const ScopedValue own(settings().conv_kernels, ConvKernels::Own);
  for (const int64_t stride : {1, 2}) {
    const DepthwiseCase each{{2, 40, 15, 18}, 5, {.stride = stride, .padding = 2}};
    const std::vector<Tensor> values = each.integers();
    values[0].index({1, 3, 7, 9}).fill_(NAN);
    values[0].index({0, 33, 0, 0}).fill_(INFINITY);
    values[3].index({0, 12, 4, 4}).fill_(NAN);
    const std::vector<Tensor> expected = each.expected(values);
    for (const DType dtype : depthwise_types()) {
      const std::vector<Tensor> actual = each.results(values, dtype);
      for (std::size_t index = 0; index < actual.size(); ++index) {
        CAPTURE(stride, name_of(dtype), index);
        // Within its channel, an infinity may also spoil the weights' gradients that it meets only beside the image.
        const auto checked = [&](const Tensor& all) { return (index == 2 ? all.slice(0, 0, 33) : all).to(dtype); };
        require_equal(checked(actual[index]), checked(expected[index]));
      }
    }
  }
}

}  // namespace halftone::test
