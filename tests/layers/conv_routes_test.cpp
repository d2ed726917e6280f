// Every route that a convolution or a linear layer can take, alone and with each fusion. `-c "hopper 128x192 halo"`
// picks one.
#include <random>

#include "core/build_config.h"
#include "core/device/gpu.h"
#include "core/launch/profiler.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using detail::ScopedValue;
using detail::settings;

constexpr std::array kHalfTypes{DType::Float16, DType::BFloat16};

std::vector<std::string> route_names() {
  if (default_device() == Device::CPU) return {"eigen"};
  std::vector<std::string> names{"portable 128x128"};
  const bool has_hopper = detail::gpu::properties().capability == 90 &&
                          std::string_view(detail::kCudaArchitectures).find("90a") != std::string_view::npos;
  if (!has_hopper) return names;
  for (const char* tile : {"128x256", "128x256 halo", "128x192", "128x192 halo", "128x128", "128x128 halo", "64x384",
                           "64x384 halo", "64x256", "64x256 halo", "64x512 halo", "64x576 halo"}) {
    names.push_back(std::string("hopper ") + tile);
  }
  for (const char* tile : {"64x64/1", "64x64/2", "64x64/4", "64x64/8", "128x128/1"})
    names.push_back(std::string("cluster ") + tile);
  return names;
}

std::vector<std::string> linear_route_names() {
  std::vector<std::string> names = route_names();
  // The layers below have too many rows, or too short a K, for a cluster to divide.
  std::erase_if(names, [](const std::string& name) {
    return name.ends_with("halo") || (name.starts_with("cluster") && !name.ends_with("/1"));
  });
  if (default_device() == Device::CUDA) names.insert(names.end(), {"cublas", "cublas fused"});
  return names;
}

/// Runs `test` in a section for each route, and requires that some launch took it.
void for_each_route(const std::vector<std::string>& names, const std::function<void()>& test) {
  for (const std::string& name : names) {
    DYNAMIC_SECTION(name) {
      const ScopedValue route(settings().conv_route, name);
      const detail::Profiler profiler;
      test();
      const auto launches = profiler.results();
      REQUIRE(std::any_of(launches.begin(), launches.end(), [&](const auto& launch) { return launch.route == name; }));
    }
  }
}

struct Geometry {
  Shape input;
  int64_t filters;
  Size2d kernel;
  Conv2dOptions options;
};

std::vector<Geometry> geometries() {
  std::vector<Geometry> all{
      {{2, 64, 9, 11}, 128, 1, {}},
      {{3, 72, 10, 7}, 136, 3, {.padding = 1}},
      {{2, 32, 12, 12}, 64, 3, {}},
      {{2, 128, 13, 14}, 80, 3, {.stride = 2, .padding = 1}},
      {{2, 80, 9, 8}, 200, 1, {.stride = 2}},
      {{2, 3, 31, 30}, 64, 7, {.stride = 2, .padding = 3}},
      {{3, 3, 8, 8}, 32, 3, {.padding = 1}},
      {{2, 3, 9, 10}, 24, 3, {.stride = {2, 1}, .padding = 1}},
      {{2, 1, 12, 11}, 16, 5, {.stride = 2, .padding = 2}},
      {{2, 24, 9, 10}, 72, 3, {.padding = 2, .dilation = 2}},
      {{1, 72, 12, 10}, 72, 3, {.padding = 2, .dilation = 2}},
      {{1, 8, 1, 1}, 8, 3, {.padding = 1}},
      {{2, 144, 9, 11}, 144, 3, {.padding = 1, .groups = 72}},
      {{3, 96, 12, 9}, 96, 3, {.stride = 2, .padding = 1, .groups = 48}},
      {{2, 32, 10, 10}, 32, 5, {.stride = 3, .groups = 32}},
      {{2, 200, 7, 8}, 200, 3, {.padding = 2, .dilation = 2, .groups = 25}},
      {{2, 192, 7, 8}, 192, 1, {.groups = 3}},
      {{2, 40, 7, 8}, 40, {2, 3}, {.stride = {1, 2}, .groups = 20}},
  };
  if (default_device() == Device::CUDA) {
    // Each block takes several tiles, and every ring goes round more than once.
    all.push_back({{90, 72, 28, 28}, 80, 3, {.padding = 1}});
    all.push_back({{190, 24, 28, 28}, 32, 3, {.padding = 1}});
    all.push_back({{90, 136, 28, 28}, 136, 3, {.padding = 1, .groups = 68}});
    all.push_back({{40, 136, 15, 15}, 520, 1, {}});
    // Whole tiles for which the first or the last row of the filter, or every row, sees only padding.
    all.push_back({{2, 72, 45, 40}, 72, 3, {.padding = 27, .dilation = 27}});
    all.push_back({{1, 512, 24, 16}, 8, 3, {.padding = 9, .dilation = 9}});
    all.push_back({{2, 72, 30, 50}, 72, 3, {.stride = {2, 1}, .padding = {45, 1}, .dilation = {9, 1}}});
  }
  std::mt19937 random(5);
  const auto pick = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  for (int i = 0; i < 24; ++i) {
    const Size2d kernel{pick(1, 4), pick(1, 4)};
    const Size2d dilation{pick(1, 2), pick(1, 3)};
    const Size2d stride = i % 2 == 0 ? Size2d(1) : Size2d{pick(1, 3), pick(1, 4)};
    const int64_t channels = i % 4 == 3 ? pick(1, 12) : 8 * pick(1, 18);
    all.push_back({{pick(1, 3), channels, pick(7, 14), pick(10, 17)},
                   8 * pick(1, 18),
                   kernel,
                   {.stride = stride, .padding = {pick(0, 3), pick(0, 3)}, .dilation = dilation}});
  }
  return all;
}

