#include "layers/pool/halving.h"

#include "layers/chain/backward.h"
#include "layers/chain/walk.h"
#include "layers/pool/halved.h"

namespace halftone::detail {
namespace {

Halving halving_of(const Tensor& input) {
  const auto height = static_cast<int>(input.size(2));
  const auto width = static_cast<int>(input.size(3));
  return {Divisor(height / 2), Divisor(width / 2), height, width};
}

class PendingHalving : public ChainSource {
 public:
  PendingHalving(Tensor input, bool has_winners) : input_(std::move(input)), has_winners_(has_winners) {}

  void compute(const std::vector<Tensor>& outputs) override {
    StatisticsCall idle{{"", {}, outputs[0], true, false, {}}};
    run(idle, outputs);
  }

  using ChainSource::feed;
  bool feed(StatisticsCall& call) override { return take(call); }
  bool feed(ForwardCall& call) override { return take(call); }

 private:
  /// Pools and runs `call` in one kernel. Unless it is needed later, the pooled tensor is never written to memory: it
  /// stays pending, and is computed again if something else reads it.
  template <class Call>
  bool take(Call& call) const {
    if (!call.chain.outline(call.leading).suits_gated_access()) return false;
    if (call.keeps_leading || has_winners_) {
      return force_with(call.leading, [&](const std::vector<Tensor>& outputs) { run(call, outputs); });
    }
    run(call, {});
    return true;
  }

  template <class Call>
  void run(Call& call, const std::vector<Tensor>& outputs) const {
    Launch<AfterHalving<typename Call::Kernel>> launch(call.name.empty() ? "max_pool2d" : "max_pool2d_" + call.name);
    launch->halving = halving_of(input_);
    launch.read(launch->leading, input_);
    if (!outputs.empty()) launch.write(launch->pooled, outputs[0]);
    if (outputs.size() > 1) launch.write(launch->winners, outputs[1]);
    call.bind(launch, *launch);
    launch.run();
  }

  Tensor input_;
  bool has_winners_;
};

}  // namespace

template <class Pass>
void AfterHalving<Pass>::cpu() const {
  visit_gated_access(this->chain, [this](auto access) { walk_on_cpu<decltype(access)>(*this); });
}

template void AfterHalving<ChainStatistics>::cpu() const;
template void AfterHalving<ChainForward>::cpu() const;

void HalvingBackward::cpu() const {
  visit_gated_access(chain, [this](auto access) { walk_on_cpu<decltype(access)>(*this); });
}

bool can_halve(const Tensor& input) {
  return is_half(input.dtype()) && input.numel() > 0 && input.size(1) % kPack == 0 &&
         input.numel() / kPack <= INT32_MAX;
}

void defer_halving(const Tensor& input, const Tensor& pooled, const Tensor& winners) {
  std::vector outputs{pooled};
  if (winners.defined()) outputs.push_back(winners);
  defer(std::make_shared<PendingHalving>(input, winners.defined()), outputs, {input});
}

bool halve_backward(const Tensor& grad, const Tensor& winners, const Tensor& input_grad) {
  std::optional<SourceGradientCall> call = source_gradient_behind(grad);
  if (!call || !call->chain.outline(grad).suits_gated_access()) return false;
  Launch<HalvingBackward> launch(call->name + "_max_pool2d_backward");
  launch->halving = halving_of(input_grad);
  launch.read(launch->leading, call->leading);
  launch.read(launch->winners, winners);
  call->source_grad = input_grad;
  call->bind(launch, *launch);
  launch.run();
  return true;
}

}  // namespace halftone::detail
