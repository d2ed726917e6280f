// Faults that users of other frameworks met with several ranks.
#include <csignal>
#include <cstdlib>
#include <thread>

#include "core/base/preparation.h"
#include "tests/distributed/ranks.h"

namespace halftone::test {
namespace {

using Values = std::vector<double>;

BatchNorm1d synchronised_norm() {
  BatchNorm1d norm(1);
  convert_sync_batch_norm(norm);
  return norm;
}

/// Scalars a, b and c, which start at 1.
struct Scalars : Module {
  Tensor a = add_parameter("a", ones({}));
  Tensor b = add_parameter("b", ones({}));
  Tensor c = add_parameter("c", ones({}));

  Tensor values() const {
    const StateDict state = state_dict();
    return stack({state.at("a"), state.at("b"), state.at("c")});
  }
};

/// Ten steps, of which the last rank does three before it calls `fault`.
void train_until(const std::function<void()>& fault) {
  join_job({.timeout_seconds = default_device() == Device::CPU ? 3.0 : 12.0});
  Rig rig({Level::O0, DType::Float16, true}, dot_product({1}));
  distribute(rig.model);
  for (int done = 0; done < 10; ++done) {
    if (done == 3 && rank() == world_size() - 1) fault();
    rig.descend(row({1}), scalar(1));
    synchronize();
  }
  FAIL("the job went on");
}

}  // namespace

TEST_CASE("N1: a large mean does not swamp a variance that is merged over ranks", "[.][two-ranks]") {
  const Values expected = by_rank<Values>({{-1.3416, -0.4472}, {0.4472, 1.3416}});
  require_values(synchronised_norm()(column(by_rank<Values>({{1500, 1500.25}, {1500.5, 1500.75}}))), expected,
                 {0, 2e-4});
  const Tensor half = synchronised_norm()(column(by_rank<Values>({{300, 301}, {302, 303}})).to(DType::Float16));
  CHECK(half.dtype() == DType::Float16);
  require_values(half, expected, {0, 1e-3});
  require_values(synchronised_norm()(column(by_rank<Values>({{}, {1500, 1500.25, 1500.5, 1500.75}}))),
                 by_rank<Values>({{}, {-1.3416, -0.4472, 0.4472, 1.3416}}), {0, 2e-4});
}

TEST_CASE("An overflow that one rank clamps after unscale skips the step on both", "[.][two-ranks]") {
  const Setup setup{Level::O2, DType::Float16, GENERATE(false, true)};
  Rig rig(setup, dot_product({1}), {.lr = 0.25}, setup.options());
  distribute(rig.model, {.shard_optimizer = GENERATE(false, true)});
  const Step step = setup.wrap([&](const Tensor& x, const Tensor& factor) {
    Tensor loss = rig.amp.backward(amplify_gradient(sum(rig.model(x)), factor));
    rig.amp.unscale();
    rig.model.weight().grad().clamp_(-2, 2);
    rig.amp.step();
    return loss;
  });
  step(row({1}), scalar(rank() == 1 ? INFINITY : 1));
  step(row({1}), scalar(4));
  CHECK(rig.amp.status().skipped_steps == 1);
  CHECK(rig.amp.status().loss_scale == 512);
  require_values(weights_of(rig.model), {0.5});
}

TEST_CASE("N4: converting to SyncBN keeps a frozen norm frozen, and an optimizer at work", "[.][two-ranks]") {
  for_each_setup([](const Setup& setup) {
    Sequential model(BatchNorm1d(1), BatchNorm1d(1));
    model[0].freeze();
    Rig rig(setup, model, {.lr = 0.125}, setup.options());
    const StateDict frozen = model[0].state_dict();
    distribute(model, {.sync_batch_norm = true});
    model.train();
    rig.descend(column(by_rank<Values>({{0, 2}, {4, 6}})), scalar(1));

    require_equal(model[0].state_dict(), frozen);
    require_values(model[1].state_dict().at("bias"), {-0.25}, setup.tolerance());
    require_values(model[1].state_dict().at("running_mean"), {0.3}, {setup.tolerance(), 1e-5});
  });
}

TEST_CASE("N5: ranks of different sizes count by their sizes", "[.][two-ranks]") {
  const Tensor inputs = column({0, 2, 4, 6, 8, 10});
  const Tensor upstream = column({1, -2, 0.5, 3, 1, -1});
  const auto own = [](const Tensor& whole) { return rank() == 0 ? whole.slice(0, 0, 2) : whole.slice(0, 2, 6); };
  const auto input_gradient = [](BatchNorm1d& norm, const Tensor& values, const Tensor& gradient) {
    const Tensor input = values.detach().set_requires_grad();
    norm(input).backward(gradient);
    return input.grad();
  };
  BatchNorm1d alone(1);
  BatchNorm1d shared = synchronised_norm();
  const Step step = maybe_captured(GENERATE(false, true), [&](const Tensor& values, const Tensor& gradient) {
    return input_gradient(shared, values, gradient);
  });
  require_close(step(own(inputs), own(upstream)), own(input_gradient(alone, inputs, upstream)), 1e-5);
  require_values(shared.running_mean(), {0.5}, 1e-6);
  require_values(shared.running_var(), {2.3}, 1e-6);
  require_close(all_reduce(shared.weight().grad()), alone.weight().grad(), 1e-5);
  require_close(all_reduce(shared.bias().grad()), alone.bias().grad(), 1e-5);
}

TEST_CASE("N6: a rank may hold one value, or none", "[.][two-ranks]") {
  for (const bool captured : {false, true}) {
    BatchNorm1d norm = synchronised_norm();
    const Step normalise = maybe_captured(captured, [&](const Tensor& x, const Tensor& /*unused*/) {
      const Tensor input = x.detach().set_requires_grad();
      Tensor output = norm(input);
      sum(output * output).backward();
      norm.weight().clear_grad();
      norm.bias().clear_grad();
      return output;
    });
    const auto check = [&](const std::vector<Values>& inputs, const std::vector<Values>& outputs) {
      require_values(normalise(column(by_rank(inputs)), {}), by_rank(outputs), {0, 1e-6});
    };
    check({{}, {1, 3}}, {{}, {-0.999995, 0.999995}});
    check({{1}, {3}}, {{-0.999995}, {0.999995}});
    const Tensor before = cat({norm.running_mean(), norm.running_var()});
    check({{}, {}}, {{}, {}});
    require_equal(cat({norm.running_mean(), norm.running_var()}), before);
    throws_with(
        [&] {
          normalise(column(by_rank<Values>({{}, {1}})), {});
          synchronize();
        },
        {"more than one value"});
  }
}

TEST_CASE("P10: ranks are weighted by their valid targets", "[.][two-ranks]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 0.25}, setup.options());
    distribute(rig.model);
    const Reduction reduction = GENERATE(Reduction::Mean, Reduction::Sum);
    // With one class, the loss of a valid pixel is minus its score.
    const Tensor loss = setup.wrap([&](const Tensor& pixels, const Tensor& labels) {
      return take_step(rig.amp, nll_loss(rig.model(pixels), labels, {.ignore_index = 255, .reduction = reduction}));
    })(column(by_rank<Values>({{-4, -9, -9}, {-1, -1, -1}})),
       tensor(by_rank<std::vector<int>>({{0, 255, 255}, {0, 0, 0}})));
    const double expected = reduction == Reduction::Mean ? 1.75 : 7;
    require_values(loss, {expected}, 1e-6);
    require_values(weights_of(rig.model), {1 - 0.25 * expected}, setup.tolerance());
  });
}

