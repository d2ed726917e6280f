#include "layers/conv/problem.h"

#include "core/base/check.h"

namespace halftone::detail {

std::string name_of(ConvPass pass) {
  switch (pass) {
    case ConvPass::Forward: return "conv";
    case ConvPass::DataGradient: return "conv_data_gradient";
    case ConvPass::WeightGradient: return "conv_weight_gradient";
  }
  __builtin_unreachable();
}

std::string key_of(const ConvProblem& problem, ConvPass pass) {
  const auto text = [](const ConvAxis& axis) {
    return fmt::format("{}k{}s{}p{}d{}", axis.input, axis.kernel, axis.stride, axis.padding, axis.dilation);
  };
  return fmt::format("{} n{} c{}>{} g{} h{} w{} {}", name_of(pass), problem.batch, problem.in_channels,
                     problem.out_channels, problem.groups, text(problem.height), text(problem.width),
                     problem.tf32 ? "tf32" : halftone::name_of(problem.dtype));
}

}  // namespace halftone::detail
