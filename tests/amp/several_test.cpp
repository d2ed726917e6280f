// Several losses, optimizers and models under one scaler, and what follows a step.
#include "tests/support/steps.h"

namespace halftone::test {

TEST_CASE("P10: micro-batches are weighted by their valid pixels", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    // With logits [w * x, 0] and label 1, a pixel's loss is log(1 + e^x) at w = 1.
    const double of_four = std::log(std::expm1(4.0));
    const double of_one = std::log(std::expm1(1.0));
    Conv2d model(1, 2, 1, {.bias = false});
    model.load_state_dict({{"weight", tensor({1.0, 0.0}).reshape({2, 1, 1, 1})}});
    Rig rig(setup, model, {.lr = 0.125}, {.initial_scale = 1024, .accumulate = 2});
    const Step step = descend_cross_entropy(setup, model, rig.amp, {.ignore_index = 255});
    const Tensor images = cat({full({1, 1, 1, 3}, of_four), full({1, 1, 1, 3}, of_one)});
    const Tensor labels = tensor({1, 255, 255, 1, 1, 1}).reshape({2, 1, 3});
    {
      const NoGrad no_grad;
      require_values(cross_entropy(model(images), labels, {.ignore_index = 255}), {1.75}, setup.tolerance());
    }
    require_values(step(images.slice(0, 0, 1), labels.slice(0, 0, 1)), {4}, setup.tolerance());
    require_values(step(images.slice(0, 1, 2), labels.slice(0, 1, 2)), {1}, setup.tolerance());
    const auto slope = [](double x) { return x / (1 + std::exp(-x)); };
    const double change = 0.125 * (slope(of_four) + 3 * slope(of_one)) / 4;
    require_values(model.state_dict().at("weight"), {1 - change, change}, setup.tolerance());
  });
}

TEST_CASE("Optimizers under one scaler skip together or separately", "[amp][device]") {
  const bool together = GENERATE(true, false);
  for_each_setup([&](const Setup& setup) {
    Linear first = dot_product({1});
    Linear second = dot_product({1});
    SGD one(first.parameters(), {.lr = 0.25});
    SGD other(second.parameters(), {.lr = 0.25});
    Amp amp({first, second}, {one, other}, setup.level, setup.options());
    const Step step = setup.wrap([&](const Tensor& factor, const Tensor& other_factor) {
      amp.backward(amplify_gradient(sum(first(row({1}))), factor));
      amp.backward(amplify_gradient(sum(second(row({1}))), other_factor));
      together ? amp.step() : (amp.step(one), amp.step(other));
      return Tensor();
    });
    step(scalar(1), scalar(1));
    step(scalar(1), scalar(HUGE_VAL));
    require_values(weights_of(first), {together ? 0.75 : 0.5});
    require_values(weights_of(second), {0.75});
    step(scalar(HUGE_VAL), scalar(HUGE_VAL));
    // Halved once for each of the two bad steps.
    if (setup.scales_dynamically()) CHECK(amp.status().loss_scale == 256);
    CHECK(other.steps() == 1);
    throws_with([&] { amp.step(one); }, {"no Amp::backward"});
  });
}

TEST_CASE("Alternating optimizers drop each other's gradients, and are diagnosed alone", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Sequential generator(dot_product({1}));
    Sequential critic(dot_product({2}));
    SGD for_generator(generator.parameters(), {.lr = 0.125});
    SGD for_critic(critic.parameters(), {.lr = 0.5});
    Amp amp({generator, critic}, {for_generator, for_critic}, setup.level, setup.options());
    const Step step = setup.wrap([&](const Tensor& real, const Tensor& noise) {
      amp.backward(sum(critic(real)));
      amp.step(for_critic);
      amp.backward(sum(critic(generator(noise))));
      amp.step(for_generator);
      return Tensor();
    });
    for (int i = 0; i < 2; ++i) step(row({1}), row({1}));
    require_values(critic.state_dict().at("0.weight"), {1});
    require_values(generator.state_dict().at("0.weight"), {1 - 0.125 * 1.5 - 0.125});
    throws_with(
        [&] {
          for (int i = 0; i < 20; ++i) {
            step(row({0}), row({std::nan("")}));
            synchronize();
          }
        },
        {"forward", "model0.0"});
  });
}

TEST_CASE("A weight average follows applied steps only", "[amp][device]") {
  const bool warm_up = GENERATE(false, true);
  for_each_setup([&](const Setup& setup) {
    Rig rig(setup, dot_product(std::vector<double>(19, 1)), {.lr = 0.25}, setup.options());
    rig.descend(ones({1, 19}), scalar(1));
    const Ema ema(rig.model, rig.optimizer, {.decay = 0.3, .warm_up = warm_up});
    double weight = 0.75;
    double average = weight;
    for (int t = 2; t < 6; ++t) {
      rig.descend(ones({1, 19}), scalar(HUGE_VAL));
      rig.descend(ones({1, 19}), scalar(1));
      const double decay = warm_up ? std::min(0.3, (1.0 + t) / (10 + t)) : 0.3;
      weight -= 0.25;
      average = decay * average + (1 - decay) * weight;
    }
    require_values(ema.state_dict().at("weight"), std::vector<double>(19, average), 1e-6);
  });
}

TEST_CASE("A frozen part keeps its weights and statistics in every mode", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, Sequential(Sequential(Linear(3, 8), BatchNorm1d(8)), BatchNorm1d(8), Linear(8, 2)),
            {.lr = 0.1, .weight_decay = 0.1}, {.initial_scale = 4});
    rig.descend(randn({6, 3}), scalar(1));
    rig.model.at("0").freeze();
    rig.model.train();
    const StateDict frozen = rig.model[0].state_dict();
    rig.descend(randn({6, 3}), scalar(1));
    require_equal(rig.model[0].state_dict(), frozen);
    CHECK(rig.model.state_dict().at("1.num_batches_tracked").item() == 2);
    rig.model.at("0").freeze(false);
    rig.descend(randn({6, 3}), scalar(1));
    CHECK(rig.model.state_dict().at("0.1.num_batches_tracked").item() == 2);
    throws_with([&] { rig.model.at("0.5"); }, {"no layer \"5\"", "0, 1"});
  });
}

TEST_CASE("T19: an Amp never hears the alarm of another, however many there have been", "[amp][device]") {
  Rig rig({Level::O0}, dot_product({1}), {.lr = 0.01});
  int eager_runs = 0;
  auto step = capture([&] {
    ++eager_runs;
    take_step(rig.amp, sum(rig.model(row({1}))));
  });
  Linear broken = dot_product({NAN});
  SGD other(broken.parameters());
  for (int made = 0; made < 4100; ++made) {
    Amp alarmed(broken, other, Level::O0, {.diagnose_after = 1});
    take_step(alarmed, sum(broken(row({1}))));
  }
  synchronize();
  for (int round = 0; round < 3; ++round) step();
  // An alarm would have had a step checked op by op.
  CHECK(eager_runs == 1);
}

}  // namespace halftone::test
