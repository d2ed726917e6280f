#include "layers/conv/passes.h"

#include <halftone/core/autograd.h>

#include "core/base/check.h"
#include "core/device/card.h"
#include "layers/conv/operands.h"
#include "layers/conv/own/spread_groups.h"

namespace halftone::detail {
namespace {

using ConvRoute = Route<ConvTiling>;

Tensor spread_groups(const Tensor& weight) {
  const auto taps = static_cast<int>(weight.size(2) * weight.size(3));
  Tensor spread = new_contiguous({weight.size(0), taps, kBlock}, weight.dtype(), weight.device());
  Launch<SpreadGroups> launch("spread_groups", {spread.numel(), taps, static_cast<int>(weight.size(1))});
  launch.read(launch->grouped, weight);
  launch.write(launch->spread, spread);
  launch.run();
  return spread;
}

/// A forward pass or a data gradient that has not been launched yet. The first chain pass that needs its result is
/// offered to it through feed(), and may become the convolution's epilogue.
class PendingPass : public ChainSource {
 public:
  explicit PendingPass(ConvOperands operands) : operands_(std::move(operands)) {}

  void compute(const std::vector<Tensor>& outputs) override {
    // Nothing is to be fused, but every kernel is compiled with an epilogue. One without a name does nothing.
    if (is_forward()) {
      StatisticsCall idle{{"", {}, outputs[0], true, false, {}}};
      run(choose(idle), idle, outputs[0]);
    } else {
      SumsCall idle{{"", {}, outputs[0], true, false, {}}, {}, {}, {}};
      run(choose(idle), idle, outputs[0]);
    }
  }

  using ChainSource::feed;
  bool feed(StatisticsCall& call) override { return is_forward() && take(call); }
  bool feed(ForwardCall& call) override { return is_forward() && take(call); }
  bool feed(SumsCall& call) override { return !is_forward() && take(call); }

  bool add_into(const Tensor& sum, const Tensor& self, const Tensor& other) override {
    if (is_forward() || !is_channels_last(sum) || !is_channels_last(other) || alignment_of(other) < 16) return false;
    force(other);
    SumsCall call{{"add", {}, self, false, false, {}}, other, {}, sum};
    return pending_of(self) && take(call);
  }

 private:
  bool is_forward() const { return operands_.pass == ConvPass::Forward; }

  /// Runs the convolution with `call` as its epilogue. Unless the call asks to keep the convolution's own result, that
  /// is never written to memory: it stays pending, and is computed again if something else reads it.
  template <class Call>
  bool take(Call& call) const {
    if (!call.chain.is_packed(call.leading)) return false;
    const ConvRoute& route = choose(call);
    if (call.keeps_leading || !(route.tiling || route.library_fuses_epilogue)) {
      return force_with(call.leading, [&](const std::vector<Tensor>& outputs) { run(route, call, outputs[0]); });
    }
    run(route, call, {});
    return true;
  }

  template <class Call>
  const ConvRoute& choose(const Call& call) const {
    std::string epilogue = call.name + "/" + call.chain.name() + (call.keeps_leading ? "/kept" : "");
    for (const Tensor& tensor : call.optional_tensors()) epilogue += tensor.defined() ? "+" : "-";
    if constexpr (std::is_same_v<Call, ForwardCall>) epilogue += is_channels_last(call.output) ? "" : "/slice";
    RouteRequest request = operands_.request(epilogue);
    if constexpr (std::is_same_v<Call, ForwardCall>) request.library_can_fuse = operands_.library_can_fuse(call);
    return choose_route<ConvTiling>(request, [&](const ConvRoute& route) {
      Call trial = call;
      if (!route.fuses_prologue) operands_.submit_unfused_prologue();
      run(route, trial, call.keeps_leading || !route.tiling ? call.leading : Tensor());
    });
  }

