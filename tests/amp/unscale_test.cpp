// Loops that read, edit or apply the gradients themselves.
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {

TEST_CASE("An overflow that unscale has seen skips the step, though the gradients are clamped", "[amp][device]") {
  const std::int64_t accumulate = GENERATE(1, 2);
  const bool unscales_twice = GENERATE(false, true);
  for_each_setup([&](const Setup& setup) {
    if (!setup.scales_dynamically()) return;
    Rig rig(setup, dot_product({1}), {.lr = 0.125}, {.initial_scale = 1024, .accumulate = accumulate});
    const Tensor outside = ones({}).set_requires_grad();
    SGD other({outside}, {.lr = 0.125});
    const Step step = setup.wrap([&](const Tensor& factor, const Tensor& /*unused*/) {
      Tensor loss = rig.amp.backward(as_mean(amplify_gradient(sum(rig.model(row({1}))) + outside, factor)));
      rig.amp.unscale();
      for (const Tensor& leaf : {rig.model.weight(), outside}) leaf.grad().clamp_(-2, 2);
      if (unscales_twice) rig.amp.unscale();
      other.step();
      rig.amp.step();
      return loss;
    });
    for (int round = 0; round < 2; ++round) {
      // Only a window's first pass overflows.
      for (int pass = 0; pass < 2 * accumulate; ++pass) step(scalar(pass == 0 ? INFINITY : 4), {});
    }
    CHECK(rig.amp.status().skipped_steps == 2);
    CHECK(rig.amp.status().loss_scale == 256);
    require_values(weights_of(rig.model), {0.5}, setup.tolerance());
    CHECK(other.steps() == 4 * accumulate - 2);
    require_values(outside, {1 - 0.25 * static_cast<double>(other.steps())});
  });
}

TEST_CASE("After unscale, optimizers that step separately skip separately", "[amp][device]") {
  const Setup setup{Level::O2, DType::Float16, GENERATE(false, true)};
  Linear sound = dot_product({1});
  Linear spoilt = dot_product({1});
  SGD first(sound.parameters(), {.lr = 0.25});
  SGD second(spoilt.parameters(), {.lr = 0.25});
  Amp amp({sound, spoilt}, {first, second}, setup.level, setup.options());
  setup.wrap([&](const Tensor& x, const Tensor& factor) {
    Tensor loss = amp.backward(sum(sound(x)) + amplify_gradient(sum(spoilt(x)), factor));
    amp.unscale();
    spoilt.weight().grad().zero_();
    first.step();
    second.step();
    return loss;
  })(row({1}), scalar(INFINITY));
  require_values(weights_of(sound), {0.75});
  CHECK(second.steps() == 0);
  CHECK(amp.status().loss_scale == 512);
}

TEST_CASE("unscale reaches the gradients of inputs", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({3}), {.lr = 0}, setup.options());
    const Tensor delta = zeros({1, 1}).set_requires_grad();
    const auto body = [&] {
      const Tensor x = row({1}).set_requires_grad();
      rig.amp.backward(as_sum(sum(rig.model(x))));
      rig.amp.backward(as_sum(sum(rig.model(delta))));
      rig.amp.unscale();
      delta.detach().add_(delta.grad() + x.grad());
      delta.clear_grad();
      rig.amp.step();
    };
    auto step = capture(body);
    for (int round = 0; round < 4; ++round) setup.captured ? step() : body();
    require_values(delta, {24});
    CHECK(step.recordings() <= 1);
  });
}

TEST_CASE("A captured update by hand is replayed, and its overflows lower the scale", "[amp][device]") {
  const bool clears_first = GENERATE(false, true);
  for_each_setup([&](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {}, setup.options());
    const Warnings warnings;
    const auto body = [&](const Tensor& factor) {
      if (clears_first) rig.model.zero_grad();
      rig.amp.backward(amplify_gradient(sum(rig.model(row({1}))), factor));
      rig.amp.unscale();
      const NoGrad no_grad;
      for (Tensor& p : rig.model.parameters()) p -= 0.0625 * where(isfinite(p.grad()), p.grad(), 0);
      if (!clears_first) rig.model.zero_grad();
    };
    auto step = capture(body);
    for (int round = 0; round < 9; ++round) {
      const Tensor factor = scalar(round == 4 ? INFINITY : 1);
      setup.captured ? step(factor) : body(factor);
    }
    require_values(weights_of(rig.model), {0.5});
    CHECK(rig.amp.status().loss_scale == (setup.scales_dynamically() ? 512 : 1));
    CHECK(step.recordings() <= 2);
    warnings.require_none();
  });
}

TEST_CASE("A step that can never be replayed says so", "[amp][device]") {
  Rig rig({Level::O2}, dot_product({1}), {}, {.initial_scale = 8});
  const Warnings warnings;
  auto step = capture([&](const Tensor& x) {
    rig.model.zero_grad();
    rig.amp.backward(sum(rig.model(x)));
  });
  for (int round = 0; round < 260; ++round) step(row({1}));
  warnings.require_one("amp.unscale()");
}

}  // namespace halftone::test
