#include "layers/conv/passes.h"

#include <halftone/core/autograd.h>

#include "core/base/check.h"
#include "core/device/card.h"
#include "layers/chain/backward.h"
#include "layers/conv/depthwise/kernels.h"
#include "layers/conv/operands.h"
#include "layers/conv/own/spread_groups.h"

namespace halftone::detail {
namespace {

Tensor spread_groups(const Tensor& weight) {
  const auto taps = static_cast<int>(weight.size(2) * weight.size(3));
  Tensor spread = new_contiguous({weight.size(0), taps, kBlock}, weight.dtype(), weight.device());
  Launch<SpreadGroups> launch("spread_groups", {spread.numel(), taps, static_cast<int>(weight.size(1))});
  launch.read(launch->grouped, weight);
  launch.write(launch->spread, spread);
  launch.run();
  return spread;
}

/// How many tensors a pass reads besides its leading input.
int side_inputs_of(const StatisticsCall& /*call*/) { return 0; }
int side_inputs_of(const ForwardCall& call) { return call.addend.defined() ? 1 : 0; }
int side_inputs_of(const SumsCall& call) {
  return (call.second_grad.defined() ? 1 : 0) + (call.chain.source.defined() ? 1 : 0);
}

/// A forward pass or a data gradient that has not been launched yet. The first chain pass that needs its result is
/// offered to it through feed(), and may become the convolution's epilogue.
class PendingPass : public ChainSource {
 public:
  virtual const ConvOperands& operands() const = 0;
};

template <class Tiling>
class PendingPassOf : public PendingPass {
 public:
  explicit PendingPassOf(ConvOperands operands) : operands_(std::move(operands)) {}

  void compute(const std::vector<Tensor>& outputs) override {
    with_idle_epilogue(outputs[0], [&](auto idle) { run_fused(choose(idle), idle, {outputs[0]}); });
  }

  Fp8Site result_site() const override {
    const auto& call = operands_.fp8_call;
    return call ? call->storing_site(is_forward() ? Fp8Role::Output : Fp8Role::InputGrad) : Fp8Site{};
  }
  bool store_as_fp8(const Tensor& self) override {
    bool is_stored = false;
    if (result_site()) with_idle_epilogue(self, [&](auto idle) { is_stored = take(idle); });
    return is_stored;
  }
  std::shared_ptr<Fp8Call> fp8_call() const override { return is_forward() ? operands_.fp8_call : nullptr; }

  const ConvOperands& operands() const override { return operands_; }

  using ChainSource::feed;
  bool feed(StatisticsCall& call) override { return is_forward() && take(call); }
  bool feed(ForwardCall& call) override { return is_forward() && take(call); }
  bool feed(SumsCall& call) override { return !is_forward() && take(call); }

  bool add_into(const Tensor& sum, const Tensor& self, const Tensor& other, bool is_partial) override {
    if (is_forward() || !is_channels_last(sum) || !is_channels_last(other) || alignment_of(other) < 16) return false;
    const Fp8Site site = is_partial ? result_site() : Fp8Site{};
    if (!site) force(other);
    if (source_behind(other)) settle(other);
    SumsCall call{
        {"add", {}, self, false, false, {}, site}, site ? dequantized(quantize(other, site)) : other, {}, sum};
    if (!pending_of(self) || !take(call)) return false;
    let_stand_for(sum, call.result);
    return true;
  }

 private:
  using ConvRoute = Route<Tiling>;
  static constexpr bool kIsDepthwise = std::is_same_v<Tiling, DepthwiseTiling>;
  template <class Pass>
  using Kernel = std::conditional_t<kIsDepthwise, DepthwiseConv<Pass>, FusedConv<Pass>>;

  bool is_forward() const { return operands_.pass == ConvPass::Forward; }

  /// Every kernel is compiled with an epilogue. One without a name does nothing.
  template <class Visit>
  void with_idle_epilogue(const Tensor& result, const Visit& visit) const {
    const PassCall idle{"", {}, result, true, false, {}};
    is_forward() ? visit(StatisticsCall{idle}) : visit(SumsCall{idle, {}, {}, {}});
  }

