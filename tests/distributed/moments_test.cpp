#include "layers/conv/moments/choice.h"
#include "tests/distributed/ranks.h"

namespace halftone::test {

TEST_CASE("A synchronised norm by moments gives each rank the stored form's results", "[.][any-ranks]") {
  const auto results = [](bool by_moments) {
    const detail::ScopedValue<std::optional<bool>> forced(detail::forced_moments(), by_moments);
    manual_seed(3);
    Sequential model(Conv2d(16, 40, 1, {.bias = false}), BatchNorm2d(40), SiLU());
    distribute(model, {.sync_batch_norm = true});
    const Rig rig(Setup{Level::O2}, model, {.lr = 0});
    // The ranks differ in their means and their batches, so that a rank's own gradient does not sum to 0.
    manual_seed(rank());
    const Tensor x = (random_maps({3 + rank(), 5, 5, 16}) + 2 * rank()).to(DType::Float16).set_requires_grad();
    const Tensor y = model(x);
    y.backward(randn(y.shape()) + rank());
    StateDict found{{"output", y.detach()}, {"input", x.grad()}};
    for (const auto& [name, buffer] : model.named_buffers()) found[name] = buffer;
    for (const auto& [name, parameter] : model.named_parameters()) found[name] = parameter.grad();
    return found;
  };
  const StateDict stored = results(false);
  for (const auto& [name, values] : results(true)) {
    CAPTURE(name);
    require_close_in_norm(values, stored.at(name), 4 * rounding_error(DType::Float16));
  }
}

}  // namespace halftone::test
