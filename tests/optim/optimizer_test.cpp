#include <halftone/halftone.h>

#include <cmath>
#include <numbers>

#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using Parameters = std::vector<Tensor>;

/// The twin of the recipe of the same name in scripts/fixtures/optimizers.py.
struct Recipe {
  const char* name;
  Optimizer (*build)(const Parameters&);
  double max_norm = 0;
  bool intermittent = false;  ///< The second parameter has a gradient only in odd steps.
};

template <class Kind, class Options>
Optimizer two_groups(const Parameters& parameters, const Options& first, const Options& second) {
  Kind optimizer({parameters[0]}, first);
  optimizer.add_group({parameters[1], parameters[2]}, second);
  return optimizer;
}

Optimizer momentum_sgd(const Parameters& p) { return SGD(p, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05}); }
Optimizer plain_adam(const Parameters& p) { return Adam(p, {.lr = 0.1}); }

Optimizer in_one_cycle(Optimizer optimizer) {
  optimizer.set_schedule(Schedule::one_cycle(6, {.pct_start = 0.5}));
  return optimizer;
}

Optimizer with_inherited(Optimizer optimizer, const Parameters& p, const GroupOptions& options) {
  optimizer.inherit_group({p[1], p[2]}, options);
  return optimizer;
}

std::vector<Recipe> recipes() {
  return {
      {"sgd", [](const Parameters& p) -> Optimizer { return SGD(p, {.lr = 0.1}); }},
      {"sgd.decay", [](const Parameters& p) -> Optimizer { return SGD(p, {.lr = 0.1, .weight_decay = 0.05}); }},
      {"sgd.momentum", momentum_sgd},
      {"sgd.nesterov",
       [](const Parameters& p) -> Optimizer {
         return SGD(p, {.lr = 0.1, .momentum = 0.8, .weight_decay = 0.05, .nesterov = true});
       }},
      {"sgd.groups",
       [](const Parameters& p) {
         return two_groups<SGD, SgdOptions>(p, {.lr = 0.1, .momentum = 0.9}, {.lr = 0.02, .weight_decay = 0.1});
       }},
      {"sgd.clipped",
       [](const Parameters& p) {
         return two_groups<SGD, SgdOptions>(p, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.05},
                                            {.lr = 0.02, .momentum = 0.9, .weight_decay = 0.05});
       },
       6},
      {"sgd.intermittent", momentum_sgd, 0, true},
      {"adam", plain_adam},
      {"adam.options",
       [](const Parameters& p) -> Optimizer {
         return Adam(p, {.lr = 0.05, .beta1 = 0.7, .beta2 = 0.9, .eps = 0.01, .weight_decay = 0.1});
       }},
      {"adam.groups",
       [](const Parameters& p) {
         return two_groups<Adam, AdamOptions>(p, {.lr = 0.1}, {.lr = 0.02, .beta1 = 0.5, .beta2 = 0.8});
       }},
      {"adam.clipped", plain_adam, 6},
      {"adam.intermittent", plain_adam, 0, true},
      {"adamw", [](const Parameters& p) -> Optimizer { return AdamW(p, {.lr = 0.1}); }},
      {"adamw.groups",
       [](const Parameters& p) {
         return two_groups<AdamW, AdamOptions>(p, {.lr = 0.1, .weight_decay = 0.3}, {.lr = 0.02, .weight_decay = 0});
       }},
      {"sgd.inherited",
       [](const Parameters& p) { return with_inherited(momentum_sgd({p[0]}), p, {.weight_decay = 0}); }},
      {"sgd.one_cycle", [](const Parameters& p) { return in_one_cycle(SGD(p, {.lr = 0.1})); }},
      {"adam.one_cycle", [](const Parameters& p) { return in_one_cycle(plain_adam(p)); }},
      {"rmsprop", [](const Parameters& p) -> Optimizer { return RMSprop(p); }},
      {"rmsprop.options",
       [](const Parameters& p) -> Optimizer {
         return RMSprop(p, {0.02, 0.9, 1e-3, 0.1, 0.8, true});
       },
       6},
      {"rmsprop.one_cycle", [](const Parameters& p) { return in_one_cycle(RMSprop(p)); }},
      {"lamb",
       [](const Parameters& p) {
         return with_inherited(LAMB({p[0]}, {.lr = 0.1}), p, {0.02, 0});
       },
       0, true},
  };
}