  /// Runs the convolution with `call` as its epilogue. Unless the call asks to keep the convolution's own result, that
  /// is never written to memory: it stays pending, and is computed again if something else reads it.
  template <class Call>
  bool take(Call& call) const {
    if (!call.chain.is_fusable(call.leading)) return false;
    // An epilogue's tensors are all FP16, or in an FP8 convolution all FP8.
    CodeCount count(call);
    if (call.keeps_leading) count.add(count.may_be_all() ? result_site() : Fp8Site{}, Fp8Format::E4M3);
    if (operands_.is_fp8() ? count.codes() == Codes::Mixed || call.chain.is_smooth() : count.codes() != Codes::None)
      return false;
    call.codes = count.codes();
    const ConvRoute& route = choose(call);
    if (call.keeps_leading || !route.fuses_epilogue()) {
      return force_with(call.leading, [&](const std::vector<Tensor>& outputs) {
        const Stored result = storage_of(call, outputs[0]);
        run(route, call, result);
        let_stand_for(outputs[0], result);
      });
    }
    run(route, call, {});
    return true;
  }

  Stored storage_of(const PassCall& call, const Tensor& result) const {
    return storage_for(result, call.codes == Codes::All && call.keeps_leading ? result_site() : Fp8Site{});
  }

  template <class Call>
  const ConvRoute& choose(const Call& call) const {
    std::string epilogue = call.name + "/" + call.chain.name() + (call.keeps_leading ? "/kept" : "");
    for (const Tensor& tensor : call.optional_tensors()) epilogue += tensor.defined() ? "+" : "-";
    if constexpr (std::is_same_v<Call, ForwardCall>) epilogue += is_channels_last(call.output) ? "" : "/slice";
    if (call.codes == Codes::All) epilogue += "/fp8";
    RouteRequest request = operands_.request(epilogue);
    request.takes_statistics = std::is_same_v<Call, StatisticsCall>;
    request.has_smooth_epilogue = call.chain.is_smooth();
    request.side_inputs = side_inputs_of(call);
    if constexpr (!std::is_same_v<Call, StatisticsCall>)
      request.library_can_fuse = !operands_.is_fp8() && operands_.library_can_fuse(call);
    return choose_route<Tiling>(request, [&](const ConvRoute& route) {
      Call trial = call;
      if (!route.fuses_prologue) operands_.submit_unfused_prologue();
      run(route, trial, call.keeps_leading || !route.fuses_epilogue() ? storage_of(call, call.leading) : Stored{});
    });
  }

  template <class Call>
  void run(const ConvRoute& route, Call& call, const Stored& result) const {
    if (!route.defers_epilogue) return run_fused(route, call, result);
    with_idle_epilogue(result.data, [&](auto idle) { run_fused(route, idle, result); });
    run_alone(call);
  }

  template <class Call>
  void run_fused(const ConvRoute& route, Call& call, const Stored& result) const {
    if constexpr (!std::is_same_v<Call, StatisticsCall>) {
      if (route.library_fuses_epilogue) return operands_.run_library(call);
    }
    if (!route.tiling) {
      // The epilogue sees the result before it is quantised.
      if (result.site) call.leading = new_like(result.data, operands_.problem.dtype);
      operands_.run_library(result.site ? call.leading : result.data);
      if (!call.name.empty()) run_alone(call);
      if (result.site) convert({call.leading}, result);
      return;
    }
    Tensor weight = operands_.other;
    if constexpr (!kIsDepthwise) {
      if (route.tiling->gather.is_grouped()) weight = spread_groups(weight);
    }
    auto launch = operands_.start_own<Kernel<typename Call::Kernel>>(route, call.name);
    launch->runs_epilogue = !call.name.empty();
    launch.read(launch->weight, weight);
    launch.write(launch->result, result.data);
    if constexpr (!kIsDepthwise) result.bind_site(launch, launch->result_coding);
    const bool on_gpu = target_card(call.leading.device()) != nullptr;
    call.bind(launch, launch->epilogue, on_gpu ? std::optional(route.tiling->parts) : std::nullopt);
    if constexpr (std::is_same_v<Call, SumsCall> && !kIsDepthwise) {
      if (call.second_grad.defined() && call.inner_grad.defined())
        launch.allow_overwrite(launch->epilogue.second_grad, launch->epilogue.inner_grad);
    }
    launch.run();
  }

