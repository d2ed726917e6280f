// What the op table cannot say about tensors, autograd and modules: exactness, masks, lost writes and bad arguments.
#include <halftone/halftone.h>

#include <cmath>
#include <numeric>

#include "tests/support/compare.h"
#include "tests/support/warnings.h"

namespace halftone::test {

TEST_CASE("T13: a finite constant saturates in where and masked_fill", "[core][device]") {
  const Tensor scores = ones({2}, {.dtype = DType::Float16});
  const Tensor mask = scores > 0;
  for (const Tensor& masked : {where(mask, -1e9, scores), where(mask, full({}, -1e9), scores),
                               masked_fill(scores, mask, -1e9), scores.clone().masked_fill_(mask, -1e9)}) {
    require_values(masked, {-65504, -65504});
    require_values(softmax(masked, 0), {0.5, 0.5}, 1e-6);
  }
  require_values(masked_fill(scores, mask, -INFINITY), {-INFINITY, -INFINITY});
  require_values(scores - 1e9, {-INFINITY, -INFINITY});
}

TEST_CASE("T16: integers stay exact on their way in and out", "[core][device]") {
  constexpr std::int64_t kLarge = (std::int64_t{1} << 53) + 1;
  CHECK(tensor({123456789}).item<double>() == 123456789);
  CHECK(tensor({123456789.0}, {.dtype = DType::Int64}).item<std::int64_t>() == 123456789);
  CHECK((tensor({2}) + kLarge).item<std::int64_t>() == kLarge + 2);
  CHECK((tensor({kLarge - 1}) == kLarge).item<int>() == 0);
  CHECK(full({}, kLarge, {.dtype = DType::Int64}).sub_(kLarge - 2).mul_(kLarge).item<std::int64_t>() == 2 * kLarge);
}

TEST_CASE("A mask selects in row-major order, and passes gradients back", "[core][device]") {
  const Tensor x = arange(6, {.dtype = DType::Float32}).reshape({2, 3}).set_requires_grad();
  const Tensor picked = x[logical_or(x > 3, x == 1)];
  require_values(picked, {1, 4, 5});
  picked.backward(tensor({7.0, 8.0, 9.0}));
  require_values(x.grad(), {0, 7, 0, 0, 8, 9});
  require_values(x.index({Slice{}, tensor({1, 0, 1}) == 1}), {0, 2, 3, 5});
  require_values(x[(x > 3).to(DType::UInt8)], {4, 5});
  CHECK(x[x > 9].shape() == Shape{0});
  require_values(x.detach().clone().index_put_({x > 3}, tensor({-1.0, -2.0})), {0, 1, 2, 3, -1, -2});
  throws_with([&] { capture([&] { return x[x > 3]; })(); }, {"selecting by a mask", "masked_fill"});
}

TEST_CASE("randperm draws every order alike", "[core][device]") {
  manual_seed(0);
  require_equal(sort(randperm(1000)).values, arange(1000));
  auto draw = capture([] { return randperm(3); });
  std::map<std::vector<int>, int> counts;
  for (int round = 0; round < 600; ++round) ++counts[draw().to_vector<int>()];
  REQUIRE(counts.size() == 6);
  for (const auto& [order, count] : counts) CHECK(std::abs(count - 100) < 40);
}

TEST_CASE("Long lines are summed, sorted and scattered as in a plain loop", "[core][device]") {
  manual_seed(1);
  const Tensor values = randint(-1000, 1000, {40'000});
  std::vector<std::int64_t> expected = values.to_vector<std::int64_t>();
  std::vector<std::int64_t> bins(7);
  for (const std::int64_t value : expected) bins[(value + 1000) / 300] += value;
  const Tensor places = floor((values + 1000.5) / 300).to(DType::Int64);
  CHECK(scatter_add(zeros({7}, {.dtype = DType::Int64}), 0, places, values).to_vector<std::int64_t>() == bins);
  std::sort(expected.begin(), expected.end());
  CHECK(sort(values).values.to_vector<std::int64_t>() == expected);
  const Tensor sums = cumsum(tensor(expected), 0);
  std::partial_sum(expected.begin(), expected.end(), expected.begin());
  CHECK(sums.to_vector<std::int64_t>() == expected);
}

TEST_CASE("Compound assignment with a gradient is PyTorch's, or says why not", "[core][device]") {
  const Tensor x = full({2}, 3).set_requires_grad();
  const Warnings warnings;
  Tensor y = x * x;
  y += x;
  y *= 2;
  Tensor total = zeros({});
  total -= sum(y);
  total.backward();
  require_values(x.grad(), {-14, -14});
  warnings.require_none();
  const Tensor alias = y;
  y /= 2;
  warnings.require_one("keeps the old values");
  throws_with([&] { y[0] += 1; }, {"not differentiable"});
  throws_with(
      [&] {
        Tensor part = y[Slice{1}];
        part += 1;
      },
      {"part of a larger tensor"});
  throws_with(
      [&] {
        Tensor leaf = x;
        leaf += 1;
      },
      {"NoGrad"});
  const Tensor plain = zeros({3});
  throws_with([&] { plain[tensor({1})] = 1; }, {"would be lost", "index_put_"});
  throws_with([&] { plain[plain == 0] += 1; }, {"would be lost"});
}

TEST_CASE("grad gives the gradients of several outputs for any tensors, and leaves the leaves alone",
          "[core][device]") {
  const Tensor x = full({}, 3).set_requires_grad();
  const Tensor unused = ones({}).set_requires_grad();
  const Tensor square = x * x;
  const Tensor cube = square * x;
  const auto found = grad({cube, square}, {square, x, unused}, {.retain_graph = true, .allow_unused = true});
  require_values(stack({found[0], found[1]}), {4, 33});
  CHECK_FALSE((found[2].defined() || x.grad().defined()));
  throws_with([&] { grad({cube}, {unused}); }, {"no output depends on input 0", "allow_unused"});
  cube.backward({}, {.retain_graph = true});
  cube.backward();
  require_values(x.grad(), {54});
  throws_with([&] { cube.backward(); }, {"retain_graph"});
}

TEST_CASE("A forward hook sees and replaces outputs, whose gradients can then be asked for", "[core][device]") {
  Sequential model(Conv2d(8, 8, 1), BatchNorm2d(8), ReLU());
  model.eval();
  const Tensor x = randn({2, 8, 3, 3});
  const Tensor plain = model(x).detach();
  Tensor seen;
  auto step = capture([&](const Tensor& input) {
    const Tensor y = model(input);
    return std::pair{y, seen.defined() ? grad({sum(y)}, {seen})[0] : Tensor()};
  });
  step(x);
  const HookHandle watching =
      model[0].register_forward_hook([&](Module&, const Tensor&, const Tensor& y) { return seen = y, Tensor(); });
  const HookHandle doubling =
      model[2].register_forward_hook([](Module&, const Tensor&, const Tensor& y) { return y * 2; });
  const auto [doubled, gradient] = step(x);
  require_close(doubled, plain * 2, 1e-6);
  require_close(gradient, (plain > 0) * 2.0, 1e-4);
  watching.remove();
  doubling.remove();
  seen = {};
  require_close(step(x).first, plain, 1e-6);

  const Tensor fused = model[0](x);
  throws_with([&] { grad({sum(relu(fused))}, {fused}); }, {"fused into a later op", "clone()"});
  const Warnings warnings;
  LSTM lstm(2, 2);
  lstm.register_forward_hook([](Module&, const Tensor&, const Tensor&) { return Tensor(); });
  lstm(ones({1, 1, 2}));
  warnings.require_one("its hooks do not run");
}

TEST_CASE("Lists of modules are children, which apply visits and summary prints", "[core][device]") {
  struct Net : Module {
    ModuleList<Linear>& blocks = add("blocks", ModuleList<Linear>());
    Sequential& tail = add("tail", Sequential(std::make_unique<BatchNorm1d>(3), ReLU(), Permute({1, 0})));
    Tensor forward(const Tensor& input) override {
      Tensor x = input;
      for (Linear& block : blocks) x = block(x);
      return tail(x);
    }
  } net;
  net.blocks.append(Linear(2, 4)).freeze();
  net.blocks.append(Linear(4, 3, {.bias = false}));
  CHECK(net.named_parameters()[2].name == "blocks.1.weight");
  CHECK(&net.children()[1].get() == &net.tail);
  std::vector<Module*> visited;
  net.apply([&](Module& module) { visited.push_back(&module); });
  CHECK(visited == std::vector<Module*>{&net.blocks[0], &net.blocks[1], &net.blocks, &net.tail[0], &net.tail[1],
                                        &net.tail[2], &net.tail, &net});

  const StateDict before = net.state_dict();
  CHECK(summary(net, empty({5, 2})) ==
        "layer     type                output       parameters\n"
        "(model)   Net                 fp32 [3, 5]          30\n"
        "  blocks  ModuleList<Linear>                       24\n"
        "    0     Linear              fp32 [5, 4]          12\n"
        "    1     Linear              fp32 [5, 3]          12\n"
        "  tail    Sequential          fp32 [3, 5]           6\n"
        "    0     BatchNorm1d         fp32 [5, 3]           6\n"
        "    1     ReLU                fp32 [5, 3]           0\n"
        "    2     Permute             fp32 [3, 5]           0\n"
        "30 parameters, of which 18 are trainable\n");
  require_equal(net.state_dict(), before);
  throws_with([&] { net.features(ones({5, 2}), {"blocks"}); }, {"\"blocks\" was not called"});
}

TEST_CASE("Layers are counted from either end, and listed under the names that they are written with",
          "[core][device]") {
  Sequential model(GELUTanh(), AdaptiveAvgPool2d(1), Identity());
  CHECK(&model[-1] == &model[2]);
  throws_with([&] { model[-4]; }, {"index -4 is out of range for 3 layers"});
  CHECK_THAT(summary(model), Contains(" GELUTanh ") && Contains(" AdaptiveAvgPool2d "));
}

TEST_CASE("Lines, and images without a batch, are reflected and replicated", "[core][device]") {
  const Tensor x = tensor({1.0, 2.0, 3.0, 4.0, 5.0, 6.0}).reshape({1, 2, 3}).set_requires_grad();
  const Tensor reflected = pad(x, {2, 1}, {.mode = PadMode::Reflect});
  CHECK(reflected.shape() == Shape{1, 2, 6});
  require_values(reflected, {3, 2, 1, 2, 3, 2, 6, 5, 4, 5, 6, 5});
  sum(reflected).backward();
  require_values(x.grad(), {1, 3, 2, 1, 3, 2});
  require_equal(pad(x[0], {1, 0}, {.mode = PadMode::Replicate}),
                tensor({1.0, 1., 2., 3., 4., 4., 5., 6.}).reshape({2, 4}));
  require_values(pad(x, {0, 0, 1, 0}, {.mode = PadMode::Reflect}), {4, 5, 6, 1, 2, 3, 4, 5, 6});
  throws_with([&] { pad(x, {3, 0}, {.mode = PadMode::Reflect}); }, {"too wide for [1, 2, 3]"});
}

TEST_CASE("Cross-entropy over one class points to the binary loss", "[core][device]") {
  const Warnings warnings;
  require_values(cross_entropy(randn({3, 1}), ones({3, 1})), {0});
  warnings.require_one("binary_cross_entropy_with_logits");
  throws_with([&] { cross_entropy(randn({3, 1}), ones({3})); }, {"binary_cross_entropy_with_logits"});
}

TEST_CASE("DropPath drops whole samples and keeps the mean", "[core][device]") {
  manual_seed(0);
  DropPath layer(0.25);
  const Tensor y = layer(ones({4000, 2, 3}));
  require_equal(amax(y, {1, 2}), amin(y, {1, 2}));
  require_values(mean(y == 0), {0.25}, 0.05);
  require_values(mean(y), {1}, 0.02);
  layer.eval();
  require_values(amin(layer(ones({99}))), {1});
}

TEST_CASE("The new ops name what is wrong with their arguments", "[core][device]") {
  const Tensor x = ones({2, 3});
  const Tensor three = tensor({3});
  throws_with([&] { x.index({Slice{}, three}).to_vector(); }, {"index: 3 is out of range", "size 3"});
  throws_with([&] { index_select(x, 0, -three).to_vector(); }, {"index_select: index -3"});
  throws_with([&] { scatter_add(x, 1, three.unsqueeze(0), 1).to_vector(); }, {"scatter_add: index 3"});
  throws_with([&] { one_hot(three, 3).to_vector(); }, {"one_hot: label 3", "3 classes"});
  throws_with([&] { dice_loss(ones({1, 3}), three).item(); }, {"dice_loss: label 3"});
  throws_with([&] { x.index({0, 0, 0}); }, {"3 indices are too many", "[2, 3]"});
  throws_with([&] { x[x]; }, {"must hold integers"});
  throws_with([&] { x[ones({3}) > 0]; }, {"mask", "does not fit"});
  throws_with([&] { split_with_sizes(x, {1, 1}, 1); }, {"split", "do not add up"});
  throws_with([&] { x.repeat({2}); }, {"repeat", "[2, 3]"});
  throws_with([&] { einsum("ij,jk", {x, x}); }, {"einsum", "does not broadcast"});
  throws_with([&] { einsum("ii", {x}); }, {"no diagonal"});
  throws_with([&] { einsum("ij->k", {x}); }, {"label k"});
  throws_with([&] { einsum("ij,jk", {x}); }, {"1 operands"});
  throws_with([&] { Conv1d(3, 4, 1)(x); }, {"conv1d", "three dimensions"});
  throws_with([&] { Conv1d(3, 4, 1)(ones({2, 7, 3})); }, {"conv1d: input [2, 7, 3] and weight [4, 3, 1]"});
  throws_with([&] { Conv1d(3, 4, 1, {.stride = 0}); }, {"Conv1d: the stride", "but is 0"});
  throws_with([&] { max_pool1d(ones({2, 7, 3}), 5); }, {"max_pool1d: the kernel 5", "[2, 7, 3]"});
  throws_with([&] { adaptive_avg_pool1d(ones({2, 7, 3}), 0); }, {"adaptive_avg_pool1d: the output size"});
  throws_with([&] { focal_loss(ones({1, 3}), three).item(); }, {"focal_loss: label 3"});
  throws_with([&] { ohem_cross_entropy(ones({1, 3}), three).item(); }, {"ohem_cross_entropy: label 3"});
  throws_with([&] { prelu(x, ones({2})); }, {"prelu", "each channel"});
  throws_with([&] { InstanceNorm1d(4)(ones({2, 3, 5})); }, {"4 channels"});
  throws_with([&] { pixel_shuffle(ones({1, 6, 1, 1}), 2); }, {"pixel_shuffle", "square of 2"});
  throws_with([&] { grid_sample(ones({1, 1, 2, 2}), x); }, {"grid_sample", "[N, h, w, 2]"});
  throws_with([&] { kl_div(x, three); }, {"kl_div", "same shape"});
}

}  // namespace halftone::test