TEST_CASE("D3: a parameter may be unused on one rank, or on all", "[.][two-ranks]") {
  for_each_setup([](const Setup& setup) {
    Scalars model;
    // Weight decay would move c, were its gradient taken for 0.
    SGD optimizer({model.a, model.b}, {.lr = 0.125});
    optimizer.add_group({model.c}, {.lr = 0.125, .weight_decay = 1});
    Amp amp(model, optimizer, setup.level, setup.options());
    distribute(model, {.bucket_bytes = 1});
    const Step step = setup.wrap([&](const Tensor& /*unused*/, const Tensor& /*unused*/) {
      return take_step(amp, rank() == 0 ? 2 * model.a + 4 * model.b : 6 * model.a);
    });
    require_values(step({}, {}), {6});
    require_values(model.values(), {1 - 0.125 * 4, 1 - 0.125 * 2, 1});
    step({}, {});
    require_values(model.values(), {0, 0.5, 1});
  });
}

TEST_CASE("Adam counts no update for a parameter that no rank used", "[.][two-ranks]") {
  Scalars model;
  Adam optimizer(model.parameters(), {.lr = 0.25});
  distribute(model);
  for (const bool uses_c : {false, false, true}) {
    (rank() == 1 && uses_c ? model.a + model.c : model.a * 1).backward();
    optimizer.step();
  }
  // Adam's first step is its rate, whatever the gradient.
  require_values(model.values(), {0.25, 1, 0.75}, 1e-5);
}

TEST_CASE("A layer that one rank leaves out does not upset the order of collectives", "[.][two-ranks]") {
  Sequential model(Linear(2, 4), BatchNorm1d(4), Linear(4, 4), BatchNorm1d(4), Linear(4, 1));
  SGD optimizer(model.parameters(), {.lr = 0.1});
  distribute(model, {.sync_batch_norm = true, .bucket_bytes = 1});
  const Tensor before = model[2].state_dict().at("weight");
  auto step = capture([&](const Tensor& x) {
    const Tensor hidden = model[1](model[0](x));
    mse_loss(model[4](model[3](rank() == 0 ? model[2](hidden) : hidden)), x.slice(1, 0, 1)).backward();
    optimizer.step();
  });
  for (int i = 0; i < 2; ++i) step(randn({5, 2}));
  CHECK(amax(abs(model[2].state_dict().at("weight") - before)).item() > 0);
  require_same_on_all_ranks(model.state_dict());
}