  ConvOperands operands_;
};

Tensor defer_pass(const ConvOperands& operands, const Shape& shape) {
  Tensor result = new_channels_last(operands.problem.is_linear ? Shape{shape[3], shape[1]} : shape,
                                    operands.problem.dtype, operands.other.device());
  const std::vector<Tensor> inputs = operands.tensors();
  suits_depthwise_kernels(operands.problem)
      ? defer(std::make_shared<PendingPassOf<DepthwiseTiling>>(operands), {result}, inputs)
      : defer(std::make_shared<PendingPassOf<ConvTiling>>(operands), {result}, inputs);
  return result;
}

/// How many partial results a kernel leaves. For a bias, none means that it cannot sum that.
struct WeightParts {
  int weights;
  int bias;
};
WeightParts parts_of(const WeightTiling& tiling) {
  return {tiling.split_k, tiling.sums_for_bias() ? tiling.bias_parts() : 0};
}
WeightParts parts_of(const DepthwiseTiling& tiling) { return {tiling.parts, tiling.parts}; }

template <class Kernel, class Tiling>
void run_weight_gradient(const ConvOperands& operands, const Route<Tiling>& route, const Tensor& result,
                         const Tensor& bias_grad) {
  const bool on_gpu = target_card(result.device()) != nullptr;
  const WeightParts parts = !route.tiling ? WeightParts{} : on_gpu ? parts_of(*route.tiling) : WeightParts{1, 1};
  const bool sums_for_bias = bias_grad.defined() && parts.bias > 0;
  if (bias_grad.defined() && !sums_for_bias) sum_bias_gradient(operands.other, bias_grad);
  if (!route.tiling) return operands.run_library(result);
  const Tensor bias_partials =
      sums_for_bias ? new_contiguous({bias_grad.numel(), parts.bias, sizeof(GradientSums) / sizeof(float)},
                                     DType::Float32, result.device())
                    : Tensor();
  const int split_k = parts.weights;
  const Tensor split_k_partials = new_contiguous({split_k, result.numel()}, DType::Float32, result.device());
  mark_use(split_k_partials, Use::Workspace);
  auto launch = operands.start_own<Kernel>(route, sums_for_bias ? "bias_sums" : "");
  launch.write(launch->bias_partials, bias_partials);
  launch.read(launch->output_grad, operands.other);
  if constexpr (requires { launch->grad_coding; })
    Stored{{}, operands.other_site}.bind_site(launch, launch->grad_coding);
  launch.write(launch->split_k_partials, split_k_partials);
  launch.run();

  // As a rule only the optimizer waits for this, and it is small enough to share the card with the next kernel.
  const ScopedValue beside(current_stream(), operands.serves_moments ? current_stream() : StreamId::Side);
  Launch<SplitKReduce> sum("sum_splits");
  sum->weights = result.numel();
  sum->split_k = split_k;
  sum.read(sum->split_k_partials, split_k_partials);
  sum.write(sum->weight_grad, result);
  sum.run();
  if (sums_for_bias) finish_bias_gradient(bias_partials, bias_grad);
}

template <class Kernel>
void route_weight_gradient(const ConvOperands& operands, const Tensor& result, const Tensor& bias_grad) {
  using Tiling = decltype(Kernel::tiling);
  const ConvProblem& p = operands.problem;
  const auto submit_trial = [&](const Route<Tiling>& route) {
    if (!route.fuses_prologue) operands.submit_unfused_prologue();
    run_weight_gradient<Kernel>(operands, route, result, bias_grad);
  };
  // A variance is the small difference of such sums.
  const bool is_square = operands.is_fp8() && operands.activations.is_same(operands.other);
  RouteRequest request = operands.request(std::string(bias_grad.defined() ? "bias" : "") +
                                          (result.dtype() == p.dtype ? "" : "/wide") + (is_square ? "/exact" : ""));
  request.needs_exact_sums = is_square;
  Route<Tiling> route = choose_route<Tiling>(request, submit_trial);
  // A convolution of few pixels leaves most of the card idle, and nothing but the optimizer waits for this.
  constexpr int64_t kMostPixelsBeside = 8192;
  constexpr double kMostFlopsBeside = 5e9;
  const bool runs_beside =
      p.output_pixels() <= kMostPixelsBeside && p.flops() <= kMostFlopsBeside && !operands.serves_moments;
  const ScopedValue stream(current_stream(), runs_beside ? StreamId::Side : current_stream());
  if constexpr (std::is_same_v<Tiling, WeightTiling>) {
    // Each of its blocks fills a multiprocessor, and the main stream and the other side need theirs.
    if (const Card* card = target_card(result.device()); runs_beside && card != nullptr && route.tiling)
      route.tiling->split_at_most(card->multiprocessors / 3);
  }
  run_weight_gradient<Kernel>(operands, route, result, bias_grad);
}

Shape input_shape(const ConvProblem& p) { return {p.batch, p.in_channels, p.height.input, p.width.input}; }
Shape output_shape(const ConvProblem& p) { return {p.batch, p.out_channels, p.height.output, p.width.output}; }

ConvOperands operands_of(const ConvProblem& p, ConvPass pass, const Stored& activations, const Stored& other,
                         const std::shared_ptr<Fp8Call>& call = nullptr) {
  return {.problem = p,
          .pass = pass,
          .activations = activations.data,
          .other = other.data,
          .activations_site = activations.site,
          .other_site = other.site,
          .fp8_call = call};
}

}  // namespace

void run_half_pass(const ConvOperands& operands, const Tensor& result) {
  PendingPassOf<ConvTiling>(operands).compute({result});
}

Tensor conv_forward(const ConvProblem& p, const Tensor& input, const Tensor& weight,
                    const std::shared_ptr<Fp8Call>& calibrated) {
  // The input's chain stays pending, to become this convolution's prologue, and its source is computed now, which
  // bounds the recursion. But if that source is still pending, the chain may be cheaper as its epilogue, and is then
  // computed now too: in inference, and where every tile of channels would repeat much work, as for a smooth
  // activation or between the wide layers of an MLP.
  const std::optional<Chain> chain = loadable_chain(input);
  const auto source = chain ? source_behind(chain->source) : nullptr;
  const auto* producer = dynamic_cast<const PendingPass*>(source.get());
  const bool is_better_epilogue =
      (chain && source && chain->is_smooth()) ||
      (producer != nullptr && (!grad_enabled() || p.is_linear || producer->operands().problem.is_linear));
  const bool waits = chain && !is_better_epilogue && (!chain->is_smooth() || chain->is_fusable(input));
  force(waits ? chain->source : input);
  return defer_pass(operands_of(p, ConvPass::Forward, {input}, {weight}, calibrated), output_shape(p));
}

std::optional<ConvOperands> forward_pass_behind(const Tensor& output) {
  const auto pending = std::dynamic_pointer_cast<PendingPass>(source_behind(output));
  return pending && pending->operands().pass == ConvPass::Forward ? std::optional(pending->operands()) : std::nullopt;
}

Tensor joined_data_gradient(const ConvProblem& p, const Stored& output_grad, const Stored& input, const Tensor& weight,
                            const Tensor& affine, const std::shared_ptr<Fp8Call>& call) {
  ConvOperands operands = operands_of(p, ConvPass::DataGradient, input, {weight}, call);
  operands.serves_moments = true;
  operands.joined_gradient = output_grad.data;
  operands.joined_affine = affine;
  return defer_pass(operands, input_shape(p));
}

Tensor conv_data_gradient(const ConvProblem& p, const Tensor& weight, const Tensor& output_grad) {
  force(output_grad);
  return defer_pass({p, ConvPass::DataGradient, output_grad, weight}, input_shape(p));
}

Tensor conv_weight_gradient(const ConvProblem& p, const Tensor& input, const Tensor& output_grad,
                            const Tensor& bias_grad) {
  Tensor result = new_channels_last({p.out_channels, p.in_channels / p.groups, p.height.kernel, p.width.kernel},
                                    p.dtype, input.device());
  conv_weight_gradient(p, input, output_grad, result, bias_grad);
  return result;
}

void conv_weight_gradient(const ConvProblem& p, const Tensor& input, const Tensor& output_grad, const Tensor& result,
                          const Tensor& bias_grad) {
  force(output_grad);
  const ConvOperands operands{p, ConvPass::WeightGradient, input, output_grad};
  suits_depthwise_kernels(p) ? route_weight_gradient<DepthwiseWeightGradient>(operands, result, bias_grad)
                             : route_weight_gradient<FusedWeightGradient>(operands, result, bias_grad);
}

void sum_over_pixels(const ConvProblem& p, const Stored& input, const Stored& output_grad, const Tensor& products,
                     const Tensor& sums) {
  force(output_grad.data);
  ConvOperands operands = operands_of(p, ConvPass::WeightGradient, input, output_grad);
  operands.serves_moments = true;
  route_weight_gradient<FusedWeightGradient>(operands, products, sums);
}

Tensor fp8_forward(const ConvProblem& p, const Stored& input, const Fp8Weights& weights,
                   const std::shared_ptr<Fp8Call>& call) {
  ConvOperands operands = operands_of(p, ConvPass::Forward, input, {weights.codes}, call);
  operands.weight_scales = weights.scales;
  return defer_pass(operands, output_shape(p));
}

Tensor fp8_data_gradient(const ConvProblem& p, const Fp8Weights& weights, const Stored& output_grad,
                         const std::shared_ptr<Fp8Call>& call) {
  ConvOperands operands = operands_of(p, ConvPass::DataGradient, output_grad, {weights.codes}, call);
  operands.weight_scales = weights.scales;
  return defer_pass(operands, input_shape(p));
}

void fp8_weight_gradient(const ConvProblem& p, const Stored& input, const Stored& output_grad, const Tensor& result) {
  route_weight_gradient<FusedWeightGradient>(operands_of(p, ConvPass::WeightGradient, input, output_grad), result, {});
}

}  // namespace halftone::detail
