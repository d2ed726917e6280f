// The memory report, and recomputation, which must save memory and change no bit of any result.
#include "core/device/memory.h"

#include <regex>

#include "tests/support/steps.h"

namespace halftone::test {
namespace {

std::int64_t part(const std::vector<MemoryReport::Part>& parts, const std::string& name) {
  return std::find_if(parts.begin(), parts.end(), [&](const auto& each) { return each.name == name; })->bytes;
}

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
};

Outcome train(Level level, MemoryMode mode, bool checkpointed) {
  const detail::ScopedValue memory(detail::settings().memory_mode, mode);
  const detail::ScopedValue deterministic(detail::settings().deterministic, true);
  manual_seed(2);
  Rig rig({level}, Network(checkpointed), {.lr = 0.1}, {.initial_scale = 128});
  auto step = capture([&](const Tensor& x) { take_step(rig.amp, mean(rig.model(x))); });
  for (int i = 0; i < 3; ++i) step(random_maps({8, 24, 24, 32}));
  REQUIRE(rig.amp.status().skipped_steps == 0);
  return {rig.model.state_dict(), step.last_plan()};
}

}  // namespace

TEST_CASE("The memory report counts what each level keeps, without running the step", "[core][device]") {
  constexpr std::int64_t kWeights = 2 * 256 * 256;
  for (const Level level : {Level::O0, Level::O1, Level::O2, Level::O3}) {
    CAPTURE(level);
    Rig rig({level}, Sequential(Linear(256, 256, {.bias = false}), Linear(256, 256, {.bias = false})), AdamOptions());
    auto step = capture([&](const Tensor& x, const Tensor& y) { take_step(rig.amp, cross_entropy(rig.model(x), y)); });
    const auto inputs = [](std::int64_t batch) {
      return std::pair{empty({batch, 256}), empty({batch}, {.dtype = DType::Int64})};
    };
    const auto memory_at = [&](std::int64_t batch) { return step.memory(inputs(batch).first, inputs(batch).second); };
    const MemoryReport report = memory_at(1 << 16);
    const std::int64_t element = level == Level::O0 ? 4 : 2;
    CHECK(part(report.categories, "weights") == kWeights * (level >= Level::O2 ? 2 : 4));
    CHECK(part(report.categories, "masters") == (level == Level::O2 ? 4 * kWeights : 0));
    // Backward needs only the second layer's.
    CHECK(part(report.categories, "half_copies") == (level == Level::O1 ? kWeights : 0));
    CHECK(part(report.categories, "optimizer_state") == 8 * kWeights);
    CHECK(part(report.layers, "0") >= (256 << 16) * element);
    CHECK(part(report.categories, "other") >= 0);
    CHECK(part(memory_at(1).categories, "gradients") == 4 * kWeights);
    CHECK(rig.amp.status().steps == 0);

    const std::int64_t largest = step.largest_batch(1 << 30, inputs(8).first, inputs(8).second);
    CHECK((memory_at(largest).peak_bytes <= 1 << 30 && memory_at(largest + 1).peak_bytes > 1 << 30));
    CHECK(step.largest_batch(1000, inputs(8).first, inputs(8).second) == 0);
  }
}

TEST_CASE("Running out of memory shows the split, and a batch that would fit", "[core][device]") {
  constexpr std::int64_t kWide = 1 << 22;
  // Fused, this step would store nothing.
  const detail::ScopedValue unfused(detail::settings().fusion, false);
  const Tensor weight = ones({1, kWide}).set_requires_grad();
  auto step = capture([&](const Tensor& x) {
    sum(exp(x * weight)).backward();
    weight.clear_grad();
  });
  // Other programs take and free memory meanwhile.
  const std::int64_t free_before = detail::available_bytes(default_device());
  std::string message;
  try {
    step(ones({1 << 16, 1}));
  } catch (const OutOfMemory& error) {
    message = error.what();
  }
  std::smatch found;
  INFO(message);
  REQUIRE(std::regex_search(message, found,
                            std::regex(R"(activations +\d[^]*A batch of (\d+) would fit, in place of 65536)")));
  const std::int64_t free_after = detail::available_bytes(default_device());
  const std::int64_t needed = step.memory(ones({std::stoll(found[1]), 1})).peak_bytes;
  CHECK(needed <= std::max(free_before, free_after));
  CHECK(needed >= std::min(free_before, free_after) / 10 * 9);
  step(ones({2, 1}));
}

TEST_CASE("Lean plans and checkpoints are smaller and give the same bits", "[core][device]") {
  for (const Level level : {Level::O0, Level::O1, Level::O2}) {
    CAPTURE(level);
    const Outcome fast = train(level, MemoryMode::Fast, false);
    REQUIRE(launches_with(fast.plan, "_again") == 0);
    for (const bool checkpointed : {false, true}) {
      const Outcome smaller = train(level, checkpointed ? MemoryMode::Fast : MemoryMode::Lean, checkpointed);
      CAPTURE(checkpointed, launches_with(smaller.plan, "_again"), smaller.plan.arena_bytes, fast.plan.arena_bytes);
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
    return launches_with(step.last_plan(), "_again");
  };
  REQUIRE(repeats() == 0);
  model.branch.set_checkpointed();
  REQUIRE(repeats() > 0);
}

}  // namespace halftone::test
