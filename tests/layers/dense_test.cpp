// Concatenation, and the other layers of networks that label every pixel, beyond what the table of ops checks.
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

constexpr std::int64_t kGrowth = 8;

Tensor feature_maps(std::int64_t channels, std::int64_t size = 6) { return random_maps({2, size, size, channels}); }

struct DenseBlock : Module {
  DenseBlock(int depth, bool lists_parts) : lists(lists_parts) {
    for (int i = 0; i <= depth; ++i) {
      const std::int64_t channels = (i + 2) * kGrowth;
      layers.append(
          Sequential(BatchNorm2d(channels), ReLU(), Conv2d(channels, kGrowth, 3, {.padding = 1, .bias = false})));
    }
  }

  Tensor forward(const Tensor& input) override {
    std::vector parts{input};
    Tensor joined = input;
    for (std::size_t i = 0; i + 1 < layers.size(); ++i) {
      parts.push_back(layers[i](joined));
      joined = lists ? cat(parts, 1) : cat({joined, parts.back()}, 1);
    }
    return layers[layers.size() - 1](joined);
  }

  bool lists;
  Sequential& layers = add("layers", Sequential());
};

PlanSummary plan_of_block(int depth, bool lists_parts) {
  Rig rig({Level::O2}, Sequential(Conv2d(8, 2 * kGrowth, 1, {.bias = false}), DenseBlock(depth, lists_parts)), {},
          {.loss_scale = 1});
  return plan_of([&](const Tensor& x) { take_step(rig.amp, mean(rig.model(x))); }, feature_maps(8, 32));
}

/// The output, and then the gradients and the buffers.
std::vector<Tensor> results_of(Module& model, const Tensor& input, const Tensor& upstream) {
  const Tensor x = input.detach().set_requires_grad();
  const Tensor output = model(x * 1);
  output.backward(upstream);
  std::vector results{output, x.grad()};
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.requires_grad()) results.push_back(parameter.grad());
  }
  for (const auto& [name, buffer] : model.named_buffers()) results.push_back(buffer);
  return results;
}

}  // namespace

TEST_CASE("A dense block's memory and launches grow linearly with its depth", "[layers][host]") {
  const bool lists_parts = GENERATE(false, true);
  const PlanSummary shallow = plan_of_block(14, lists_parts);
  const PlanSummary deep = plan_of_block(30, lists_parts);
  // Twice the channels in the end. A copy of every concatenation would take four times the memory.
  CHECK(deep.arena_bytes < 2.3 * shallow.arena_bytes);
  CHECK(deep.launches.size() < 2.2 * shallow.launches.size());
  // Each convolution writes its slice and measures it, and no channel of the concatenations is measured twice.
  CHECK(launches_with(deep, "conv_join_statistics") == 30);
  CHECK(launches_with(deep, "statistics") == 32);
  CHECK(launches_with(deep, "_backward+add") == 30);
  CHECK(launches_with(deep, "copy") < 10);
}

TEST_CASE("A dense block gives the unfused results, whichever of its norms are frozen", "[layers][device]") {
  const bool lists_parts = GENERATE(false, true);
  const unsigned frozen = GENERATE(0U, 0b000110U, 0b101001U, 0b111111U);
  const auto run = [&](bool fuses) {
    const detail::ScopedValue fusion(detail::settings().fusion, fuses);
    manual_seed(3);
    DenseBlock block(5, lists_parts);
    for (std::size_t i = 0; i < block.layers.size(); ++i) block.layers[i].at("0").freeze((frozen >> i & 1) != 0);
    const Tensor input = feature_maps(2 * kGrowth);
    return results_of(block, input, feature_maps(kGrowth));
  };
  const std::vector<Tensor> fused = run(true);
  const std::vector<Tensor> plain = run(false);
  for (std::size_t index = 0; index < plain.size(); ++index) require_close(fused[index], plain[index], 1e-4);
}

TEST_CASE("Concatenations that share a buffer are still values of their own", "[layers][device]") {
  const Tensor a = feature_maps(8);
  const Tensor b = feature_maps(8);
  const Tensor c = feature_maps(8);
  const auto normalised = [](const Tensor& x) { return batch_norm(x, {}, {}, {}, {}, true); };
  const auto plainly = [&](const std::vector<Tensor>& parts) {
    const detail::ScopedValue unfused(detail::settings().fusion, false);
    return normalised(cat(parts, 1));
  };
  const Tensor two = cat({a, b}, 1);
  const Tensor first = normalised(two);
  const Tensor expected = plainly({a.clone(), b.clone()});

  SECTION("a result is overwritten") {
    const Tensor three = cat({a, b, c}, 1);
    two.fill_(7);
    require_close(normalised(three), plainly({a, b, c}), 1e-5);
  }
  SECTION("a part is overwritten") {
    a.copy_(feature_maps(8));
    require_close(normalised(cat({a, b, c}, 1)), plainly({a, b, c}), 1e-5);
    require_close(normalised(two), expected, 1e-5);
  }
  SECTION("one result is continued in two ways") {
    const Tensor one_way = normalised(cat({two, c}, 1));
    const Tensor other_way = normalised(cat({two, a}, 1));
    require_close(normalised(two), expected, 1e-5);
    require_close(one_way, plainly({a, b, c}), 1e-5);
    require_close(other_way, plainly({a, b, a}), 1e-5);
  }
  SECTION("a part changes between replays") {
    auto step = capture([&] { return normalised(cat({a, b, c}, 1)); });
    step();
    b.copy_(feature_maps(8));
    require_close(step(), plainly({a, b, c}), 1e-5);
  }
  require_close(first, expected, 1e-5);
}