/// Small integers, whose products add up exactly in FP32 in any order.
struct ExactCase {
  Geometry geometry;
  Tensor x, weight, grad;
  Tensor y, x_grad, weight_grad;
};

const std::vector<ExactCase>& exact_cases() {
  static const std::vector<ExactCase> cases = [] {
    const std::vector<Geometry> all = geometries();
    // FP32 on the CPU, which the fixtures check against PyTorch, shares no code with the kernels under test.
    const ScopedDevice host(Device::CPU);
    const ScopedValue library(settings().conv_kernels, ConvKernels::Cudnn);
    manual_seed(3);
    const auto integers = [](const Shape& shape) { return randint(-2, 3, shape).to(DType::Float32); };
    std::vector<ExactCase> made;
    for (const Geometry& each : all) {
      const Tensor x = integers(each.input).set_requires_grad();
      const Tensor weight =
          integers({each.filters, each.input[1] / each.options.groups, each.kernel.height, each.kernel.width})
              .set_requires_grad();
      const Tensor y = conv2d(x, weight, {}, each.options);
      const Tensor grad = integers(y.shape());
      y.backward(grad);
      made.push_back({each, x.detach(), weight.detach(), grad, y.detach().clone(), x.grad(), weight.grad()});
    }
    return made;
  }();
  return cases;
}

void require_rounded(const Tensor& actual, const Tensor& exact, DType dtype) {
  const Tensor expected = copy_of(exact, dtype);
  REQUIRE(actual.shape() == expected.shape());
  REQUIRE(sum(logical_not(actual.detach().to(dtype) == expected)).item() == 0);
}

/// Each order of steps that fuses, with stride 1 and 2.
struct Forms : Module {
  int64_t width;
  Conv2d& biased = add("biased", Conv2d(width, width, 3, {.padding = 1}));
  Conv2d& plain = add("plain", Conv2d(width, width, 3, {.padding = 1, .bias = false}));
  Conv2d& point = add("point", Conv2d(width, width, 1, {.bias = false}));
  Conv2d& strided = add("strided", Conv2d(width, 136, 3, {.stride = 2, .padding = 1, .bias = false}));
  Conv2d& shortcut = add("shortcut", Conv2d(width, 136, 1, {.stride = 2, .bias = false}));
  std::vector<BatchNorm2d*> bn;

  Sequential& dense = add("dense", Sequential());

