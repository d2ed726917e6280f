#include "tests/models/recorded.h"

namespace halftone::test {
namespace {

struct Reference {
  const char* name;
  std::unique_ptr<Module> (*build)(const models::ClassifierOptions&);
  std::int64_t classes;
  std::int64_t parameters;
};

constexpr std::array<Reference, 7> kReferences = {{
    {"small_cnn", models::small_cnn, 10, 5109386},
    {"resnet8", models::resnet8, 10, 78042},
    {"resnet20", models::resnet20, 10, 272474},
    {"resnet18_cifar", models::resnet18_cifar, 10, 11173962},
    {"resnet18", models::resnet18, 1000, 11689512},
    {"resnet50", models::resnet50, 1000, 25557032},
    {"resnext50_32x4d", models::resnext50_32x4d, 1000, 25028904},
}};

TEST_CASE("Models have PyTorch's tensors, by name, order and shape", "[models][host]") {
  for (const Reference& reference : kReferences) {
    DYNAMIC_SECTION(reference.name) {
      const std::unique_ptr<Module> model = reference.build({.classes = reference.classes});
      require_pytorchs_tensors(*model, reference.name);
      CHECK(train::parameter_count(*model) == reference.parameters);
    }
  }
}

// Not on the GPU, where these models' many shapes would each start a timed search.
TEST_CASE("Models fit the data, and every parameter gets a gradient", "[models][host]") {
  for (const Reference& reference : kReferences) {
    DYNAMIC_SECTION(reference.name) {
      manual_seed(1);
      const std::unique_ptr<Module> model = reference.build({.classes = 7, .channels = 1, .height = 15, .width = 20});
      const Tensor logits = (*model)(randn({4, 1, 15, 20}));
      REQUIRE(logits.shape() == Shape{4, 7});
      cross_entropy(logits, tensor({0, 6, 3, 3})).backward();
      for (const NamedTensor& parameter : model->named_parameters()) {
        INFO(parameter.name);
        const float total = sum(abs(parameter.tensor.grad())).item();
        CHECK((total > 0 && std::isfinite(total)));
      }
    }
  }
  throws_with([] { models::small_cnn({.height = 7, .width = 7}); }, {"small_cnn", "7"});
}

TEST_CASE("ResNets start from torchvision's initialisation", "[models][device]") {
  manual_seed(2);
  const StateDict state = models::resnet8()->state_dict();
  CHECK(moments_of(state.at("layer3.0.conv1.weight")).deviation == Approx(std::sqrt(2.0 / (64 * 9))).epsilon(0.03));
  require_equal(state.at("layer3.0.bn2.weight"), ones({64}));
}

TEST_CASE("resnet8 gives PyTorch's logits, gradients and statistics", "[models][device]") {
  for_each_setup([](const Setup& setup) {
    const StateDict& recorded = fixture("resnet8");
    const std::unique_ptr<Module> model = models::resnet8();
    model->load_state_dict(with_prefix(recorded, "state/"));
    Rig rig(setup, *model, {.lr = 0}, setup.options());
    const StateDict expected_gradients = with_prefix(recorded, "gradients/");
    StateDict parameters;
    for (const NamedTensor& parameter : model->named_parameters()) parameters[parameter.name] = parameter.tensor;

    const auto body = [&](const Tensor& images, const Tensor& labels) {
      const Tensor logits = (*model)(images);
      const Tensor loss = cross_entropy(logits, labels);
      rig.amp.backward(loss);
      std::vector<Tensor> results = {logits, loss};
      for (const auto& entry : expected_gradients) results.push_back(parameters.at(entry.first).grad().clone());
      rig.amp.step();
      return results;
    };
    const Tensor images = copy_of(recorded.at("images"), DType::Float32);
    const Tensor labels = copy_of(recorded.at("labels"), DType::Int64);
    const std::vector<Tensor> results = setup.captured ? capture(body)(images, labels) : body(images, labels);

    const double rounding = rounding_error(setup.dtype());
    const double forward_tolerance = 6 * rounding + 2e-5;
    // Rounding flips a share of the ReLUs in proportion to its size, and their errors add in squares.
    const double backward_tolerance = 6 * std::sqrt(rounding);
    require_close(results[0], recorded.at("logits"), forward_tolerance);
    require_close(results[1], recorded.at("loss"), forward_tolerance);
    std::size_t next = 2;
    for (const auto& entry : expected_gradients) {
      INFO(entry.first);
      require_close_in_norm(results[next++] / rig.amp.status().loss_scale, entry.second, backward_tolerance);
    }
    for (const NamedTensor& buffer : model->named_buffers()) {
      INFO(buffer.name);
      require_close(buffer.tensor, recorded.at("buffers/" + buffer.name), forward_tolerance);
    }
    model->eval();
    const NoGrad no_grad;
    require_close((*model)(images), recorded.at("eval_logits"), forward_tolerance);
  });
}

// The speedrun network, and the initialisers and test-time views that it brings.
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
  CHECK(train::parameter_count(*model) ==
        312 + 9 * (24 * 64 + 64 * 64 + 64 * 256 + 3 * 256 * 256) + 4 * (64 + 256 + 256) + 2560);
  Rig rig({Level::O2}, *model, {.lr = 0.1});
  const Names launches = plan_of(rig.classify, randn({2, 3, 32, 32}), tensor({3, 7})).launches;
  CAPTURE(launches);
  CHECK(std::ranges::count(launches, "max_pool2d_norm_statistics") == 3);
  CHECK(std::ranges::count(launches, "norm_gelu_backward_max_pool2d_backward") == 3);
  model->eval();
  const NoGrad no_grad;
  const Names inference = plan_of([&](const Tensor& x) { return (*model)(x); }, randn({2, 3, 32, 32})).launches;
  CAPTURE(inference);
  CHECK(std::ranges::count(inference, "max_pool2d_norm_gelu") == 3);
  throws_with([] { models::speedrun({.height = 8}); }, {"speedrun", "8x32"});
}

}  // namespace
}  // namespace halftone::test
