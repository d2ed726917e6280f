// Recomputation must save memory and change no bit of any result.
#include <halftone/halftone.h>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "tests/support/catch.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

struct Bottleneck : Module {
  Sequential& branch =
      add("branch", Sequential(Conv2d(32, 8, 1), BatchNorm2d(8), ReLU(), Conv2d(8, 8, 3, {.padding = 1}),
                               BatchNorm2d(8), GELU(), Dropout(0.2), Conv2d(8, 32, 1), BatchNorm2d(32)));
  Tensor forward(const Tensor& x) override { return relu(branch(x) + x); }
};

struct Network : Module {
  explicit Network(bool checkpointed) {
    for (int i = 0; i < 8; ++i) {
      blocks.push_back(&add("block" + std::to_string(i), Bottleneck()));
      blocks.back()->set_checkpointed(checkpointed);
    }
  }
  Tensor forward(const Tensor& images) override {
    Tensor x = images;
    for (Module* block : blocks) x = (*block)(x);
    return x;
  }
  std::vector<Module*> blocks;
};

struct Outcome {
  StateDict state;
  PlanSummary plan;

  std::int64_t repeats() const {
    return std::count_if(plan.launches.begin(), plan.launches.end(),
                         [](const auto& name) { return name.ends_with("_again"); });
  }
};

Outcome train(Level level, MemoryMode mode, bool checkpointed) {
  const detail::ScopedValue memory(detail::settings().memory_mode, mode);
  const detail::ScopedValue deterministic(detail::settings().deterministic, true);
  manual_seed(2);
  Network model(checkpointed);
  SGD optimizer(model.parameters(), {.lr = 0.1});
  Amp amp(model, optimizer, level, {.initial_scale = 128});
  auto step = capture([&](const Tensor& x) {
    amp.backward(mean(model(x)));
    amp.step();
  });
  for (int i = 0; i < 3; ++i) step(randn({8, 24, 24, 32}).permute({0, 3, 1, 2}));
  REQUIRE(amp.status().skipped_steps == 0);
  return {model.state_dict(), step.last_plan()};
}

}  // namespace

TEST_CASE("Lean plans and checkpoints are smaller and give the same bits", "[core][device]") {
  for (const Level level : {Level::O0, Level::O1, Level::O2}) {
    CAPTURE(level);
    const Outcome fast = train(level, MemoryMode::Fast, false);
    REQUIRE(fast.repeats() == 0);
    for (const bool checkpointed : {false, true}) {
      const Outcome smaller = train(level, checkpointed ? MemoryMode::Fast : MemoryMode::Lean, checkpointed);
      CAPTURE(checkpointed, smaller.repeats(), smaller.plan.arena_bytes, fast.plan.arena_bytes);
      require_equal(smaller.state, fast.state);
      REQUIRE(smaller.plan.arena_bytes < fast.plan.arena_bytes * 3 / 4);
    }
  }
}

TEST_CASE("A checkpoint keeps a value whose input is overwritten before backward", "[core][device]") {
  struct Scaled : Module {
    Tensor weight = add_parameter("weight", full({4}, 2));
    Tensor offset = add_buffer("offset", full({4}, 3));
    Tensor forward(const Tensor& x) override {
      const Tensor shifted = x + offset;
      offset.fill_(100);
      return shifted * weight;
    }
  } model;
  model.set_checkpointed();
  auto step = capture([&](const Tensor& x) { sum(model(x)).backward(); });
  step(ones({4}));
  require_values(model.weight.grad(), {4, 4, 4, 4});
}

TEST_CASE("Checkpointing takes effect after a replay", "[core][device]") {
  Bottleneck model;
  auto step = capture([&](const Tensor& x) {
    sum(model(x)).backward();
    for (const Tensor& parameter : model.parameters()) parameter.clear_grad();
  });
  const auto repeats = [&] {
    step(randn({2, 32, 4, 4}));
    return Outcome{{}, step.last_plan()}.repeats();
  };
  REQUIRE(repeats() == 0);
  model.branch.set_checkpointed();
  REQUIRE(repeats() > 0);
}

}  // namespace halftone::test