void follow_recipe(const Recipe& recipe, bool captured, bool channels_last) {
  const StateDict& recorded = fixture("optimizers");
  const StateDict results = with_prefix(recorded, "results/" + std::string(recipe.name) + "/");
  Parameters parameters;
  for (const auto& start : with_prefix(recorded, "start/")) parameters.push_back(copy_of(start.second, DType::Float32));
  if (channels_last) parameters[2] = parameters[2].permute({0, 2, 3, 1}).contiguous().permute({0, 3, 1, 2});
  for (const Tensor& parameter : parameters) parameter.set_requires_grad();
  Optimizer optimizer = recipe.build(parameters);
  if (recipe.max_norm > 0) optimizer.set_max_grad_norm(recipe.max_norm);

  // An empty gradient stands for none. Its shape also tells the two plans apart.
  const auto body = [&](const Tensor& first, const Tensor& second, const Tensor& third) {
    give_gradient(parameters[0], first);
    if (second.numel() > 0) give_gradient(parameters[1], second);
    give_gradient(parameters[2], third);
    optimizer.step();
  };
  auto replay = capture(body);
  const std::int64_t steps = results.at("norms").numel();
  for (std::int64_t step = 0; step < steps; ++step) {
    CAPTURE(recipe.name, captured, channels_last, step);
    std::vector<Tensor> gradients;
    for (const auto& all : with_prefix(recorded, "gradients/")) {
      gradients.push_back(copy_of(all.second.select(0, step), DType::Float32));
    }
    if (recipe.intermittent && step % 2 == 0) gradients[1] = ones({0});
    captured ? replay(gradients[0], gradients[1], gradients[2]) : body(gradients[0], gradients[1], gradients[2]);

    require_close(optimizer.grad_norm(), results.at("norms").select(0, step), 1e-5);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      CAPTURE(i);
      require_close(parameters[i], results.at(std::to_string(i)).select(0, step), 1e-5);
      CHECK_FALSE(parameters[i].grad().defined());
    }
  }
  CHECK(optimizer.steps() == steps);
}

TEST_CASE("Optimizers follow PyTorch step by step", "[optim][device]") {
  for (const Recipe& recipe : recipes()) {
    DYNAMIC_SECTION(recipe.name) {
      for (const bool captured : {false, true}) {
        for (const bool channels_last : {false, true}) follow_recipe(recipe, captured, channels_last);
      }
    }
  }
}

TEST_CASE("Many tensors of mixed sizes are updated as in a plain FP64 loop", "[optim][device]") {
  constexpr double kRate = 0.01;
  constexpr double kDecay = 0.1;
  constexpr double kMaxNorm = 20;
  const bool is_adam = GENERATE(false, true);
  CAPTURE(is_adam);
  manual_seed(6);
  Parameters parameters;
  for (std::int64_t i = 0; i < 150; ++i) {
    parameters.push_back(randn({i == 70 ? 131075 : i * i * 7 % 301}).set_requires_grad());
  }
  Optimizer optimizer = is_adam ? Optimizer(AdamW(parameters, {.lr = kRate, .weight_decay = kDecay}))
                                : Optimizer(SGD(parameters, {.lr = kRate, .momentum = 0.9, .weight_decay = kDecay}));
  optimizer.set_max_grad_norm(kMaxNorm);

  const auto joined = [](const Parameters& parts) {
    std::vector<double> values;
    for (const Tensor& part : parts) {
      for (const double value : part.to_vector<double>()) values.push_back(value);
    }
    return values;
  };
  std::vector<double> weights = joined(parameters);
  std::vector<double> first(weights.size());
  std::vector<double> second(weights.size());
  for (int step = 1; step <= 3; ++step) {
    Parameters given;
    for (const Tensor& parameter : parameters) {
      given.push_back(randn(parameter.shape()));
      give_gradient(parameter, given.back());
    }
    optimizer.step();

    const std::vector<double> gradients = joined(given);
    double squares = 0;
    for (const double gradient : gradients) squares += gradient * gradient;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const double clipped = gradients[i] * kMaxNorm / std::sqrt(squares);
      if (is_adam) {
        first[i] = 0.9 * first[i] + 0.1 * clipped;
        second[i] = 0.999 * second[i] + 0.001 * clipped * clipped;
        const double spread = std::sqrt(second[i] / (1 - std::pow(0.999, step))) + 1e-8;
        weights[i] -= kRate * (kDecay * weights[i] + first[i] / (1 - std::pow(0.9, step)) / spread);
      } else {
        first[i] = 0.9 * first[i] + clipped + kDecay * weights[i];
        weights[i] -= kRate * first[i];
      }
    }
    require_values(optimizer.grad_norm(), {std::sqrt(squares)}, 1e-5);
    require_values(cat(parameters), weights, 2e-6);
  }
}

