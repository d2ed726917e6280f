#include "layers/conv/moments/choice.h"

#include <halftone/core/autograd.h>

#include "core/autotune/autotune.h"
#include "core/autotune/sequences.h"
#include "layers/chain/calls.h"
#include "layers/conv/moments/algebra.h"
#include "layers/conv/passes.h"
#include "layers/conv/route.h"

namespace halftone::detail {
namespace {

bool allows_moments(const ConvProblem& p, Device device) {
  const auto is_pointwise = [](const ConvAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0;
  };
  // The kernels number pixels and packs in 32 bits, and the small matrices grow with the square of the channels.
  constexpr int64_t kMostElements = int64_t{1} << 33;
  constexpr int kMostChannels = 1 << 14;
  const Card* card = target_card(device);
  return is_half(p.dtype) && !p.is_linear && p.groups == 1 && is_pointwise(p.height) && is_pointwise(p.width) &&
         p.out_channels >= 2 * p.in_channels && p.out_channels <= kMostChannels && p.output_count() < kMostElements &&
         may_use_own_kernels(p, device) && (card == nullptr || card->runs_sm90a);
}

/// What moments save over what they cost, on an H100. They spare six passes over the output and add four over the
/// input, and the small matrices take their own time.
double forecast_gain_by_cost(const ConvProblem& p) {
  constexpr double kElementsPerMicrosecond = 1.4e6;
  constexpr double kSmallKernelsMicroseconds = 35;
  constexpr double kFp32ProductsPerMicrosecond = 15e6;
  constexpr double kHalfProductsPerMicrosecond = 300e6;
  const double square = static_cast<double>(p.in_channels) * p.in_channels;
  const double gain = static_cast<double>(6 * p.output_count() - 4 * p.input_count()) / kElementsPerMicrosecond;
  return gain / (kSmallKernelsMicroseconds + 2 * square * p.out_channels / kFp32ProductsPerMicrosecond +
                 2 * square * static_cast<double>(p.input_pixels()) / kHalfProductsPerMicrosecond);
}

/// The launches of relu(norm(conv(input)) + skip) and its backward. What follows a norm is not known when it is called,
/// and this is what usually does.
class ResidualTrial {
 public:
  ResidualTrial(const ConvProblem& problem, Device device) : problem_(problem), device_(device) {
    chain_.norm = new_contiguous({kNormRows, problem.out_channels}, DType::Float32, device);
    chain_.last = {ActivationKind::Relu};
  }

  void submit_stored() const {
    const Tensor output = conv_forward(problem_, input_, weight_);
    StatisticsCall statistics{{"norm_statistics", {}, output, true, true, {}}};
    run_pass(statistics);
    submit_rest_of_forward(output);
    Chain saved = chain_;
    saved.source = output;
    saved.last = {};
    // The pass that masks the gradient would also read the output, which this one stands in for.
    SumsCall sums{{"norm_backward_sums", {}, output, true, true, {}}, {}, {}, {}};
    run_alone(sums);
    SourceGradientCall back{
        {"norm_backward", saved, grad_, true, false, {}}, correction_, new_maps(problem_.out_channels)};
    run_alone(back);
    conv_weight_gradient(problem_, input_, back.source_grad);
    force(conv_data_gradient(problem_, weight_, back.source_grad));
  }

  void submit_by_moments() const {
    MeasuredOutput measured = measure_by_moments(problem_, input_, weight_, {});
    submit_rest_of_forward(measured.output);
    measured.kept.input = input_;
    const OutputGradient gradient(measured.kept, chain_, grad_, [this](const Tensor& /*sums*/) { return correction_; });
    force(gradient.pass_back(true, true).input);
  }

 private:
  Tensor new_maps(int channels) const {
    return new_channels_last({problem_.batch, channels, problem_.height.input, problem_.width.input}, problem_.dtype,
                             device_);
  }

  void submit_rest_of_forward(const Tensor& output) const {
    Chain chain = chain_;
    chain.source = output;
    chain.addend = skip_;
    ForwardCall call = forward_call(chain, new_maps(problem_.out_channels));
    call.keeps_leading = false;
    call.addend = skip_;
    call.mask = new_contiguous({problem_.output_count() / kPack}, DType::UInt8, device_);
    run_pass(call);
  }

  ConvProblem problem_;
  Device device_;
  Chain chain_;
  Tensor input_ = new_maps(problem_.in_channels);
  Tensor skip_ = new_maps(problem_.out_channels);
  Tensor grad_ = skip_;
  Tensor weight_ = new_channels_last({problem_.out_channels, problem_.in_channels, 1, 1}, problem_.dtype, device_);
  Tensor correction_ = new_contiguous({kCorrectionRows, problem_.out_channels}, DType::Float32, device_);
};

}  // namespace

std::optional<bool>& forced_moments() {
  static std::optional<bool> forced;
  return forced;
}

bool prefers_moments(const ConvProblem& problem, Device device, bool is_fp8) {
  if (!allows_moments(problem, device)) return false;
  if (const std::optional<bool> forced = forced_moments()) return *forced;
  const double forecast = forecast_gain_by_cost(problem);
  constexpr double kLeastWorthTiming = 0.5;
  if (is_fp8 || !runs_on_gpu(device) || forecast < kLeastWorthTiming) return forecast > 1;
  const std::string key = key_of(problem, ConvPass::Forward) + " and its norm";
  return choose_once(key, [&] {
    const NoGrad no_grad;
    const FusionScope fusing;
    const ResidualTrial trial(problem, device);
    std::vector<Sequence> ways{{"stored", [&] { trial.submit_stored(); }},
                               {"moments", [&] { trial.submit_by_moments(); }}};
    if (forecast > 1) std::swap(ways[0], ways[1]);
    return ways[autotune_sequences(key, problem.flops(), ways)].name == "moments";
  });
}

}  // namespace halftone::detail