  template <class Call>
  void run(const ConvRoute& route, Call& call, const Tensor& result) const {
    if constexpr (std::is_same_v<Call, ForwardCall>) {
      if (route.library_fuses_epilogue) return operands_.run_library(call);
    }
    if (!route.tiling) {
      operands_.run_library(result);
      if (!call.name.empty()) run_alone(call);
      return;
    }
    const Tensor weight = route.tiling->gather.is_grouped() ? spread_groups(operands_.other) : operands_.other;
    auto launch = operands_.start_own<FusedConv<typename Call::Kernel>>(route, call.name);
    launch->runs_epilogue = !call.name.empty();
    launch.read(launch->weight, weight);
    launch.write(launch->result, result);
    const bool on_gpu = target_card(call.leading.device()) != nullptr;
    call.bind(launch, launch->epilogue, on_gpu ? std::optional(route.tiling->parts) : std::nullopt);
    launch.run();
  }

  ConvOperands operands_;
};

Tensor defer_pass(const ConvOperands& operands, const Shape& shape) {
  Tensor result = new_channels_last(shape, operands.problem.dtype, operands.other.device());
  defer(std::make_shared<PendingPass>(operands), {result}, {operands.activations, operands.other});
  return result;
}

void run_weight_gradient(const ConvOperands& operands, const Route<WeightTiling>& route, const Tensor& result) {
  if (!route.tiling) return operands.run_library(result);
  const int split_k = greater(route.tiling->split_k, 1);
  const Tensor split_k_partials = new_contiguous({split_k, result.numel()}, DType::Float32, result.device());
  mark_use(split_k_partials, Use::Workspace);
  auto launch = operands.start_own<FusedWeightGradient>(route, "");
  launch.read(launch->output_grad, operands.other);
  launch.write(launch->split_k_partials, split_k_partials);
  launch.run();

  // Only the optimizer waits for this, and it is small enough to share the card with the next kernel.
  const ScopedValue beside(current_stream(), StreamId::Side);
  Launch<SplitKReduce> sum("sum_splits");
  sum->weights = result.numel();
  sum->split_k = split_k;
  sum.read(sum->split_k_partials, split_k_partials);
  sum.write(sum->weight_grad, result);
  sum.run();
}

}  // namespace

Tensor conv_forward(const ConvProblem& p, const Tensor& input, const Tensor& weight) {
  // The input's chain stays pending, to become this convolution's prologue, and its source is computed now, which
  // bounds the recursion. In inference the chain is cheaper as the previous convolution's epilogue, so it is computed
  // now too.
  const std::optional<Chain> chain = loadable_chain(input);
  const bool waits = chain && !chain->is_smooth() && (grad_enabled() || !pending_as<PendingPass>(chain->source));
  force(waits ? chain->source : input);
  return defer_pass({p, ConvPass::Forward, input, weight}, {p.batch, p.out_channels, p.height.output, p.width.output});
}

Tensor conv_data_gradient(const ConvProblem& p, const Tensor& weight, const Tensor& output_grad) {
  force(output_grad);
  return defer_pass({p, ConvPass::DataGradient, output_grad, weight},
                    {p.batch, p.in_channels, p.height.input, p.width.input});
}

Tensor conv_weight_gradient(const ConvProblem& p, const Tensor& input, const Tensor& output_grad) {
  force(output_grad);
  const ConvOperands operands{p, ConvPass::WeightGradient, input, output_grad};
  Tensor result = new_channels_last({p.out_channels, p.in_channels / p.groups, p.height.kernel, p.width.kernel},
                                    p.dtype, input.device());
  const auto submit_trial = [&](const Route<WeightTiling>& route) {
    if (!route.fuses_prologue) operands.submit_unfused_prologue();
    run_weight_gradient(operands, route, result);
  };
  const Route<WeightTiling>& route = choose_route<WeightTiling>(operands.request(""), submit_trial);
  // A convolution of few pixels leaves most of the card idle, and nothing but the optimizer waits for this.
  constexpr int64_t kMostPixelsBeside = 8192;
  constexpr double kMostFlopsBeside = 5e9;
  const bool is_small = p.output_pixels() <= kMostPixelsBeside && p.flops() <= kMostFlopsBeside;
  const ScopedValue stream(current_stream(), is_small ? StreamId::Side : current_stream());
  run_weight_gradient(operands, route, result);
  return result;
}

}  // namespace halftone::detail