  Forms(int form, int64_t channels) : width(channels) {
    for (int64_t parts = 1; form == 4 && parts <= 4; ++parts) {
      Sequential& layer = dense.append(Sequential(BatchNorm2d(parts * width)));
      // Rounding errors grow from layer to layer, and late ReLUs would flip so often as to look like a fault.
      if (parts <= 2) layer.append(ReLU());
      if (parts > 2) layer.append(LeakyReLU(0.9));
      layer.append(Conv2d(parts * width, width, parts % 2 * 2 + 1, {.padding = parts % 2, .bias = false}));
    }
    if (form == 5) dense.append(Conv2d(width, width, 3, {.padding = 1, .groups = width / 2, .bias = false}));
    for (const int64_t count : {width, width, int64_t{136}, int64_t{136}}) {
      bn.push_back(&add("bn" + std::to_string(bn.size()), BatchNorm2d(count)));
      const NoGrad no_grad;
      // A shift, so that padding that went through the norm would show.
      bn.back()->bias().copy_(randn({count}));
      if (form == 5) bn.back()->weight().fill_(4);  // So that ReLU6 caps some values.
    }
  }

  Tensor run(int form, const Tensor& x) {
    const auto norm = [this](int index, const Tensor& value) { return (*bn[index])(value); };
    if (form == 0) {
      const Tensor block = relu(norm(1, point(relu(norm(0, plain(x))))) + x);
      return relu(norm(2, strided(block)) + norm(3, shortcut(block)));
    }
    if (form == 1) return plain(norm(1, relu(biased(norm(0, relu(biased(x)))))));
    if (form == 2) return plain(relu(norm(1, plain(leaky_relu(norm(0, x), 0.2))))) + x;
    if (form == 3) return relu(biased(relu(biased(x))) + x) + point(x);
    if (form == 5) return point(relu6(norm(1, dense(relu6(norm(0, point(x)))))));
    if (form == 6) return point(hardswish(norm(1, plain(silu(norm(0, point(x)))))));
    if (form == 7) return sigmoid(biased(norm(0, silu(biased(gelu(biased(x)))))));
    if (form == 8) return plain(gelu(norm(0, plain(x))));
    // Sources, results and gradients that are slices of channels.
    Tensor joined = x;
    for (std::size_t layer = 0; layer < 3; ++layer) joined = cat({joined, dense[layer](joined)}, 1);
    return cat({biased(dense[3](joined)), relu(norm(0, point(x)))}, 1);
  }
};

/// The output, and if `trains` all gradients and running statistics.
std::vector<Tensor> results_of(int form, DType dtype, bool frozen, bool trains, int64_t width) {
  manual_seed(form);
  Forms model(form, width);
  model.train(!frozen);
  const Rig rig({Level::O2, dtype}, model, {.lr = 0});
  const Tensor x = random_maps({3, 11, 10, width}).to(dtype).set_requires_grad();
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

void require_same_as_library(int form, DType dtype, bool frozen, bool trains, int64_t width = 72) {
  CAPTURE(form, name_of(dtype), frozen, trains, width);
  const std::vector<Tensor> fused = results_of(form, dtype, frozen, trains, width);
  const ScopedValue library(settings().conv_kernels, ConvKernels::Cudnn);
  const ScopedValue<std::string> route(settings().conv_route, "cudnn");
  const std::vector<Tensor> apart = results_of(form, dtype, frozen, trains, width);
  REQUIRE(fused.size() == apart.size());
  require_close_in_norm(fused[0], apart[0], 2 * rounding_error(dtype));
  for (std::size_t index = 1; index < apart.size(); ++index) {
    CAPTURE(index);
    // A last bit that rounds the other way flips a ReLU now and then, and with it one element's whole gradient.
    require_close_in_norm(fused[index], apart[index], std::sqrt(rounding_error(dtype)));
  }
}

bool has_kernels_for(DType dtype) {
  if constexpr (detail::kCudaBuilt) {
    if (default_device() == Device::CUDA) return dtype == DType::Float16 || detail::compiled_capability() >= 80;
  }
  return true;
}

}  // namespace

TEST_CASE("Every route is exact on small integers", "[layers][routes][device]") {
  const std::vector<ExactCase>& cases = exact_cases();
  for_each_route(route_names(), [&] {
    for (const DType dtype : kHalfTypes) {
      for (std::size_t index = 0; index < cases.size() && has_kernels_for(dtype); ++index) {
        const ExactCase& each = cases[index];
        CAPTURE(index, each.x.shape(), each.weight.shape(), name_of(dtype));
        const Tensor x = copy_of(each.x, dtype).set_requires_grad();
        const Tensor weight = copy_of(each.weight, dtype).set_requires_grad();
        const Tensor y = conv2d(x, weight, {}, each.geometry.options);
        require_rounded(y, each.y, dtype);
        y.backward(copy_of(each.grad, dtype));
        require_rounded(x.grad(), each.x_grad, dtype);
        require_rounded(weight.grad(), each.weight_grad, dtype);
      }
    }
  });
}