TEST_CASE("A step with a non-finite gradient changes nothing", "[optim][device]") {
  const double bad = GENERATE(HUGE_VAL, std::nan(""));
  const Parameters parameters = {ones({2}, {.requires_grad = true}), ones({1}, {.requires_grad = true})};
  AdamW optimizer(parameters, {.lr = 0.1, .weight_decay = 0.5});
  const auto step = [&](double last_gradient) {
    give_gradient(parameters[0], tensor({3.0, -4.0}));
    give_gradient(parameters[1], tensor({last_gradient}));
    optimizer.step();
  };
  step(bad);
  require_values(cat(parameters), {1, 1, 1});
  CHECK(optimizer.steps() == 0);
  step(2);
  require_values(cat(parameters), {0.85, 1.05, 0.85}, 1e-5);
}

TEST_CASE("Half parameters keep FP32 moments", "[optim][device]") {
  // The second moment, 1e-11, is zero in FP16, which would make the update enormous.
  const Tensor weight = ones({19}, {.dtype = DType::Float16, .requires_grad = true});
  Adam optimizer({weight}, {.lr = 0.125});
  for (int step = 0; step < 2; ++step) {
    give_gradient(weight, full({19}, 1e-4));
    optimizer.step();
  }
  require_close(weight, full({19}, 0.75), rounding_error(DType::Float16));
}

TEST_CASE("Schedules tabulate their factors", "[optim][host]") {
  const auto factors = [](const Schedule& schedule) { return tensor(schedule.factors()); };
  require_values(factors(Schedule::linear(4)), {1, 0.75, 0.5, 0.25}, 1e-6);
  require_values(factors(Schedule::linear(6, 2)), {0.5, 1, 1, 0.75, 0.5, 0.25}, 1e-6);
  require_values(factors(Schedule::polynomial(6, 2, 2)), {0.5, 1, 1, 0.5625, 0.25, 0.0625}, 1e-6);
  const double swing = std::numbers::sqrt2 / 4;
  require_values(factors(Schedule::cosine(6, 2)), {0.5, 1, 1, 0.5 + swing, 0.5, 0.5 - swing}, 1e-6);
  require_values(factors(Schedule::multi_step({2, 3}, 0.5)), {1, 1, 0.5, 0.25});
}

TEST_CASE("Rates and schedules take effect between steps, captured or not", "[optim][device]") {
  const bool captured = GENERATE(false, true);
  CAPTURE(captured);
  const Parameters parameters = {ones({1}, {.requires_grad = true}), ones({1}, {.requires_grad = true})};
  SGD optimizer({parameters[0]}, {.lr = 1});
  optimizer.add_group({parameters[1]}, {.lr = 2});
  const Step step = maybe_captured(captured, [&](const Tensor& first, const Tensor& second) {
    const Tensor before = cat(parameters).detach();
    give_gradient(parameters[0], first);
    give_gradient(parameters[1], second);
    optimizer.step();
    return before - cat(parameters).detach();
  });
  const auto rates_used = [&] { return step(ones({1}), ones({1})); };

  require_values(rates_used(), {1, 2});
  optimizer.set_lr(8, 1);
  require_values(rates_used(), {1, 8});
  optimizer.set_schedule(Schedule(4, [](std::int64_t t) { return std::ldexp(1.0, -static_cast<int>(t)); }));
  CHECK(optimizer.lr(1) == 2);
  require_values(rates_used(), {0.25, 2});
  require_values(rates_used(), {0.125, 1});
  optimizer.set_lr(4);
  require_values(rates_used(), {0.5, 1});
  optimizer.set_max_grad_norm(std::numbers::sqrt2 / 2);
  require_values(rates_used(), {0.25, 0.5}, 1e-5);
}

TEST_CASE("Misuse of optimizers and schedules", "[optim][device]") {
  const Tensor weight = ones({2}, {.requires_grad = true});
  throws_with([&] { SGD({weight}, {.lr = -0.5}); }, {"-0.5"});
  throws_with([&] { SGD({weight}, {.nesterov = true}); }, {"momentum"});
  throws_with([&] { Adam({weight}, {.beta2 = 1.5}); }, {"1.5"});
  throws_with([&] { Adam({weight, weight}); }, {"Adam"});
  throws_with([&] { Adam({weight * 2}); }, {"Adam"});
  SGD optimizer({weight});
  throws_with([&] { optimizer.add_group({weight}, {}); }, {"parameter"});
  throws_with([&] { optimizer.set_lr(0.1, 7); }, {"set_lr", "7"});
  throws_with([&] { optimizer.set_max_grad_norm(-2); }, {"set_max_grad_norm", "-2"});
  throws_with([] { Schedule::linear(-3); }, {"-3"});
  throws_with([] { Schedule::cosine(std::int64_t{1} << 40); }, {"1099511627776"});
}

}  // namespace
}  // namespace halftone::test
