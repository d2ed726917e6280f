// What people write takes few launches and keeps little memory, with an eager run's results.
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using Network = std::function<Tensor(const std::vector<Tensor>&)>;

/// Of `network` and its backward, which are also compared with an eager run.
PlanSummary plan_with_backward(const Network& network, const std::vector<Tensor>& leaves) {
  for (const Tensor& leaf : leaves) leaf.set_requires_grad();
  const Tensor upstream = [&] {
    const NoGrad no_grad;
    const Tensor output = network(leaves);
    return output.clone().copy_(randn(output.shape()));
  }();
  const auto run = [&] {
    const Tensor output = network(leaves);
    std::vector<Tensor> results = grad({output}, leaves, {.grad_outputs = {upstream}});
    results.push_back(output.detach());
    return results;
  };
  auto step = capture(run);
  manual_seed(1);
  const std::vector<Tensor> fused = step();
  manual_seed(1);
  const std::vector<Tensor> eager = run();
  for (std::size_t index = 0; index < eager.size(); ++index) {
    CAPTURE(index);
    require_close_in_norm(fused[index], eager[index], rounding_error(DType::Float16));
  }
  return step.last_plan();
}

Tensor tokens() { return randn({8, 700, 192}, {DType::Float16}); }
Tensor feature_maps() { return random_maps({4, 56, 56, 96}).to(DType::Float16); }

TEST_CASE("A layer norm fuses with the residual, layer scale, dropout and activation around it", "[fusion]") {
  const PlanSummary plan = plan_with_backward(
      [](const std::vector<Tensor>& in) {
        const Tensor sum = in[0] + dropout(in[1] * in[2], 0.1);
        return gelu(layer_norm(sum, {192}, in[3], in[4]));
      },
      {tokens(), tokens(), randn({192}, {DType::Float16}), randn({192}), randn({192})});
  CAPTURE(plan.launches);
  // The generator's, forward, backward, and one that finishes the three parameters' gradients.
  CHECK(plan.launches.size() == 4);
}

TEST_CASE("A norm that is written in basic ops takes two passes, and saves only its input", "[fusion]") {
  const Tensor x = tokens();
  const PlanSummary plan = plan_with_backward(
      [](const std::vector<Tensor>& in) {
        const Tensor centred = in[0] - mean(in[0], {-1}, true);
        return (centred / sqrt(mean(centred * centred, {-1}, true) + 1e-6) * in[1]).to(DType::Float16);
      },
      {x, randn({192})});
  CAPTURE(plan.launches);
  CHECK(plan.launches.size() == 3);
  // The half output and the FP32 gradient, which are returned, and the partial sums.
  CHECK(plan.arena_bytes < 7 * x.numel());
}

TEST_CASE("A gate from a global pool reads its maps four times, and stores no temporary", "[fusion]") {
  const Tensor x = feature_maps();
  const PlanSummary plan = plan_with_backward(
      [](const std::vector<Tensor>& in) {
        const Tensor maps = hardswish(in[0]);
        return maps * sigmoid(adaptive_avg_pool2d(maps, 1) * in[1]);
      },
      {x, randn({96, 1, 1}, {DType::Float16})});
  CAPTURE(plan.launches);
  CHECK(plan.launches.size() == 7);
  CHECK(plan.arena_bytes < 7 * x.numel());
}

TEST_CASE("A chain's passes fuse with the gate or the scale that follows it", "[fusion]") {
  const DType dtype = GENERATE(DType::Float16, DType::Float32);
  const auto activation = GENERATE(as<Tensor (*)(const Tensor&)>(), silu, relu6);
  const Tensor x = feature_maps().to(dtype);
  const PlanSummary plan = plan_with_backward(
      [&](const std::vector<Tensor>& in) {
        const Tensor maps = activation(batch_norm(in[0], {}, {}, in[1], in[2], true));
        return maps * sigmoid(adaptive_avg_pool2d(maps, 1));
      },
      {x, randn({96}), randn({96})});
  CAPTURE(plan.launches);
  CHECK(launches_with(plan, "+adaptive_avg_pool2d") >= 1);
  // The output and the FP32 gradient, which are returned. The norm's output is never stored.
  CHECK(plan.arena_bytes < (size_of(dtype) + 5) * x.numel());
  CHECK(plan.launches.size() == 12);
}

