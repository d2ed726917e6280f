#include "core/device/memory.h"

#include <halftone/halftone.h>

#include <regex>

#include "tests/support/catch.h"

namespace halftone::test {
namespace {

std::int64_t part(const std::vector<MemoryReport::Part>& parts, const std::string& name) {
  return std::find_if(parts.begin(), parts.end(), [&](const auto& each) { return each.name == name; })->bytes;
}

}  // namespace

TEST_CASE("The memory report counts what each level keeps, without running the step", "[core][device]") {
  constexpr std::int64_t kWeights = 2 * 256 * 256;
  for (const Level level : {Level::O0, Level::O1, Level::O2, Level::O3}) {
    CAPTURE(level);
    Sequential model(Linear(256, 256, {.bias = false}), Linear(256, 256, {.bias = false}));
    Adam adam(model.parameters());
    Amp amp(model, adam, level);
    auto step = capture([&](const Tensor& x, const Tensor& y) {
      amp.backward(cross_entropy(model(x), y));
      amp.step();
    });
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
    CHECK(amp.status().steps == 0);

    const std::int64_t largest = step.largest_batch(1 << 30, inputs(8).first, inputs(8).second);
    CHECK((memory_at(largest).peak_bytes <= 1 << 30 && memory_at(largest + 1).peak_bytes > 1 << 30));
    CHECK(step.largest_batch(1000, inputs(8).first, inputs(8).second) == 0);
  }
}

TEST_CASE("Running out of memory shows the split, and a batch that would fit", "[core][device]") {
  constexpr std::int64_t kWide = 1 << 22;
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

}  // namespace halftone::test
