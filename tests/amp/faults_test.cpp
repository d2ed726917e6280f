// Faults that users of other frameworks have met, each reduced to a few numbers.
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

TEST_CASE("P1: gradients are cleared without being asked", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 0.1}, setup.options());
    const Step step = setup.wrap([&](const Tensor& input, const Tensor& target) {
      return take_step(rig.amp, mse_loss(rig.model(input), target) / 2);
    });
    for (const double expected : {0.9, 0.81, 0.729}) {
      step(row({1}), row({0}));
      require_values(weights_of(rig.model), {expected}, setup.tolerance());
    }
  });
}

TEST_CASE("P2: Adam's epsilon survives half weights", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1, 1}), AdamOptions{.lr = 0.01}, setup.options());
    rig.descend(row({0, 0.001}), scalar(1));
    require_values(weights_of(rig.model), {1, 0.99}, {0, setup.level == Level::O3 ? rounding_error(setup.half) : 1e-6});
  });
}

TEST_CASE("P3: no half copy of a weight goes stale", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 0.25}, setup.options());
    for (const double expected : {1.0, 0.75, 0.5}) require_values(rig.descend(row({1}), scalar(1)), {expected});
    rig.model.load_state_dict({{"weight", row({5})}});
    for (const double expected : {5.0, 4.75}) require_values(rig.descend(row({1}), scalar(1)), {expected});
    init::constant_(rig.model.weight(), 8);
    for (const double expected : {8.0, 7.75}) require_values(rig.descend(row({1}), scalar(1)), {expected});
  });
}

TEST_CASE("P4: a forward pass without a tape does not detach the next one", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({2}), {.lr = 1}, setup.options());
    const Step step = setup.wrap([&](const Tensor& peeked, const Tensor& input) {
      Tensor peek;
      {
        const NoGrad no_grad;
        peek = rig.model(peeked);
      }
      take_step(rig.amp, sum(rig.model(input)));
      return peek;
    });
    require_values(step(row({3}), row({3})), {6});
    require_values(rig.optimizer.grad_norm(), {3}, 1e-6);
    require_values(weights_of(rig.model), {-1});
  });
}

TEST_CASE("P5: updates too small for half add up", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    // At O3 only the mean of many weights can be expected to arrive.
    const std::vector<double> all_ones(setup.level == Level::O3 ? 4096 : 1, 1);
    Rig rig(setup, dot_product(all_ones), {.lr = 1e-4}, setup.options());
    for (int i = 0; i < 100; ++i) rig.descend(row(all_ones), scalar(1));

    const Moments weights = moments_of(weights_of(rig.model));
    if (setup.level == Level::O3) {
      // Each weight falls by a binomial number of steps of the type's spacing, independently of the others.
      const double spacing = rounding_error(setup.half);
      const double deviation = std::sqrt(100 * 1e-4 * (spacing - 1e-4));
      CHECK(weights.mean == Approx(0.99).margin(5 * deviation / 64));
      CHECK(weights.deviation == Approx(deviation).epsilon(0.1));
    } else {
      CHECK(weights.mean == Approx(0.99).margin(1e-5));
      require_equal(rig.model(row({1})), weights_of(rig.model).to(setup.dtype()));
    }
  });
}

TEST_CASE("P7: the loss scale stops at its ceiling", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 1}, {.growth_interval = 1});
    for (int i = 0; i < 200; ++i) rig.descend(row({1}), scalar(0));
    CHECK(rig.amp.status().loss_scale == (setup.scales_dynamically() ? 0x1p24 : 1));
    CHECK(rig.amp.status().steps == 200);
    require_values(weights_of(rig.model), {1});
  });
}

TEST_CASE("P8: a skipped step is reported, and the schedule waits for it", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({0}), {.lr = 0.1}, setup.options());
    rig.optimizer.set_schedule(Schedule::multi_step({1, 2, 3}));
    for (int attempt = 0; attempt < 4; ++attempt) {
      rig.descend(row({1}), scalar(attempt == 1 ? HUGE_VAL : 1));
      CHECK(rig.amp.status().last_step_skipped == (attempt == 1));
      if (attempt <= 1) CHECK(rig.optimizer.lr() == Approx(0.01));
    }
    require_values(weights_of(rig.model), {-0.111}, setup.level == Level::O3 ? setup.tolerance() : 1e-6);
    CHECK(rig.amp.status().steps == 3);
    CHECK(rig.amp.status().skipped_steps == 1);
    CHECK(rig.optimizer.steps() == 3);
  });
}

TEST_CASE("P8: a skipped step leaves no trace in moments, decay or statistics", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    const auto train = [&](bool with_bad_steps) {
      manual_seed(1);
      Sequential model(Linear(3, 4, {.bias = false}), BatchNorm1d(4), Tanh());
      AdamW optimizer(model.parameters(), {.lr = 0.1, .weight_decay = 0.5});
      Amp amp(model, optimizer, setup.level, {.half = setup.half, .loss_scale = 8});
      const Step step = descend_output(setup, model, amp);
      const Tensor batch = randn({5, 3});
      for (int i = 0; i < 3; ++i) {
        if (with_bad_steps) {
          step(batch * 3, scalar(HUGE_VAL));
          step(batch * std::nan(""), scalar(1));
        }
        manual_seed(i);  // Stochastic rounding must draw the same numbers in both runs.
        step(batch, scalar(1));
      }
      CHECK(amp.status().steps == 3);
      return model.state_dict();
    };
    require_equal(train(true), train(false));
  });
}

