#include <halftone/halftone.h>

#include <cmath>

#include "tests/models/listing.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

struct Reference {
  const char* name;
  std::unique_ptr<Module> (*build)(const models::ClassifierOptions&);
  std::int64_t classes;
  std::int64_t parameters;
};

constexpr std::array<Reference, 6> kReferences = {{
    {"small_cnn", models::small_cnn, 10, 5109386},
    {"resnet8", models::resnet8, 10, 78042},
    {"resnet20", models::resnet20, 10, 272474},
    {"resnet18_cifar", models::resnet18_cifar, 10, 11173962},
    {"resnet18", models::resnet18, 1000, 11689512},
    {"resnet50", models::resnet50, 1000, 25557032},
}};

TEST_CASE("Models have PyTorch's tensors, by name, order and shape", "[models][host]") {
  for (const Reference& reference : kReferences) {
    DYNAMIC_SECTION(reference.name) {
      const std::unique_ptr<Module> model = reference.build({.classes = reference.classes});
      require_pytorchs_tensors(*model, reference.name);
      CHECK(parameters_in(*model) == reference.parameters);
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
    SGD optimizer(model->parameters(), {.lr = 0});
    Amp amp(*model, optimizer, setup.level, setup.options());
    const StateDict expected_gradients = with_prefix(recorded, "gradients/");
    StateDict parameters;
    for (const NamedTensor& parameter : model->named_parameters()) parameters[parameter.name] = parameter.tensor;

    const auto body = [&](const Tensor& images, const Tensor& labels) {
      const Tensor logits = (*model)(images);
      const Tensor loss = cross_entropy(logits, labels);
      amp.backward(loss);
      std::vector<Tensor> results = {logits, loss};
      for (const auto& entry : expected_gradients) results.push_back(parameters.at(entry.first).grad().clone());
      amp.step();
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
      require_close_in_norm(results[next++] / amp.status().loss_scale, entry.second, backward_tolerance);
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

}  // namespace
}  // namespace halftone::test
