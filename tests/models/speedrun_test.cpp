// The speedrun network, and the initialisers and test-time views that it brings.
#include "tests/models/listing.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using Names = std::vector<std::string>;

struct Corner : Module {
  Tensor forward(const Tensor& x) override { return x.select(2, 0).select(2, 1); }
};

TEST_CASE("flip reverses a dimension and its gradient", "[models][device]") {
  const Tensor x = arange(6).to(DType::Float32).reshape({2, 3}).set_requires_grad();
  require_values(flip(x, 0), {3, 4, 5, 0, 1, 2});
  require_values(flip(x.transpose(0, 1), -2), {2, 5, 1, 4, 0, 3});
  flip(x, 1).backward(x.detach() * 2);
  require_values(x.grad(), {4, 2, 0, 10, 8, 6});
  require_values(flip(arange(3), 0), {2, 1, 0});
  CHECK(flip(ones({0, 2}), 0).shape() == Shape{0, 2});
  throws_with([&] { flip(x, 2); }, {"flip", "2"});
}

TEST_CASE("Views are weighted: half for the image, and half for its shifts", "[models][device]") {
  Corner corner;
  const Tensor image = pow(arange(20).to(DType::Float32), 2).reshape({1, 1, 4, 5});
  const auto pixel = [](double y, double x) { return (5 * y + x) * (5 * y + x); };
  require_values(average_over_views(corner, image, {.flip = false, .shift = 0}), {pixel(0, 1)}, 1e-6);
  const double centre = (pixel(0, 1) + pixel(0, 3)) / 2;
  require_values(average_over_views(corner, image, {.flip = true, .shift = 0}), {centre}, 1e-6);
  // Moved down, the top row is the reflection of the second.
  const double shifted = (pixel(1, 0) + pixel(1, 2) + pixel(1, 2) + pixel(1, 4)) / 4;
  require_values(average_over_views(corner, image, {.flip = true, .shift = 1}), {(centre + shifted) / 2}, 1e-6);
  throws_with([&] { average_over_views(corner, image, {.shift = 4}); }, {"average_over_views", "[1, 1, 4, 5]"});
}

TEST_CASE("dirac_ passes the first channels through", "[models][host]") {
  Conv2d conv(3, 5, 3, {.padding = 1, .bias = false});
  init::dirac_(conv.weight());
  const Tensor x = randn({2, 3, 4, 6});
  require_close(conv(x), cat({x, zeros({2, 2, 4, 6})}, 1), 1e-6);
  throws_with([] { init::dirac_(ones({3, 3})); }, {"dirac_", "[3, 3]"});
}

TEST_CASE("whiten_ leaves patches uncorrelated, with variance 1", "[models][device]") {
  manual_seed(5);
  const Tensor noise = randn({40, 3, 10, 12});
  const Tensor images = noise.slice(3, 0, 11) + noise.slice(3, 1, 12) + sum(noise, {1}, true).slice(3, 0, 11);
  Conv2d conv(3, 36, {2, 3}, {.bias = false});
  init::whiten_(conv.weight(), images, 1e-7);
  const NoGrad no_grad;
  const Tensor patches = conv(images).permute({1, 0, 2, 3}).reshape({36, -1});
  const Tensor first = patches.slice(0, 0, 18);
  const Tensor identity = (arange(18).unsqueeze(0) == arange(18).unsqueeze(1)).to(DType::Float32);
  require_close(matmul(first, first.transpose(0, 1)) / first.size(1), identity, {0, 5e-3});
  require_close(patches.slice(0, 18, 36), -first, 1e-5);

  throws_with([&] { init::whiten_(ones({7, 3, 2, 2}), images); }, {"whiten_", "12 or 24"});
  throws_with([&] { init::whiten_(ones({8, 2, 2, 2}), images); }, {"whiten_", "[40, 3, 10, 11]"});
  throws_with([&] { init::whiten_(conv.weight(), images / 0); }, {"whiten_", "not finite"});
}

TEST_CASE("speedrun's pools have no launch of their own", "[models][host]") {
  const std::unique_ptr<Module> model = models::speedrun();
  CHECK(parameters_in(*model) ==
        312 + 9 * (24 * 64 + 64 * 64 + 64 * 256 + 3 * 256 * 256) + 4 * (64 + 256 + 256) + 2560);
  SGD optimizer(model->parameters(), {.lr = 0.1});
  Amp amp(*model, optimizer, Level::O2);
  auto step = capture([&](const Tensor& images, const Tensor& labels) {
    amp.backward(cross_entropy((*model)(images), labels));
    amp.step();
  });
  step(randn({2, 3, 32, 32}), tensor({3, 7}));
  const Names launches = step.last_plan().launches;
  CAPTURE(launches);
  CHECK(std::ranges::count(launches, "max_pool2d_norm_statistics") == 3);
  CHECK(std::ranges::count(launches, "norm_gelu_backward_max_pool2d_backward") == 3);
  model->eval();
  const NoGrad no_grad;
  auto infer = capture([&](const Tensor& images) { return (*model)(images); });
  infer(randn({2, 3, 32, 32}));
  const Names inference = infer.last_plan().launches;
  CAPTURE(inference);
  CHECK(std::ranges::count(inference, "max_pool2d_norm_gelu") == 3);
  throws_with([] { models::speedrun({.height = 8}); }, {"speedrun", "8x32"});
}

}  // namespace
}  // namespace halftone::test