TEST_CASE("Every route's fusions agree with a library and separate passes", "[layers][routes][device]") {
  for_each_route(route_names(), [] {
    for (const DType dtype : kHalfTypes) {
      for (int form = 0; form < 9 && has_kernels_for(dtype); ++form) {
        require_same_as_library(form, dtype, false, true);
        require_same_as_library(form, dtype, true, true);
        require_same_as_library(form, dtype, true, false);
        require_same_as_library(form, dtype, false, true, 24);  // Narrow rows.
      }
    }
  });
}

TEST_CASE("A smooth step may run apart from the project's own convolution", "[layers][routes][gpu]") {
  for_each_route({"portable 128x128 after its prologue", "portable 128x128 before its epilogue"}, [] {
    for (const int form : {6, 7}) require_same_as_library(form, DType::Float16, false, true);
  });
}

TEST_CASE("Every route of a linear layer is exact on small integers", "[layers][routes][linear][device]") {
  std::vector<Shape> sizes{{1, 8, 8}, {70, 72, 136}, {333, 200, 24}, {130, 32, 64}};
  // Several turns of each column tile at the bias's sums, and of every ring.
  if (default_device() == Device::CUDA) sizes.insert(sizes.end(), {{9001, 584, 264}, {40000, 96, 40}});
  for_each_route(linear_route_names(), [&] {
    for (const Shape& size : sizes) {
      for (const DType dtype : kHalfTypes) {
        if (!has_kernels_for(dtype)) continue;
        CAPTURE(size, name_of(dtype));
        const auto integers = [](const Shape& shape) { return randint(-1, 2, shape).to(DType::Float32); };
        const Tensor x = integers({size[0], size[1]});
        const Tensor weight = integers({size[2], size[1]});
        const Tensor bias = integers({size[2]});
        const Tensor skip = integers({size[0], size[2]});
        const Tensor grad = integers(skip.shape());
        // The rows of the input and of the gradient have gaps between them.
        const auto with_gaps = [&](const Tensor& rows) {
          return cat({rows, rows}, 1).to(dtype).slice(1, 0, rows.size(1));
        };
        const std::vector<Tensor> leaves{with_gaps(x).set_requires_grad(), copy_of(weight, dtype).set_requires_grad(),
                                         copy_of(bias, dtype).set_requires_grad()};
        const Tensor y = linear(leaves[0], leaves[1], leaves[2]) + skip.to(dtype);
        require_rounded(y, matmul(x, weight.transpose(0, 1)) + bias + skip, dtype);
        y.backward(with_gaps(grad));
        require_rounded(leaves[0].grad(), matmul(grad, weight), dtype);
        require_rounded(leaves[1].grad(), matmul(grad.transpose(0, 1), x), dtype);
        require_rounded(leaves[2].grad(), sum(grad, {0}), DType::Float32);
      }
    }
  });
}

TEST_CASE("Every route of an MLP agrees with plain FP32 ops", "[layers][routes][linear][shared-memory][device]") {
  const int64_t rows = default_device() == Device::CUDA ? 3001 : 21;
  const auto results = [&](Tensor (*activation)(const Tensor&), Level level, DType dtype) {
    manual_seed(6);
    Sequential model;
    Linear& widen = model.append(Linear(72, 328));
    Linear& narrow = model.append(Linear(328, 72));
    const Tensor x = (2 * randn({3, rows, 72})).to(dtype).set_requires_grad();
    const Rig rig({level, dtype == DType::Float32 ? DType::Float16 : dtype}, model, {.lr = 0});
    const auto plain = [](const Linear& layer, const Tensor& input) {
      return matmul(input, layer.weight().transpose(0, 1)) + layer.bias();
    };
    const Tensor y =
        x + (level == Level::O0 ? plain(narrow, activation(plain(widen, x))) : narrow(activation(widen(x))));
    y.backward(randn(y.shape()));
    std::vector<Tensor> found{y.detach(), x.grad()};
    for (const Tensor& parameter : model.parameters()) found.push_back(parameter.grad());
    return found;
  };
  for_each_route(linear_route_names(), [&] {
    for (const auto activation : {gelu, gelu_tanh, silu}) {
      const std::vector<Tensor> expected = results(activation, Level::O0, DType::Float32);
      for (const auto& [level, dtype] : {std::pair{Level::O2, DType::Float16}, {Level::O1, DType::BFloat16}}) {
        if (!has_kernels_for(dtype)) continue;
        const std::vector<Tensor> actual = results(activation, level, dtype);
        for (std::size_t index = 0; index < expected.size(); ++index) {
          CAPTURE(name_of(dtype), index);
          require_close_in_norm(actual[index], expected[index], 3 * rounding_error(dtype));
        }
      }
    }
  });
}