TEST_CASE("P9: clipping sees the whole unscaled gradient, once", "[amp][device]") {
  const std::int64_t parts = GENERATE(1, 2);
  CAPTURE(parts);
  for_each_setup([&](const Setup& setup) {
    Rig rig(setup, dot_product({0, 0}), {.lr = 1}, {.loss_scale = 1024, .accumulate = parts});
    rig.optimizer.set_max_grad_norm(1);
    for (const double updates : {1, 2}) {
      if (parts == 2) rig.descend(row({3, 0}), scalar(1));
      rig.descend(parts == 2 ? row({0, 4}) : row({3, 4}), scalar(1));
      require_values(rig.optimizer.grad_norm(), {5}, 1e-6);
      require_values(weights_of(rig.model), {-0.6 * updates, -0.8 * updates},
                     setup.level == Level::O3 ? setup.tolerance() : 1e-6);
    }
  });
}

TEST_CASE("N1: a large mean does not swallow the variance", "[amp][device]") {
  const std::int64_t channels = GENERATE(1, 8);
  CAPTURE(channels);
  for_each_setup([&](const Setup& setup) {
    BatchNorm1d model(channels);
    set_precision(model, setup.level, setup.options());
    const Step step = setup.wrap([&](const Tensor& input, const Tensor&) { return model(input); });
    // The spacing is close to the smallest that each type has at that size.
    const double start = setup.level == Level::O0 ? 1500 : 300;
    const double half_spacing = setup.half == DType::Float16 ? 1 : 2;
    const double spacing = setup.level == Level::O0 ? 0.25 : half_spacing;
    const Tensor input = (column({0, 1, 2, 3}) * spacing + start).expand({4, channels}).contiguous().to(setup.dtype());
    const Tensor expected = column({-1.3416, -0.4472, 0.4472, 1.3416}).expand({4, channels});
    require_close(step(input, scalar(0)), expected, 3e-4 + rounding_error(setup.dtype()));
    require_close(model.running_var(), full({channels}, 0.9 + 0.1 * spacing * spacing * 5 / 3), 1e-5);
  });
}

TEST_CASE("N2: an overflowing batch leaves the running statistics alone", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, Sequential(dot_product({2}), BatchNorm1d(1)), {.lr = 0.1}, setup.options());
    const StateDict before = rig.model.state_dict();
    const double scale = rig.amp.status().loss_scale;

    rig.descend(column({setup.dtype() == DType::Float16 ? 40000 : 3e38, 1}), scalar(1));
    CHECK(rig.amp.status().last_step_skipped);
    CHECK(rig.amp.status().loss_scale == scale);
    require_equal(rig.model.state_dict(), before);

    rig.descend(column({1, 3}), scalar(1));
    CHECK_FALSE(rig.amp.status().last_step_skipped);
    const StateDict after = rig.model.state_dict();
    require_values(after.at("1.running_mean"), {0.4}, 1e-6);
    require_values(after.at("1.running_var"), {1.7}, 1e-6);
    require_values(after.at("1.num_batches_tracked"), {1});
  });
}

TEST_CASE("N3: a frozen norm keeps a variance that half cannot hold", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    BatchNorm2d model(1);
    model.running_var().fill_(1e-8);
    model.eval();
    set_precision(model, setup.level, setup.options());
    const Step step = setup.wrap([&](const Tensor& input, const Tensor&) { return model(input); });
    const Tensor output = step(full({1, 1, 1, 1}, 0.01, {.dtype = setup.dtype()}), scalar(0));
    CHECK(output.dtype() == setup.dtype());
    require_values(output, {0.01 / std::sqrt(1e-8 + 1e-5)}, rounding_error(setup.dtype()) + 1e-6);
    require_values(model.running_var(), {1e-8}, 1e-6);
  });
}

TEST_CASE("L1: a mean over many pixels does not overflow", "[amp][device]") {
  const DType dtype = GENERATE(from_range(kFloatTypes));
  const bool captured = GENERATE(false, true);
  CAPTURE(name_of(dtype), captured);
  const Step step = maybe_captured(captured, [](const Tensor& x, const Tensor& y) { return cross_entropy(x, y); });
  const Tensor loss = step(zeros({1, 19, 256, 256}, {.dtype = dtype}), randint(0, 19, {1, 256, 256}));
  CHECK(loss.dtype() == DType::Float32);
  require_values(loss, {std::log(19.0)}, 2e-6);
}

TEST_CASE("L2: a batch with every label ignored does no harm", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, Linear(3, 19), {.lr = 1}, setup.options());
    const Step step = descend_cross_entropy(setup, rig.model, rig.amp, {.ignore_index = 255});
    const StateDict before = rig.model.state_dict();
    const double scale = rig.amp.status().loss_scale;

    require_values(step(randn({2, 3}), tensor({255, 255})), {0});
    require_values(rig.optimizer.grad_norm(), {0});
    require_equal(rig.model.state_dict(), before);
    CHECK(rig.amp.status().loss_scale == scale);
    CHECK(rig.amp.status().skipped_steps == 0);
    CHECK(step(randn({2, 3}), tensor({255, 4})).item() > 0);
    CHECK(rig.optimizer.grad_norm().item() > 0);
  });
}

TEST_CASE("L3: a label out of range is named, and training can go on", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, Linear(3, 19), {.lr = 0.1}, setup.options());
    const Step step = descend_cross_entropy(setup, rig.model, rig.amp, {.ignore_index = 255});
    const Tensor input = randn({2, 3});
    const StateDict before = rig.model.state_dict();

    throws_with([&] { step(input, tensor({4, 33})).item(); }, {"cross_entropy", "33", "19"});
    require_equal(rig.model.state_dict(), before);
    const float first = step(input, tensor({4, 18})).item();
    CHECK(step(input, tensor({4, 18})).item() < first);
    CHECK(rig.amp.status().steps == 2);
  });
}

}  // namespace
}  // namespace halftone::test