TEST_CASE("D4: when one rank overflows, all skip and keep the same scale", "[.][two-ranks]") {
  for_each_setup([](const Setup& setup) {
    Rig rig(setup, dot_product({1}), {.lr = 0.25}, setup.options());
    distribute(rig.model);
    const double scale = setup.scales_dynamically() ? 512 : 1;
    const auto require_skips = [&](std::int64_t skips) {
      CHECK(rig.amp.status().skipped_steps == skips);
      CHECK(rig.amp.status().loss_scale == scale);
      require_values(weights_of(rig.model), {1});
    };
    rig.descend(row({1}), scalar(by_rank<double>({1, INFINITY})));
    require_skips(1);
    // A bad loss does not lower the scale, also on the rank whose own loss was good.
    rig.descend(row({by_rank<double>({NAN, 1})}), scalar(1));
    require_skips(2);
    rig.descend(row({1}), scalar(1));
    require_values(weights_of(rig.model), {0.75});
  });
}

TEST_CASE("A half reduction does not overflow", "[.][two-ranks]") {
  Rig rig({Level::O2}, dot_product({1}), {.lr = 1.0 / 1024}, {.loss_scale = 32768});
  distribute(rig.model, {.half_reduction = true});
  // Each rank's scaled gradient is 2^23.
  take_step(rig.amp, sum(rig.model(row({256}))));
  require_values(weights_of(rig.model), {0.75});
}

TEST_CASE("SyncBN on large activations leaves the loss scale alone", "[.][two-ranks]") {
  // The sums over a channel are far past FP16's range.
  Rig rig({Level::O1}, Sequential(Conv2d(8, 8, 1), BatchNorm2d(8), ReLU(), Conv2d(8, 3, 1)), AdamOptions(),
          {.initial_scale = 1024});
  distribute(rig.model, {.sync_batch_norm = true});
  auto step = capture(rig.classify);
  for (int i = 0; i < 5; ++i) step(300 + 50 * randn({2, 8, 64, 64}), randint(0, 3, {2, 64, 64}));
  CHECK(rig.amp.status().steps == 5);
  CHECK(rig.amp.status().loss_scale == 1024);
}

TEST_CASE("The diagnosis of an overflow names the rank, on all of them", "[.][two-ranks]") {
  const Setup setup{Level::O1, DType::Float16, GENERATE(false, true)};
  const bool pins = GENERATE(false, true);
  Rig rig(setup, Sequential(dot_product({300}), BatchNorm1d(1), dot_product({1})), {.lr = 1e-6},
          {.initial_scale = 1, .diagnose_after = 2, .pin_overflows = pins});
  distribute(rig.model, {.sync_batch_norm = true});
  std::optional<NotFinite> problem;
  int steps = 0;
  try {
    for (; steps < 12; ++steps) rig.descend(column({1, by_rank<double>({2, 300})}), scalar(1));
  } catch (const NotFinite& thrown) {
    problem = thrown;
  }
  require_same_on_all_ranks({{"steps", scalar(steps)}});
  REQUIRE(problem.has_value() != pins);
  if (problem) {
    CHECK(problem->rank == 1);
    CHECK(problem->layer == "0");
    CHECK_THAT(problem->what(), Contains("On rank 1: The forward pass"));
  } else {
    CHECK_FALSE(rig.amp.status().last_step_skipped);
  }
}

// It sets the job's timeout, so tests/cli/ranks_test.py runs it by itself.
TEST_CASE("a rank tunes for longer than the timeout", "[.][slow-rank]") {
  const std::chrono::seconds timeout(default_device() == Device::CPU ? 3 : 12);
  join_job({.timeout_seconds = static_cast<double>(timeout.count())});
  if (rank() == 1) {
    const TemporaryFolder cache;
    const detail::Preparation tuning(cache.file("tunings"), "a slow kernel");
    std::this_thread::sleep_for(timeout + std::chrono::seconds(1));
  }
  require_values(all_reduce(ones({1})), {2});
}

// Jobs that must fail. tests/cli/ranks_test.py runs each by its name, and checks what the ranks say and how they end.
TEST_CASE("a rank runs out of batches", "[.][broken]") {
  train_until([] { std::exit(0); });
}

TEST_CASE("a rank exits with an error", "[.][broken]") {
  train_until([] { std::exit(3); });
}

TEST_CASE("a rank is killed", "[.][broken]") {
  train_until([] {
    // So that its watchdog has seen the third step end.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    std::raise(SIGKILL);
  });
}

TEST_CASE("a rank hangs", "[.][broken]") {
  train_until([] { std::this_thread::sleep_for(std::chrono::hours(1)); });
}

TEST_CASE("a rank is stopped", "[.][broken]") {
  train_until([] { std::raise(SIGSTOP); });
}

TEST_CASE("sizes differ", "[.][broken]") {
  all_reduce(ones({4 + rank()})).to_vector();
  FAIL("the job went on");
}

TEST_CASE("calls differ", "[.][broken]") {
  (rank() == 0 ? all_reduce(ones({4})) : broadcast(ones({4}))).to_vector();
  FAIL("the job went on");
}

}  // namespace halftone::test
