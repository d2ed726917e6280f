// Training loops as people write them in PyTorch and Apex: stepping, clearing, accumulating and editing weights.
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

/// One weight of 1, whose output is the weight itself.
struct OneWeight {
  explicit OneWeight(const Setup& setup, double lr = 0.1, std::int64_t accumulate = 1)
      : optimizer(model.parameters(), {.lr = lr}),
        amp(model, optimizer, setup.level, {.half = setup.half, .initial_scale = 1024, .accumulate = accumulate}) {}

  Tensor output(std::int64_t samples = 1) { return model(ones({samples, 1})); }
  /// Its gradient is twice the weight less the target.
  Tensor error(double target = 0, std::int64_t samples = 1) {
    return mse_loss(output(samples), full({samples, 1}, target));
  }

  Linear model = dot_product({1});
  SGD optimizer;
  Amp amp;
};

void repeat_step(const Setup& setup, int times, const std::function<void()>& body) {
  auto replay = capture(body);
  for (int round = 0; round < times; ++round) setup.captured ? replay() : body();
}

/// O3 has no master, and rounds each update at random.
void for_each_exact_setup(const std::function<void(const Setup&)>& test) {
  for_each_setup([&](const Setup& setup) {
    if (setup.level != Level::O3) test(setup);
  });
}

}  // namespace

TEST_CASE("T1: an optimizer's own step after Amp::backward is the Amp's", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    OneWeight one(setup);
    repeat_step(setup, 1, [&] {
      one.amp.backward(sum(one.output()));
      one.optimizer.step();
    });
    require_values(weights_of(one.model), {0.9}, setup.tolerance());
    CHECK(one.amp.status().steps == 1);
  });
}

TEST_CASE("T1: plain and scaled gradients add up, and an optimizer outside the Amp unscales its own", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    OneWeight one(setup, 0.01);
    const Tensor outside = ones({}).set_requires_grad();
    SGD other({outside}, {.lr = 0.01});
    const Warnings warnings;
    repeat_step(setup, 3, [&] {
      (sum(one.output()) + outside).backward();
      one.amp.backward(sum(one.output()) * 2 + outside * 2);
      (sum(one.output()) * 4 + outside * 4).backward();
      one.amp.step();
      other.step();
      one.amp.backward(sum(one.output()) * 0 + outside);
      other.step();
      one.amp.step();
    });
    require_values(weights_of(one.model), {0.79}, 3 * setup.tolerance());
    require_values(outside, {0.76}, 1e-6);
    warnings.require_none();
  });
}

TEST_CASE("Amp::unscale shows true gradients, whose edits the step applies", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    OneWeight one(setup);
    repeat_step(setup, 1, [&] {
      one.amp.backward(sum(one.output()) * 8);
      one.amp.unscale();
      one.model.weight().grad().clamp_(-2, 2);
      one.amp.step();
    });
    require_values(weights_of(one.model), {0.8}, setup.tolerance());
  });
}

TEST_CASE("T2 and T3: edits of a parameter, and expressions of it, keep its master's digits", "[amp][device]") {
  using Edit = std::function<void(const Tensor&)>;
  const std::vector<Edit> edits{
      [](const Tensor& w) { w.add_(-1e-4); },
      [](const Tensor& w) { w.copy_(clamp(w - 1e-4, -5, 5)); },
      [](const Tensor& w) { w.detach()[0] -= 1e-4; },
      [](const Tensor& w) { w.copy_(w.clone().sub_(1e-4) * ones_like(w)); },
      [](const Tensor& w) {
        w.copy_(cat({flip(w, 0), w})[Slice{0, 1}] - amax(w) / amax(w) * 1e-4);
      },
      [](const Tensor& w) { w.lerp_(w - 1, 1e-4).clamp_(0).masked_fill_(w < 0, 0); },
      [](const Tensor& w) { w.index_put_({tensor({0})}, w.to(DType::Float32) - 1e-4); },
      [](const Tensor& w) { w.sub_(1e-4).copy_(relu(w)); },
  };
  const std::size_t which = GENERATE_COPY(range<std::size_t>(0, edits.size()));
  const Setup setup{Level::O2, GENERATE(DType::Float16, DType::BFloat16), GENERATE(false, true)};
  CAPTURE(which, setup.half, setup.captured);
  OneWeight one(setup);
  repeat_step(setup, 200, [&] {
    const NoGrad no_grad;
    edits[which](one.model.weight());
  });
  require_values(weights_of(one.model), {0.98}, 1e-4);
  require_equal(one.model.weight(), weights_of(one.model).to(setup.half));
}