TEST_CASE("A spatial gate and a group norm fuse with their neighbours", "[fusion]") {
  const PlanSummary gate = plan_with_backward(
      [](const std::vector<Tensor>& in) { return in[0] * sigmoid(mean(in[0], {1}, true) + amax(in[0], {1}, true)); },
      {feature_maps()});
  CAPTURE(gate.launches);
  CHECK(gate.launches.size() == 2);

  const PlanSummary norm = plan_with_backward(
      [](const std::vector<Tensor>& in) { return silu(group_norm(in[0], 32, in[1], in[2])) + in[0]; },
      {feature_maps(), randn({96}), randn({96})});
  CAPTURE(norm.launches);
  CHECK(launches_with(norm, "silu") == 2);
  CHECK(norm.launches.size() == 11);
}

TEST_CASE("A loss of basic ops takes one pass each way", "[fusion]") {
  const Tensor target = softmax(randn({5600, 200}), 1);
  const PlanSummary plan = plan_with_backward(
      [&](const std::vector<Tensor>& in) {
        const Tensor log_p = log_softmax(in[0] / 2, 1);
        return mean(sum(-pow(1 - exp(log_p), 2) * target * log_p, {1}));
      },
      {randn({5600, 200})});
  CAPTURE(plan.launches);
  CHECK(plan.launches.size() == 3);
}

TEST_CASE("An optimizer of tensor ops updates many parameters in a few launches, without copies", "[fusion]") {
  const bool is_lamb = GENERATE(false, true);
  std::array<StateDict, 2> ends;
  for (const bool captured : {false, true}) {
    manual_seed(0);
    Sequential model;
    for (int layer = 0; layer < 12; ++layer) model.append(Linear(8 + layer, 9 + layer));
    LAMB lamb(model.parameters(), {.weight_decay = 0.1});
    RMSprop rmsprop(model.parameters(), {.lr = 1e-3, .momentum = 0.9});
    Amp amp(model, is_lamb ? static_cast<Optimizer&>(lamb) : rmsprop, Level::O2, {.initial_scale = 1});
    const auto body = [&](const Tensor& x) { take_step(amp, sum(model(x))); };
    auto step = capture(body);
    // The second step overflows, and must change nothing.
    for (const double size : {1.0, 1e6, 1.0}) captured ? step(size * randn({4, 8})) : body(size * randn({4, 8}));
    CHECK(amp.status().skipped_steps == 1);
    ends[captured] = model.state_dict();
    if (!captured) continue;
    const Names launches = step.last_plan().launches;
    CAPTURE(launches);
    CHECK(std::ranges::count_if(launches, [](const std::string& name) { return name.find('+') != name.npos; }) == 1);
  }
  require_equal(ends[1], ends[0]);
}

TEST_CASE("A sum that a loop accumulates does not keep all its terms", "[fusion][host]") {
  const Tensor factors = randn({40, 512, 8});
  const PlanSummary plan = plan_of([&] {
    Tensor total = zeros({512, 512});
    for (const Tensor& factor : unbind(factors, 0)) total = total + matmul(factor, factor.transpose(0, 1));
    return total;
  });
  CHECK(plan.arena_bytes < 8 * 512 * 512 * 4);
}

TEST_CASE("Rotary positions written with chunk and cat take one pass each way", "[fusion]") {
  const Tensor angles = randn({700, 64});
  const Tensor cosines = cos(angles).to(DType::Float16);
  const Tensor sines = sin(angles).to(DType::Float16);
  const PlanSummary plan = plan_with_backward(
      [&](const std::vector<Tensor>& in) {
        const Tensor heads = in[0].reshape({8, 700, 3, 64}).transpose(1, 2);
        const auto halves = chunk(heads, 2, -1);
        return heads * cosines + cat({-halves[1], halves[0]}, -1) * sines;
      },
      {tokens()});
  CAPTURE(plan.launches);
  CHECK(plan.launches.size() == 2);
}

}  // namespace
}  // namespace halftone::test