// Few launches, so that a race checker can follow them, yet with blocks that take several tiles and reuse every stage.
TEST_CASE("Every route's pipeline agrees with the CPU over many tiles", "[layers][routes][shared-memory][gpu]") {
  const auto gradients = [](Device device) {
    const ScopedDevice where(device);
    manual_seed(1);
    // So many tiles of channels leave few blocks to share each one's positions.
    constexpr int64_t kWide = 70 * 64;
    const auto half = [](const Shape& shape) { return (randn(shape) / 8).to(DType::Float16).set_requires_grad(); };
    const auto norm_relu = [](const Tensor& value) { return relu(batch_norm(value, {}, {}, {}, {}, true)); };
    const std::vector<Tensor> leaves{half({5, 72, 16, 16}), half({kWide, 72, 3, 3}), half({8, kWide, 3, 3}),
                                     half({5, 24, 16, 16}), half({kWide, 24, 3, 3})};
    const Tensor wide = conv2d(norm_relu(leaves[0]), leaves[1], {}, {.padding = 1}) +
                        conv2d(norm_relu(leaves[3]), leaves[4], {}, {.padding = 1});
    const Tensor y = conv2d(norm_relu(wide), leaves[2], {}, {.padding = 1});
    y.backward(randn(y.shape()));
    std::vector<Tensor> found;
    found.reserve(leaves.size());
    for (const Tensor& leaf : leaves) found.push_back(leaf.grad().to(Device::CPU));
    return found;
  };
  static const std::vector<Tensor> expected = gradients(Device::CPU);
  for_each_route(route_names(), [&] {
    const std::vector<Tensor> actual = gradients(Device::CUDA);
    for (std::size_t index = 0; index < expected.size(); ++index) {
      const Tensor error = actual[index] - expected[index];
      REQUIRE(sum(error * error).item() <
              rounding_error(DType::Float16) * sum(expected[index] * expected[index]).item());
    }
  });
}

TEST_CASE("Every cluster's exchange agrees with the CPU", "[layers][routes][shared-memory][gpu]") {
  const auto gradients = [](Device device) {
    const ScopedDevice where(device);
    manual_seed(4);
    const auto half = [](const Shape& shape) { return (randn(shape) / 8).to(DType::Float16).set_requires_grad(); };
    const auto norm = [](const Tensor& value) { return batch_norm(value, {}, {}, {}, {}, true); };
    const std::vector<Tensor> leaves{half({2, 72, 9, 9}), half({136, 72, 3, 3}), half({72, 136, 3, 3})};
    const Tensor wide = conv2d(relu(norm(leaves[0])), leaves[1], {}, {.padding = 1});
    const Tensor y = conv2d(relu(norm(wide)), leaves[2], {}, {.padding = 1}) + leaves[0];
    const Tensor values = y.detach().to(Device::CPU);
    y.backward(randn(y.shape()));
    return std::vector{values, leaves[0].grad().to(Device::CPU), leaves[1].grad().to(Device::CPU)};
  };
  static const std::vector<Tensor> expected = gradients(Device::CPU);
  std::vector<std::string> names = route_names();
  std::erase_if(names, [](const std::string& name) { return name.starts_with("hopper"); });
  for_each_route(names, [&] {
    const std::vector<Tensor> actual = gradients(Device::CUDA);
    for (std::size_t index = 0; index < expected.size(); ++index)
      require_close_in_norm(actual[index], expected[index], std::sqrt(rounding_error(DType::Float16)));
  });
}