TEST_CASE("T2: clipping a weight after each step does not stop its training", "[amp][device]") {
  for_each_exact_setup([](const Setup& setup) {
    OneWeight one(setup, 1e-4);
    repeat_step(setup, 1000, [&] {
      one.amp.backward(sum(one.output()));
      one.amp.step();
      const NoGrad no_grad;
      one.model.weight().copy_(clamp(one.model.weight(), -5, 5));
    });
    require_values(weights_of(one.model), {0.9}, 1e-4);
  });
}

TEST_CASE("T3: an average follows a frozen weight that is edited, also inside a forward pass", "[amp][device]") {
  struct Drifting : Module {
    Linear& trained = add("trained", dot_product({1}));
    Linear& frozen = add("frozen", dot_product({1}));
    Tensor forward(const Tensor& x) override {
      {
        const NoGrad no_grad;
        frozen.weight().copy_(frozen.weight() - 1e-4);
      }
      return trained(x);
    }
  };
  for_each_exact_setup([](const Setup& setup) {
    Drifting model;
    model.frozen.freeze();
    SGD optimizer(model.parameters(), {.lr = 0});
    Amp amp(model, optimizer, setup.level, setup.options());
    const Ema ema(model, optimizer, {.decay = 0});
    const Step step = descend_output(setup, model, amp);
    for (int round = 0; round < 100; ++round) step(row({1}), scalar(1));
    require_values(ema.state_dict().at("frozen.weight"), {0.99}, 1e-5);
  });
}

TEST_CASE("T3: a tensor that is made like a parameter keeps an average's digits too", "[amp][device]") {
  const Setup setup{Level::O2, GENERATE(DType::Float16, DType::BFloat16), GENERATE(false, true)};
  const OneWeight one(setup);
  const Tensor w = one.model.weight();
  const Tensor rising = zeros_like(w);
  const Tensor falling = ones_like(w);
  repeat_step(setup, 2000, [&] {
    const NoGrad no_grad;
    rising.mul_(0.999).add_(w * 0.001);
    falling -= w * 1e-4;
  });
  CHECK(rising.dtype() == setup.half);
  require_values(rising.to(DType::Float32), {0.8648}, 1e-3);
  require_values(falling.to(DType::Float32), {0.8}, 1e-3);
}

TEST_CASE("A step without any gradient gets a warning", "[amp][device]") {
  const bool has_two_amps = GENERATE(false, true);
  for_each_setup([&](const Setup& setup) {
    OneWeight encoder(setup);
    OneWeight head(setup);
    const Warnings warnings;
    repeat_step(setup, 2, [&] {
      head.amp.backward(sum(head.model(encoder.output())));
      if (!has_two_amps) head.model.zero_grad();
      head.optimizer.step();
      if (has_two_amps) encoder.optimizer.step();
    });
    warnings.require_one("step: no parameter has a gradient");
  });
}

TEST_CASE("set_lr inside a captured step gets a warning", "[amp][device]") {
  const Setup setup{Level::O0, DType::Float16, GENERATE(false, true)};
  OneWeight one(setup);
  const Warnings warnings;
  int calls = 0;
  repeat_step(setup, 3, [&] { one.optimizer.set_lr(++calls); });
  CHECK(one.optimizer.lr() == (setup.captured ? 1 : 3));
  setup.captured ? warnings.require_one("between the steps") : warnings.require_none();
}

TEST_CASE("T7: a loss of one's own is summed with a warning, unless it is said to be a mean", "[amp][device]") {
  const bool is_marked = GENERATE(false, true);
  for_each_setup([&](const Setup& setup) {
    OneWeight one(setup, 0.1, 4);
    const Warnings warnings;
    repeat_step(setup, 4, [&] {
      const Tensor loss = one.error() * 1.0;
      one.optimizer.zero_grad();
      one.amp.backward(is_marked ? as_mean(loss) : loss);
      one.optimizer.step();
    });
    require_values(weights_of(one.model), {is_marked ? 0.8 : 0.2}, 5 * setup.tolerance());
    is_marked ? warnings.require_none() : warnings.require_one("as_mean(loss, count)");
  });
}

