// Random training loops give the same bits captured as eager. A failure prints its seed.
#include <random>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

class RandomLoop {
 public:
  explicit RandomLoop(unsigned seed) : random_(seed) {
    const auto level = static_cast<Level>(draw(4));
    const std::int64_t accumulate = draw(2) == 0 ? 1 : 3;
    const AmpOptions options{
        .initial_scale = draw(2) == 0 ? 256.0 : 0x1p18, .growth_interval = 4, .accumulate = accumulate};
    optimizers_ = {make_optimizer(body_), make_optimizer(head_)};
    if (draw(2) == 0) {
      amps_.push_back(Amp({body_, head_}, {optimizers_[0], optimizers_[1]}, level, options));
    } else {
      amps_.emplace_back(body_, optimizers_[0], level, options);
      amps_.emplace_back(head_, optimizers_[1], level, options);
    }
    body_[0].register_forward_hook([this](Module& /*module*/, const Tensor& /*input*/, const Tensor& output) {
      seen_ = output.detach();
      return Tensor();
    });
    for (int count = draw(4); count > 0; --count) before_.push_back(draw(kActions));
    for (int count = draw(4); count > 0; --count) after_.push_back(draw(kActions));
  }

  StateDict run(bool captured) {
    const Step step = maybe_captured(captured, [this](const Tensor& x, const Tensor& y) { return train_on(x, y); });
    std::vector<Tensor> results;
    for (int round = 0; round < 14; ++round) {
      const std::int64_t batch = 4 + draw(2);
      const Tensor x = randn({batch, 4});
      results.push_back(step(x, randn({batch, 2})));
      between_steps(draw(12));
    }
    StateDict state{{"results", stack(results)}, {"carried", carried_}, {"gain", gain_}};
    for (const auto& [name, tensor] : body_.state_dict()) state["body." + name] = tensor;
    for (const auto& [name, tensor] : head_.state_dict()) state["head." + name] = tensor;
    for (const Tensor& each : kept_) state["kept" + std::to_string(state.size())] = each;
    return state;
  }

 private:
  static constexpr int kActions = 9;

  int draw(int count) { return static_cast<int>(random_() % count); }

  Optimizer make_optimizer(const Module& model) {
    const int kind = draw(3);
    if (kind == 0) return SGD(model.parameters(), {.lr = 0.02, .momentum = 0.5});
    return kind == 1 ? Optimizer(AdamW(model.parameters())) : Optimizer(LAMB(model.parameters()));
  }

  /// One of the things that a loop may do, inside its step or outside.
  void act(int action) {
    const NoGrad no_grad;
    const Tensor weight = body_.parameters().front();
    switch (action) {
      case 0: weight.copy_(clamp(weight * 0.9999, -0.45, 0.45)); break;
      case 1: head_.weight()[0] += 1e-4; break;
      case 2: carried_ = carried_ * 0.5 + rand({4}); break;
      case 3: carried_.mul_(0.9).add_(mean(weight, {0})); break;
      case 4: gain_ = 1 + rand({}); break;
      case 5: kept_.push_back(seen_.defined() ? seen_ : carried_ * 1); break;
      case 6:
        if (!lazy_.defined()) lazy_ = zeros({});
        gain_.copy_(1 + lazy_.mul_(0.5).add_(0.1));
        break;
      case 7: std::swap(carried_, spare_); break;
      default: optimizers_[0].zero_grad();
    }
  }

  Tensor train_on(const Tensor& x, const Tensor& y) {
    for (const int action : before_) act(action);
    Tensor loss;
    for (Amp& amp : amps_) {
      const Tensor error = mse_loss(head_(body_(x + carried_)), y) * gain_;
      loss = amp.backward(as_mean(error, x.size(0)));
      amp.step();
    }
    for (const int action : after_) act(action);
    return loss;
  }

  void between_steps(int event) {
    if (event < kActions) return act(event);
    if (event == kActions) return body_[draw(2)].freeze(draw(2) == 0);
    if (event == kActions + 1) return optimizers_[draw(2)].set_lr(0.001 * draw(9));
    amps_.front().flush();
  }

  std::mt19937 random_;
  Sequential body_{Linear(4, 8), BatchNorm1d(8), Hardswish(), Dropout(0.1)};
  Linear head_{8, 2};
  std::vector<Optimizer> optimizers_;
  std::vector<Amp> amps_;
  std::vector<int> before_;
  std::vector<int> after_;
  Tensor carried_ = zeros({4});
  Tensor spare_ = ones({4});
  Tensor gain_ = ones({});
  Tensor lazy_;
  Tensor seen_;
  std::vector<Tensor> kept_;
};

}  // namespace

TEST_CASE("Random loops give the same results captured as eager", "[amp][device]") {
  const detail::ScopedValue by_rule(detail::settings().deterministic, true);
  const Warnings unheard;
  const unsigned block = GENERATE(range(0U, 6U));
  DYNAMIC_SECTION("block " << block) {
    for (unsigned seed = 25 * block; seed < 25 * (block + 1); ++seed) {
      CAPTURE(seed);
      manual_seed(seed);
      const StateDict eager = RandomLoop(seed).run(false);
      manual_seed(seed);
      require_equal(RandomLoop(seed).run(true), eager);
      REQUIRE(sum(isfinite(eager.at("results"))).item() == 14);
    }
  }
}

}  // namespace halftone::test