TEST_CASE("A hook on a concatenation sees only that one's gradient", "[layers][device]") {
  const Tensor leaf = feature_maps(8).detach().set_requires_grad();
  const Tensor a = leaf * 1;
  const Tensor b = leaf * 2;
  const Tensor two = cat({a, b}, 1);
  Tensor seen;
  two.register_hook([&](const Tensor& gradient) { return seen = gradient; });
  (sum(two) + 10 * sum(cat({a, b, a}, 1))).backward();
  require_equal(seen, ones_like(two));
  require_equal(leaf.grad(), ones_like(leaf) * 43);
}

TEST_CASE("Resized scores are not stored for cross-entropy", "[layers][device]") {
  constexpr std::int64_t kSize = 128;
  const Tensor scores = feature_maps(19, kSize / 8).to(DType::Float16).detach().set_requires_grad();
  const Tensor labels = randint(0, 19, {2, kSize, kSize}).to(DType::UInt8);
  const auto loss_of = [&](const Tensor& target) {
    return cross_entropy(interpolate(scores, kSize, {.mode = Interpolation::Bilinear}), target, {.ignore_index = 255});
  };
  auto step = capture([&](const Tensor& target) {
    const Tensor loss = loss_of(target);
    (loss * 1024).backward();
    const Tensor gradient = scores.grad();
    scores.clear_grad();
    return std::pair{loss, gradient};
  });
  CHECK(step(labels).first.item() > 2);
  CHECK(step.last_plan().arena_bytes < labels.numel() * 19 * size_of(DType::Float16) * 2 / 3);

  const auto [nothing, no_gradient] = step(full(labels.shape(), 255, {.dtype = DType::UInt8}));
  require_values(nothing, {0});
  require_equal(no_gradient, zeros_like(no_gradient));
  throws_with([&] { loss_of(full(labels.shape(), 33, {.dtype = DType::UInt8})).item(); }, {"label 33", "19 classes"});
}

TEST_CASE("Dropout2d drops whole channels, in backward too", "[layers][device]") {
  const Tensor x = (rand({16, 64, 3, 5}) + 1).to(DType::BFloat16).detach().set_requires_grad();
  const Tensor output = Dropout2d(0.3)(x);
  sum(output).backward();
  const Tensor kept = mean((output != 0).to(DType::Float32), {2, 3}, true);
  CHECK(sum(logical_and(kept > 0, kept < 1)).item() == 0);
  CHECK(mean(kept).item() == Approx(0.7).margin(0.05));
  require_close(output, x.detach().to(DType::Float32) * kept / 0.7, rounding_error(DType::BFloat16));
  require_close(x.grad(), kept.expand(x.shape()) / 0.7, rounding_error(DType::BFloat16));
}

TEST_CASE("The dense layers as modules, and their misuse", "[layers][device]") {
  Sequential model(ConvTranspose2d(4, 6, 3, {.stride = 2, .groups = 2}), GroupNorm(3, 6), Upsample({2, 3}),
                   Pad({1, 0}));
  CHECK(model(feature_maps(4)).shape() == Shape{2, 6, 26, 40});
  CHECK(model.state_dict().at("0.weight").shape() == Shape{4, 3, 3, 3});
  set_precision(model, Level::O2);
  CHECK(model(feature_maps(4)).dtype() == DType::Float16);
  CHECK(model[1].parameters().front().dtype() == DType::Float32);
  require_values(group_norm(tensor({1500.0, 1500.25, 1500.5, 1500.75}).reshape({1, 2, 2}), 1),
                 {-1.3416, -0.4472, 0.4472, 1.3416}, {0, 2e-4});

  const Tensor x = feature_maps(4);
  throws_with([&] { interpolate(x.select(0, 0), 4); }, {"interpolate", "[4, 6, 6]"});
  throws_with([&] { interpolate(x, {0, 4}); }, {"interpolate", "[0, 4]"});
  throws_with([&] { pad(x, {1, 2, 3}); }, {"pad", "[1, 2, 3]"});
  throws_with([&] { pad(x, {-4, -3}); }, {"pad", "[-4, -3]"});
  throws_with([&] { pad(x, {6, 0}, {.mode = PadMode::Reflect}); }, {"reflection of 6"});
  throws_with([&] { group_norm(x, 3); }, {"4 channels", "3 groups"});
  throws_with([&] { group_norm(x, 2, ones({3})); }, {"weight", "[3]"});
  throws_with([&] { conv_transpose2d(x, ones({3, 2, 2, 2})); }, {"conv_transpose2d", "takes 3 channels"});
  throws_with([&] { conv_transpose2d(x, ones({4, 2, 2, 2}), {}, {.output_padding = 1}); }, {"output padding"});
  throws_with([&] { conv_transpose2d(x, ones({4, 2, 2, 2}), {}, {.padding = 4}); }, {"side of -1"});
  throws_with([&] { dropout2d(ones({3, 3})); }, {"dropout2d", "[3, 3]"});
}

}  // namespace halftone::test