TEST_CASE("T7: means are weighted by their counts, and those that PyTorch would add get a warning", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    OneWeight counted(setup);
    OneWeight added(setup);
    OneWeight unmarked(setup);
    const Warnings warnings;
    repeat_step(setup, 1, [&] {
      counted.amp.backward(as_mean(counted.error(0) * 1.0, 1));
      counted.amp.backward(as_mean(counted.error(1) * 1.0, tensor({3})));
      counted.amp.step();
      for (int pass = 0; pass < 2; ++pass) added.amp.backward(as_sum(added.error()));
      added.amp.step();
    });
    require_values(weights_of(counted.model), {0.95}, setup.tolerance());
    require_values(weights_of(added.model), {0.6}, setup.tolerance());
    warnings.require_none();
    for (int pass = 0; pass < 2; ++pass) unmarked.amp.backward(unmarked.error());
    warnings.require_one("where PyTorch adds them");
  });
}

TEST_CASE("T8: flush steps on a short window, and starts a whole one", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    OneWeight one(setup, 0.1, 4);
    const Step step = setup.wrap([&](const Tensor& /*unused*/, const Tensor& /*unused*/) {
      Tensor loss = one.amp.backward(one.error());
      one.amp.step();
      return loss;
    });
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (int batch = 0; batch < 6; ++batch) step({}, {});
      one.amp.flush();
      one.amp.flush();
    }
    CHECK(one.amp.status().steps == 4);
    require_values(weights_of(one.model), {0.4096}, 4 * setup.tolerance());
  });
}

TEST_CASE("T9: a cleared gradient does not count in the mean", "[amp][device]") {
  const int way = GENERATE(0, 1, 2);
  for_each_setup([&](const Setup& setup) {
    OneWeight one(setup);
    const Warnings warnings;
    repeat_step(setup, 2, [&] {
      one.amp.backward(one.error(5));
      way == 0 ? one.model.weight().clear_grad() : way == 1 ? one.model.zero_grad() : one.optimizer.zero_grad();
      one.amp.backward(one.error());
      one.amp.step();
    });
    require_values(weights_of(one.model), {0.64}, 2 * setup.tolerance());
    warnings.require_none();
  });
}

TEST_CASE("T9: where only some gradients are cleared, each is the mean of the passes that it has seen",
          "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Linear kept = dot_product({1});
    Linear cleared = dot_product({1});
    SGD optimizer({kept.weight(), cleared.weight()}, {.lr = 0.1});
    Amp amp({kept, cleared}, {optimizer}, setup.level, setup.options());
    repeat_step(setup, 1, [&] {
      for (const double slope : {6, 1, 2}) {
        amp.backward(as_mean(sum(kept(row({slope})) + cleared(row({slope})))));
        if (slope == 6) cleared.zero_grad();
      }
      amp.step();
    });
    require_values(weights_of(kept), {0.7}, setup.tolerance());
    require_values(weights_of(cleared), {0.85}, setup.tolerance());
  });
}

TEST_CASE("T10: one Amp's backward leaves nothing in another's parameters", "[amp][device]") {
  for_each_exact_setup([](const Setup& setup) {
    OneWeight generator(setup, 0);
    OneWeight critic(setup, 0.1);
    const Warnings warnings;
    repeat_step(setup, 10, [&] {
      critic.amp.backward(sum(critic.model(generator.output())));
      critic.amp.step();
      generator.amp.backward(-sum(critic.model(generator.output())));
      generator.amp.step();
    });
    require_values(weights_of(critic.model), {0}, {0, 1e-6});
    CHECK_FALSE(critic.model.weight().grad().defined());
    warnings.require_none();
  });
}

