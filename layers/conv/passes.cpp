#include "layers/conv/passes.h"

#include "core/check.h"
#include "layers/chain/chain.h"

namespace halftone::detail {
namespace {

constexpr const char* kPassNames[] = {"conv", "conv_data_gradient", "conv_weight_gradient"};

void run_pass(const ConvProblem& problem, ConvPass pass, const Tensor& first, const Tensor& second,
              const Tensor& result) {
  if (problem.flops() == 0) {
    result.fill_(0);
    return;
  }
  Launch<LibraryConv> launch(kPassNames[static_cast<int>(pass)]);
  launch->problem = problem;
  launch->pass = pass;
  launch.read(launch->first, first);
  launch.read(launch->second, second);
  launch.write(launch->result, result);
  if constexpr (kCudaBuilt) {
    if (result.device() == Device::CUDA) {
      const ConvChoice choice = choose_cudnn_engine(problem, pass);
      launch->engine = choice.engine;
      launch.write(launch->workspace, new_contiguous({choice.workspace_bytes}, DType::UInt8, Device::CUDA));
    }
  }
  launch.set_flops(problem.flops());
  launch.run();
}

class PendingPass : public ChainSource {
 public:
  PendingPass(const ConvProblem& problem, ConvPass pass, Tensor first, Tensor second)
      : problem_(problem), pass_(pass), first_(std::move(first)), second_(std::move(second)) {}

  void compute(const std::vector<Tensor>& outputs) override { run_pass(problem_, pass_, first_, second_, outputs[0]); }

 private:
  ConvProblem problem_;
  ConvPass pass_;
  Tensor first_;
  Tensor second_;
};

Tensor defer_pass(const ConvProblem& problem, ConvPass pass, const Tensor& first, const Tensor& second,
                  const Shape& shape) {
  Tensor result = new_channels_last(shape, problem.dtype, first.device());
  defer(std::make_shared<PendingPass>(problem, pass, first, second), {result}, {first, second});
  return result;
}

}  // namespace

std::string key_of(const ConvProblem& p, ConvPass pass) {
  const auto text = [](const ConvAxis& axis) {
    return fmt::format("{}k{}s{}p{}d{}", axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation);
  };
  return fmt::format("{} n{} c{}>{} g{} h{} w{} {}", kPassNames[static_cast<int>(pass)], p.batch, p.in_channels,
                     p.out_channels, p.groups, text(p.height), text(p.width), p.tf32 ? "tf32" : name_of(p.dtype));
}

Tensor conv_forward(const ConvProblem& p, const Tensor& input, const Tensor& weight) {
  // All but the input's own last steps are computed now, which bounds how deep pending values nest.
  const std::optional<Chain> chain = loadable_chain(input);
  force(chain ? chain->source : input);
  return defer_pass(p, ConvPass::Forward, input, weight, {p.batch, p.out_channels, p.height.output, p.width.output});
}

Tensor conv_data_gradient(const ConvProblem& p, const Tensor& weight, const Tensor& output_grad) {
  force(output_grad);
  return defer_pass(p, ConvPass::DataGradient, weight, output_grad,
                    {p.batch, p.in_channels, p.height.input, p.width.input});
}

Tensor conv_weight_gradient(const ConvProblem& p, const Tensor& input, const Tensor& output_grad) {
  force(output_grad);
  const ScopedValue beside(current_lane(), std::getenv("HT_NO_SIDE") ? Lane::Main : Lane::Side);
  Tensor result = new_channels_last({p.out_channels, p.in_channels / p.groups, p.height.kernel, p.width.kernel},
                                    p.dtype, input.device());
  run_pass(p, ConvPass::WeightGradient, input, output_grad, result);
  return result;
}

}  // namespace halftone::detail
