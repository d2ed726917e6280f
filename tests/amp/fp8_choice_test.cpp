// Which layers the calibration puts in FP8, given their errors and times.
#include "amp/fp8/choice.h"
#include "tests/support/steps.h"

namespace halftone::test::fp8_choice {
namespace {

using detail::choose_layers;
using enum detail::Fp8Choice;

detail::Fp8Candidate timed(double fp16, double fp8, float error = 0.05F) {
  return {{.output = error}, detail::Fp8Times{fp16, fp8}};
}

}  // namespace

TEST_CASE("A layer runs in FP8 only if it and the whole network get faster", "[amp][fp8]") {
  REQUIRE(choose_layers({timed(1, 0.5), timed(1, 1.1), timed(0, 0)}) == std::vector{Fp8, Slower, Slower});
  // The same gain is too small a share of these networks.
  REQUIRE(choose_layers({timed(1, 0.5), timed(20, 21)}) == std::vector{Slower, Slower});
  REQUIRE(choose_layers({timed(1, 0.5), timed(20, 10, 0.5F)}) == std::vector{Slower, Inaccurate});
  REQUIRE(choose_layers({{{.output = 0.05F}}, {{.output = 0.5F}}}) == std::vector{Fp8, Inaccurate});
}

TEST_CASE("A network with no layer in FP8 takes the step that it takes in FP16", "[amp][fp8]") {
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  const auto launches = [](bool fp8) {
    manual_seed(1);
    Sequential net(Conv2d(32, 32, 1), BatchNorm2d(32));
    SGD optimizer(net.parameters(), {.lr = 0.01});
    Amp amp(net, optimizer, Level::O2, {.loss_scale = 64, .fp8 = fp8});
    auto step = capture([&](const Tensor& x, const Tensor& y) {
      amp.backward(mse_loss(net(x), y));
      amp.step();
    });
    // The mean makes the layer inaccurate.
    for (int i = 0; i < 2; ++i) step(randn({8, 32, 6, 6}) + 100, randn({8, 32, 6, 6}));
    return step.last_plan().launches;
  };
  REQUIRE(launches(true) == launches(false));
}

}  // namespace halftone::test::fp8_choice