TEST_CASE("Every route's grouped pipeline agrees with the CPU", "[layers][routes][shared-memory][gpu]") {
  const auto gradients = [](Device device) {
    const ScopedDevice where(device);
    manual_seed(2);
    constexpr int64_t kWide = 70 * 64 - 24;
    const Tensor x = randn({4, kWide, 16, 16}).to(DType::Float16).set_requires_grad();
    const Tensor weight = randn({kWide, 2, 3, 3}).to(DType::Float16).set_requires_grad();
    const auto norm = [](const Tensor& value) { return batch_norm(value, {}, {}, {}, {}, true); };
    const Tensor y = norm(conv2d(relu6(norm(x)), weight, {}, {.padding = 1, .groups = kWide / 2}));
    y.backward(randn(y.shape()));
    return std::vector{x.grad().to(Device::CPU), weight.grad().to(Device::CPU)};
  };
  static const std::vector<Tensor> expected = gradients(Device::CPU);
  std::vector<std::string> names = route_names();
  std::erase_if(names,
                [](const std::string& name) { return name.starts_with("hopper 128") || name.starts_with("cluster"); });
  for_each_route(names, [&] {
    const std::vector<Tensor> actual = gradients(Device::CUDA);
    for (std::size_t index = 0; index < expected.size(); ++index)
      require_close_in_norm(actual[index], expected[index], std::sqrt(rounding_error(DType::Float16)));
  });
}

TEST_CASE("An FP32 batch too large for cuDNN's workspace gives the results of its images", "[layers][gpu]") {
  constexpr int64_t kBatch = 1001;
  const auto integers = [](const Shape& shape) { return randint(-1, 2, shape).to(DType::Float32); };
  const Tensor factors = randint(1, 3, {kBatch, 1, 1, 1}).to(DType::Float32);
  const Tensor image = integers({1, 64, 32, 32}).set_requires_grad();
  const Tensor weight = integers({128, 64, 1, 1}).set_requires_grad();
  const Tensor grad = integers({1, 128, 16, 16});
  const Tensor single = conv2d(image, weight, {}, {.stride = 2});
  single.backward(grad);
  const Tensor weight_grad = weight.grad() * sum(factors * factors);
  weight.clear_grad();

  const Tensor batch = (image.detach() * factors).set_requires_grad();
  const Tensor y = conv2d(batch, weight, {}, {.stride = 2});
  y.backward(grad * factors);
  require_rounded(y, single.detach() * factors, DType::Float32);
  require_rounded(batch.grad(), image.grad() * factors, DType::Float32);
  require_rounded(weight.grad(), weight_grad, DType::Float32);
}

TEST_CASE("cuDNN's fused engines agree with separate passes", "[layers][gpu]") {
  for_each_route({"cudnn fused"}, [] { require_same_as_library(3, DType::Float16, true, false); });
}

TEST_CASE("T18: a shape that cuDNN fused with a half bias is right with an FP32 bias afterwards", "[layers][gpu]") {
  const Tensor x = randn({2, 32, 9, 9}).to(DType::Float16);
  const Tensor weight = (randn({48, 32, 3, 3}) * 0.1).to(DType::Float16);
  const Tensor bias = randn({48}).to(DType::Float16);
  const Tensor expected = relu(conv2d(x.to(DType::Float32), weight.to(DType::Float32), bias.to(DType::Float32)));
  for_each_route({"cudnn fused"}, [&] {
    for (const DType dtype : {DType::Float16, DType::Float32}) {
      require_close(relu(conv2d(x, weight, bias.to(dtype))), expected, 3e-3);
    }
  });
}

TEST_CASE("N1: fused statistics keep a small variance beside a large mean", "[layers][routes][device]") {
  constexpr int64_t kChannels = 72;
  for_each_route(route_names(), [] {
    for (const int64_t batch : {1, 4000}) {
      const Tensor values = tensor(std::vector<double>{300, 301, 302, 303}).reshape({1, 1, 2, 2});
      const Tensor x = (values + zeros({batch, kChannels, 2, 2})).to(DType::Float16);
      // Each filter passes on the first channel's centre.
      const Tensor weight = zeros({kChannels, kChannels, 3, 3}, {.dtype = DType::Float16});
      weight.slice(1, 0, 1).slice(2, 1, 2).slice(3, 1, 2).fill_(1);
      const Tensor y = batch_norm(conv2d(x, weight.set_requires_grad(), {}, {.padding = 1}), {}, {}, {}, {}, true);
      require_values(y.slice(0, batch - 1, batch).slice(1, kChannels - 1, kChannels),
                     {-1.3416, -0.4472, 0.4472, 1.3416}, 5e-4);
      y.backward(ones_like(y));
    }
  });
}

}  // namespace halftone::test