TEST_CASE("T12: exp of a mixed-precision model's value is FP32 outside the model too", "[amp][device]") {
  Linear model = dot_product({12});
  set_precision(model, GENERATE(Level::O1, Level::O2));
  const Step forward =
      maybe_captured(GENERATE(false, true), [&](const Tensor& x, const Tensor& /*unused*/) { return model(x); });
  const Step loss = maybe_captured(GENERATE(false, true), [](const Tensor& y, const Tensor& /*unused*/) {
    return exp(relu(chunk(y, 1)[0] * 2) / 2);
  });
  require_values(loss(forward(row({1}), {}).detach(), {}), {162754.79}, 1e-6);
  CHECK(loss(row({1}).to(DType::Float16), {}).dtype() == DType::Float16);
  set_precision(model, Level::O2, {.casts = {{Op::Exp, Precision::Input}}});
  CHECK(exp(model(row({1}))).dtype() == DType::Float16);
}

TEST_CASE("T14: a gradient penalty gets a warning, and an adversarial input none", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    OneWeight one(setup);
    const Warnings warnings;
    const auto gradient_at = [&](const Tensor& x) { return grad({sum(one.model(x))}, {x})[0]; };
    repeat_step(setup, 2, [&] {
      const Tensor x = row({1}).set_requires_grad();
      const Tensor attacked = x + 0.1 * sign(gradient_at(x));
      one.amp.backward(sum(one.model(attacked)) + sum(one.model(attacked.detach()).detach()));
      one.amp.step();
    });
    warnings.require_none();
    repeat_step(setup, 2, [&] {
      const Tensor x = row({1}).set_requires_grad();
      sum(one.model(x)).backward();
      one.optimizer.zero_grad();
      one.amp.backward(0.5 * (one.error() + 10 * mean(pow(norm(x.grad(), 2, {1}) - 1, 2))));
      one.amp.step();
    });
    warnings.require_one("no second derivative");
    throws_with([&] { sum(gradient_at(row({1}).set_requires_grad())).backward(); }, {"no second derivative"});
  });
}

TEST_CASE("T15: a reference model can be added, and one that is only kept draws a warning", "[amp][device]") {
  struct Wrapper : Module {
    explicit Wrapper(bool adds) : backbone(adds ? add("backbone", std::move(kept)) : *kept) {}
    Tensor forward(const Tensor& x) override { return head(mean(backbone.features(x, {"layer1"})[0], {2, 3})); }
    std::unique_ptr<Module> kept = models::resnet8();
    Module& backbone;
    Linear& head = add("head", Linear(16, 2));
  };
  const bool adds = GENERATE(false, true);
  Wrapper model(adds);
  SGD optimizer(model.parameters(), {.lr = 0.1});
  Amp amp(model, optimizer, Level::O2, {.initial_scale = 16});
  const Warnings warnings;
  const StateDict before = model.backbone.state_dict();
  descend_cross_entropy({Level::O2, DType::Float16, GENERATE(false, true)}, model, amp)(randn({2, 3, 8, 8}),
                                                                                        tensor({0, 1}));
  adds ? warnings.require_none() : warnings.require_one("belong to no model of this Amp");
  const StateDict after = model.backbone.state_dict();
  CHECK((amax(abs(after.at("conv1.weight") - before.at("conv1.weight"))).item() > 0) == adds);
  // The layers behind the one that was asked for have not run.
  require_equal(after.at("layer2.0.bn1.running_mean"), before.at("layer2.0.bn1.running_mean"));
  model.eval();
  CHECK(model.backbone.is_training() != adds);
}

TEST_CASE("T17: the gradient of a branch that where did not take is blamed", "[amp][device]") {
  const double input = GENERATE(-1, 0);
  const Setup setup{GENERATE(Level::O0, Level::O2), DType::BFloat16, GENERATE(false, true)};
  OneWeight one(setup);
  const auto train = [&](bool is_guarded) {
    const Step step = setup.wrap([&](const Tensor& x, const Tensor& /*unused*/) {
      const Tensor y = one.model(x);
      Tensor loss = one.amp.backward(sum(is_guarded ? where(y > 0, 2 * sqrt(y), 0) : sqrt(y)));
      one.amp.step();
      return loss;
    });
    for (int round = 0; round < 20; ++round) step(row({input}), {}).item();
  };
  throws_with([&] { train(true); }, {"The backward pass is at fault", "branch not taken", "sqrt"});
  if (input < 0) throws_with([&] { train(false); }, {"The forward pass is at fault"});
}

}  // namespace halftone::test
