#include "tests/models/recorded.h"

namespace halftone::test {
namespace {

constexpr std::int64_t kSampled = 64;

models::MatchingNetwork build(const std::string& name) {
  return models::MatchingNetwork({.height = 17, .width = 20, .attention_steps = name == "matching" ? 0 : 3});
}

}  // namespace

TEST_CASE("The matching network has PyTorch's tensors, by name, order and shape", "[models][host]") {
  for (const char* name : {"matching", "matching_attention"}) require_pytorchs_tensors(build(name), name);
}

TEST_CASE("The matching network gives PyTorch's logits and gradients", "[models][device]") {
  const std::string name = GENERATE("matching", "matching_attention");
  const Level level = GENERATE(Level::O0, Level::O1, Level::O2);
  CAPTURE(name, level);
  const StateDict recorded = with_prefix(fixture("matching"), name + "/");
  models::MatchingNetwork model = build(name);
  fill_parameters(model, fixture("matching").at("pool"));
  set_precision(model, level);
  const double scale = level == Level::O0 ? 1 : 256;
  const Tensor episodes = copy_of(recorded.at("episodes"), DType::Float32);
  const auto [logits, loss] = capture([&](const Tensor& labels) {
    const Tensor output = model(episodes);
    const Tensor mean_loss = cross_entropy(output.flatten(0, 1), labels);
    (mean_loss * scale).backward();
    return std::pair{output, mean_loss};
  })(tensor({0, 1, 2, 0, 1, 2}));

  const double rounding = rounding_error(level == Level::O0 ? DType::Float32 : DType::Float16);
  const double forward_tolerance = 6 * rounding + 1e-5;
  // Half rounding flips a few ReLUs and maxima, in maps of very few pixels.
  const double backward_tolerance = level == Level::O0 ? 1e-3 : 12 * std::sqrt(rounding);
  REQUIRE(logits.dtype() == DType::Float32);
  require_close(logits, recorded.at("logits"), forward_tolerance);
  require_close(loss, recorded.at("loss"), forward_tolerance);
  for (const auto& [path, parameter] : model.named_parameters()) {
    INFO(path);
    const Tensor expected = recorded.at("gradients/" + path);
    const Tensor sampled = parameter.grad().flatten().slice(0, 0, parameter.numel(), parameter.numel() / kSampled | 1);
    if (moments_of(expected).deviation < 1e-12) {
      // The norm after a convolution cancels its bias.
      require_close(sampled / scale, expected, {0, forward_tolerance});
    } else {
      require_close_in_norm(sampled / scale, expected, backward_tolerance);
    }
  }

  model.eval();
  const NoGrad no_grad;
  require_close(model(episodes), recorded.at("eval_logits"), forward_tolerance);
}

TEST_CASE("Misuse of the matching network", "[models][device]") {
  models::MatchingNetwork model;
  throws_with([] { models::MatchingNetwork({.height = 15}); }, {"16x16", "15x28"});
  throws_with([] { models::MatchingNetwork({.attention_steps = -1}); }, {"attention_steps", "-1"});
  throws_with([&] { model(ones({2, 1, 28, 28})); }, {"shots + 1", "[2, 1, 28, 28]"});
  throws_with([&] { model(ones({1, 2, 1, 1, 28, 28})); }, {"shots + 1", "[1, 2, 1, 1, 28, 28]"});
  throws_with([&] { model.embed(randn({2, 1, 32, 32})); }, {"256", "64"});
  throws_with([&] { model.match(ones({2, 5, 1, 64}), ones({3, 5, 64})); }, {"[2, 5, 1, 64]", "[3, 5, 64]"});
}

}  // namespace halftone::test
