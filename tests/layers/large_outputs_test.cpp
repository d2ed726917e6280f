// Kernels that work differently at sizes which the op table's fixtures do not reach.
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

struct CrossEntropies {
  std::vector<double> losses;
  std::vector<double> gradient;  ///< Of their sum.
};

/// In FP64, from the definition. A negative label is ignored.
CrossEntropies cross_entropies(const Tensor& logits, const Tensor& labels, const Tensor& weight, double smoothing) {
  const std::vector<float> scores = logits.to_vector<float>();
  const std::vector<float> weights = weight.to_vector<float>();
  const int64_t classes = logits.size(1);
  CrossEntropies result;
  const float* line = scores.data();
  for (const int64_t label : labels.to_vector<int64_t>()) {
    const auto wanted = [&](int64_t i) {
      return label < 0 ? 0 : weights[i] * ((i == label ? 1 - smoothing : 0) + smoothing / static_cast<double>(classes));
    };
    double exponentials = 0;
    double total = 0;
    for (int64_t i = 0; i < classes; ++i) {
      exponentials += std::exp(double{line[i]});
      total += wanted(i);
    }
    double& loss = result.losses.emplace_back();
    for (int64_t i = 0; i < classes; ++i) {
      if (wanted(i) != 0) loss += wanted(i) * (std::log(exponentials) - line[i]);
      result.gradient.push_back(total * std::exp(double{line[i]}) / exponentials - wanted(i));
    }
    line += classes;
  }
  return result;
}

TEST_CASE("Cross-entropy and softmax over a vocabulary match FP64", "[layers][device][shared-memory]") {
  const int64_t classes = GENERATE(259, 4099, 9000);
  const DType dtype = GENERATE(DType::Float32, DType::Float16);
  const double smoothing = GENERATE(0.0, 0.1);
  CAPTURE(classes, dtype, smoothing);
  manual_seed(0);
  const Tensor logits = (4 * randn({5, classes})).to(dtype);
  if (smoothing == 0) logits.slice(1, 3, 40).copy_(scalar(-INFINITY));
  logits.set_requires_grad();
  const Tensor labels = tensor(std::vector<int64_t>{0, classes - 1, -100, 2, classes / 2});
  const Tensor weight = rand({classes}) + 0.5;
  const CrossEntropies expected = cross_entropies(logits.detach(), labels, weight, smoothing);
  const Tolerance rounded(1e-5 + rounding_error(dtype), 1e-7);

  const Tensor losses =
      cross_entropy(logits, labels, {.weight = weight, .label_smoothing = smoothing, .reduction = Reduction::None});
  require_values(losses, expected.losses, 1e-5);
  require_values(grad({sum(losses)}, {logits})[0], expected.gradient, rounded);
  if (smoothing > 0) return;
  const Tensor in_two_ops =
      nll_loss(log_softmax(logits.to(DType::Float32), 1), labels, {.weight = weight, .reduction = Reduction::None});
  require_values(in_two_ops, expected.losses, 1e-5);
  require_values(grad({sum(in_two_ops)}, {logits})[0], expected.gradient, rounded);
}

TEST_CASE("Cross-entropy's gradient takes the place of logits that nothing else needs", "[layers][device]") {
  const bool returns_logits = GENERATE(false, true);
  manual_seed(0);
  const Tensor x = randn({512, 8});
  const Tensor weight = randn({2003, 8}).set_requires_grad();
  const Tensor labels = randint(0, 2003, {512});
  const auto run = [&] {
    const Tensor logits = linear(x, weight);
    std::vector<Tensor> results = grad({cross_entropy(logits, labels)}, {weight});
    if (returns_logits) results.push_back(logits.detach());
    return results;
  };
  auto step = capture(run);
  const std::vector<Tensor> captured = step();
  const std::vector<Tensor> eager = run();
  for (std::size_t index = 0; index < eager.size(); ++index) require_close(captured[index], eager[index], 1e-5);
  if (default_device() != Device::CPU) return;  // A card adds its library's workspace.
  CHECK(step.last_plan().arena_bytes / (512 * 2003 * 4) == (returns_logits ? 2 : 1));
}

TEST_CASE("Resizing a large batch gives what resizing each image does", "[layers][device]") {
  struct ResizeCase {
    Size2d from;
    Size2d to;
    InterpolateOptions options;
  };
  // One thread takes several rows of a large result, which forward's first two cases have and backward's others.
  const auto [from, to, options] = GENERATE(ResizeCase{{17, 40}, {67, 130}, {Interpolation::Bilinear}},
                                            ResizeCase{{33, 50}, {66, 130}, {Interpolation::Nearest}},
                                            ResizeCase{{67, 130}, {21, 47}, {Interpolation::Bilinear, true}},
                                            ResizeCase{{66, 65}, {133, 65}, {Interpolation::Bilinear}});
  manual_seed(0);
  const Tensor x = random_maps({8, from.height, from.width, 64}).to(DType::Float16).set_requires_grad();
  const Tensor y = interpolate(x, to, options);
  const Tensor upstream = randn(y.shape(), {DType::Float16});
  const Tensor x_grad = grad({y}, {x}, {.grad_outputs = {upstream}})[0];
  for (const int64_t image : {0, 7}) {
    const auto of_image = [&](const Tensor& batch) { return batch.detach().slice(0, image, image + 1); };
    const Tensor part = of_image(x).clone().set_requires_grad();
    const Tensor resized = interpolate(part, to, options);
    require_equal(of_image(y), resized);
    require_equal(of_image(x_grad), grad({resized}, {part}, {.grad_outputs = {of_image(upstream)}})[0]);
  }
}

}  // namespace
}  // namespace halftone::test
