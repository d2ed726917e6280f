// Optimizers written in tensor ops, groups, and the schedule that follows a metric.
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

/// Steps by the mean of all gradients so far, and also keeps a state of another shape.
struct MeanOfGradients : Optimizer {
  MeanOfGradients(const std::vector<Tensor>& parameters, double lr)
      : Optimizer("MeanOfGradients", parameters, {.lr = lr}, [](ParameterUpdate& u) {
          u.state("total") += u.grad;
          u.state("calls", {}, 100) = u.state("calls", {}, 100) + 1;
          u.weight -= u.lr * u.state("total") / u.step;
        }) {}
};

}  // namespace

TEST_CASE("An optimizer of one's own gets masters, skipping, clipping, a schedule and checkpoints", "[optim][device]") {
  for_each_setup([](const Setup& setup) {
    if (setup.level == Level::O3 || (setup.level != Level::O0 && !setup.scales_dynamically())) return;
    StateDict weights = dot_product({1}).state_dict();
    StateDict saved;
    // The gradients are 1, an overflow, 3 once clipped, and 2. Each pair is taken by a new optimizer.
    for (const auto& factors : {std::array<double, 2>{1, INFINITY}, std::array<double, 2>{30, 2}}) {
      Linear model = dot_product({0});
      model.load_state_dict(weights);
      MeanOfGradients optimizer(model.parameters(), 1e-4);
      optimizer.set_max_grad_norm(3);
      optimizer.set_schedule(Schedule::multi_step({2}, 0.5));
      if (!saved.empty()) optimizer.load_state_dict(saved);
      Amp amp(model, optimizer, setup.level, setup.options());
      const Step step = descend_output(setup, model, amp);
      for (const double factor : factors) step(row({1}), scalar(factor));
      weights = model.state_dict();
      saved = optimizer.state_dict();
    }
    require_values(weights.at("weight") - 1, {-(1 + 2 + 0.5 * 2) * 1e-4}, 1e-3);
    require_values(saved.at("group0.parameter0.state.total"), {6}, 1e-5);
    require_values(saved.at("group0.parameter0.state.calls"), {103});
    throws_with([&] { RMSprop({ones({1, 1})}).load_state_dict(saved); }, {"that of MeanOfGradients"});
  });
}

TEST_CASE("A half weight without a master takes small custom updates on average", "[optim][device]") {
  const Tensor weight = ones({4096}, {.dtype = DType::Float16, .requires_grad = true});
  MeanOfGradients optimizer({weight}, 1e-4);
  give_gradient(weight, ones({4096}));
  optimizer.step();
  require_values(1 - mean(weight), {1e-4}, 0.1);
}

TEST_CASE("T11: a group that would lose the first one's options gets a warning", "[optim][device]") {
  SGD optimizer({ones({1})}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1});
  const Warnings warnings;
  optimizer.inherit_group({ones({1})}, {.weight_decay = 0});
  optimizer.add_group({ones({1})}, {.lr = 0.01, .momentum = 0.9});
  warnings.require_none();
  CHECK(optimizer.lr(1) == Approx(0.1));
  optimizer.add_group({ones({1})}, {.weight_decay = 0});
  warnings.require_one("default lr, momentum");
}

TEST_CASE("ReduceLROnPlateau follows PyTorch, also across a checkpoint", "[optim][device]") {
  const PlateauOptions options{.factor = 0.5, .patience = 2, .threshold = 0.01, .cooldown = 1, .min_lr = 0.01};
  const SGD optimizer({ones({1})}, {.lr = 1});
  StateDict saved = ReduceLROnPlateau(optimizer, options).state_dict();
  std::vector<double> rates;
  for (const double metric : fixture("optimizers").at("plateau/metrics").to_vector<double>()) {
    ReduceLROnPlateau scheduler(optimizer, options);
    scheduler.load_state_dict(saved);
    scheduler.step(metric);
    saved = scheduler.state_dict();
    rates.push_back(optimizer.lr());
  }
  require_values(fixture("optimizers").at("plateau/rates"), rates, 1e-6);
}

}  // namespace halftone::test
