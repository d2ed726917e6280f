#include "layers/conv/operands.h"

#include "core/autotune/autotune.h"
#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/ops/copy.h"
#include "layers/conv/passes.h"
#include "layers/conv/product.h"

namespace halftone::detail {
namespace {

/// cuDNN's good FP32 engines copy both activations to another layout in their workspace. Without room for that, the
/// ones that are left are up to fifty times slower.
int64_t bytes_that_cudnn_copies(const ConvProblem& p) {
  return p.dtype == DType::Float32 && !p.tf32 ? (p.input_count() + p.output_count()) * size_of(p.dtype) : 0;
}

int64_t estimated_workspace(const ConvProblem& p) {
  // Winograd's transforms turn 4x4 pixels, and 3x3 weights, into 6x6.
  const bool has_winograd = p.height.kernel == 3 && p.width.kernel == 3 && p.height.stride == 1 && p.width.stride == 1;
  const int64_t copied = bytes_that_cudnn_copies(p);
  const int64_t transformed = copied * 36 / 16 + p.weight_count() * size_of(p.dtype) * 36 / 9;
  return has_winograd && copied > 0 && transformed <= kMostWorkspaceBytes ? transformed
                                                                          : lesser(copied, kMostWorkspaceBytes);
}

void run_library_conv(const ConvOperands& operands, const std::string& name, const LibraryEpilogue& epilogue,
                      const Tensor& bias, const Tensor& addend, const Tensor& result) {
  const bool is_backward = operands.pass == ConvPass::DataGradient;
  Launch<LibraryConv> launch(name);
  launch->problem = operands.problem;
  launch->pass = operands.pass;
  launch.read(launch->first, is_backward ? operands.other : operands.activations);
  launch.read(launch->second, is_backward ? operands.activations : operands.other);
  launch.read(launch->bias, bias);
  launch.read(launch->addend, addend);
  launch.write(launch->result, result);
  if (const Card* card = target_card(result.device()); card != nullptr && !card->is_present) {
    launch.write(launch->workspace,
                 new_contiguous({estimated_workspace(operands.problem)}, DType::UInt8, result.device()));
  }
  if constexpr (kCudaBuilt) {
    if (runs_on_gpu(result.device())) {
      const ConvChoice choice = choose_cudnn_engine(operands.problem, operands.pass, epilogue);
      if (choice.engine == nullptr)
        fail("conv2d", "cuDNN has no engine for {}", key_of(operands.problem, operands.pass));
      launch->engine = choice.engine;
      launch.write(launch->workspace, new_contiguous({choice.workspace_bytes}, DType::UInt8, Device::CUDA));
    }
  }
  operands.describe(launch, result.device() == Device::CPU ? "eigen" : epilogue.bias ? "cudnn fused" : "cudnn");
  launch.run();
}

bool is_too_large_for_library(const ConvOperands& operands) {
  const Device device = operands.activations.device();
  if (target_card(device) == nullptr || operands.problem.batch == 1) return false;
  if (bytes_that_cudnn_copies(operands.problem) > kMostWorkspaceBytes * 7 / 8) return true;
  if constexpr (kCudaBuilt) {
    if (runs_on_gpu(device)) return choose_cudnn_engine(operands.problem, operands.pass, {}).engine == nullptr;
  }
  return false;
}

/// Splits the batch in two, recursively, until cuDNN's workspace fits.
void run_library_in_halves(const ConvOperands& whole, const Tensor& result) {
  const bool sums_over_batch = whole.pass == ConvPass::WeightGradient;
  // Cut at a multiple of 8 images where that is possible, so that the second half stays aligned.
  const int batch = whole.problem.batch;
  const int middle = batch >= 2 * kPack ? batch / 2 / kPack * kPack : batch / 2;
  for (const auto& range : {std::pair{0, middle}, std::pair{middle, batch}}) {
    const auto part_of = [&](const Tensor& tensor) { return tensor.slice(0, range.first, range.second); };
    const auto aligned = [](const Tensor& tensor) { return channels_last(tensor, tensor.dtype()); };
    ConvOperands half = whole;
    half.problem.batch = range.second - range.first;
    half.activations = aligned(part_of(whole.activations));
    if (sums_over_batch) half.other = aligned(part_of(whole.other));
    const Tensor target = sums_over_batch ? result : part_of(result);
    const bool adds = sums_over_batch && range.first > 0;
    const Tensor written = adds || alignment_of(target) < 16 ? new_like(target, target.dtype()) : target;
    half.run_library(written);
    if (!written.is_same(target)) adds ? target.add_(written) : target.copy_(written);
  }
}

LibraryEpilogue epilogue_of(const ForwardCall& call) {
  return {true, call.addend.defined(), call.chain.before_norm || call.chain.last};
}

/// A linear layer's pass as a launch, all but its epilogue's tensors and its engine.
Launch<Gemm> start_product(const ConvOperands& operands, const std::string& name, const Tensor& result) {
  const bool is_swapped = operands.pass == ConvPass::WeightGradient;
  const Tensor& left = is_swapped ? operands.other : operands.activations;
  const Tensor& right = is_swapped ? operands.activations : operands.other;
  const auto layout_of = [](const Tensor& rows) { return MatrixLayout{false, row_pitch(rows), 0, alignment_of(rows)}; };
  Launch<Gemm> launch(name);
  launch->problem = product_of(operands.problem, operands.pass, result.dtype(), layout_of(left), layout_of(right));
  launch.read(launch->a, left);
  launch.read(launch->b, right);
  launch.write(launch->c, result);
  return launch;
}

Launch<Gemm> start_product(const ConvOperands& operands, const ForwardCall& call) {
  Launch<Gemm> launch = start_product(operands, operands.name() + "_" + call.name, call.output);
  launch->problem.has_bias = call.chain.bias.defined();
  launch->problem.has_addend = call.addend.defined();
  launch.read(launch->bias, call.chain.bias);
  launch.read(launch->addend, call.addend);
  return launch;
}

Launch<Gemm> start_product(const ConvOperands& operands, const SumsCall& call) {
  Launch<Gemm> launch = start_product(operands, operands.name() + "_" + call.name, call.inner_grad);
  launch->problem.has_addend = true;
  launch.read(launch->addend, call.second_grad);
  return launch;
}

void run_product(const ConvOperands& operands, Launch<Gemm> launch) {
  const Device device = operands.other.device();
  if constexpr (kCudaBuilt) {
    if (runs_on_gpu(device)) {
      const GemmChoice choice = choose_gemm_engine(launch->problem);
      launch->engine = choice.engine;
      launch.write(launch->workspace, new_contiguous({choice.workspace_bytes}, DType::UInt8, device));
    }
  }
  const bool is_fused = launch->problem.has_bias || launch->problem.has_addend;
  operands.describe(launch, device == Device::CPU ? "eigen" : is_fused ? "cublas fused" : "cublas");
  launch.run();
}

void run_dequantized(const ConvOperands& operands, const Tensor& result) {
  const ConvProblem& p = operands.problem;
  const auto widened = [](const Tensor& codes, const Fp8Site& site) {
    Tensor halves = new_channels_last(codes.shape(), DType::Float16, codes.device());
    convert({codes, site}, {halves});
    return halves;
  };
  const Tensor activations = widened(operands.activations, operands.activations_site);
  if (operands.pass == ConvPass::WeightGradient)
    return conv_weight_gradient(p, activations, widened(operands.other, operands.other_site), result, {});
  run_half_pass(
      {p, operands.pass, activations, dequantize_weights(p, operands.pass, {operands.other, operands.weight_scales})},
      result);
}

}  // namespace

std::string ConvOperands::name() const {
  constexpr std::string_view kConv = "conv";
  const std::string type = is_fp8() ? "fp8_" : "";
  if (serves_moments) return type + (is_joined() ? "conv_joined_data_gradient" : "conv_pixel_products");
  return type + (problem.is_linear ? name_of(pass).replace(0, kConv.size(), "linear") : name_of(pass));
}

std::optional<Chain> ConvOperands::prologue() const {
  std::optional<Chain> chain =
      pass == ConvPass::DataGradient && !is_joined() ? std::nullopt : loadable_chain(activations);
  return chain && chain->is_fusable(activations) ? chain : std::nullopt;
}

RouteRequest ConvOperands::request(const std::string& epilogue) const {
  const std::optional<Chain> steps = prologue();
  const std::string fusions = (problem.is_linear ? "linear "
                               : serves_moments  ? "moments "
                                                 : "") +
                              (steps      ? steps->name()
                               : is_fp8() ? "fp8"
                                          : "") +
                              ">" + epilogue;
  return {.problem = problem,
          .pass = pass,
          .device = activations.device(),
          .has_prologue = steps.has_value(),
          .fusions = fusions,
          .has_smooth_prologue = steps && steps->is_smooth(),
          .serves_moments = serves_moments,
          .is_fp8 = is_fp8()};
}

void ConvOperands::submit_unfused_prologue() const {
  if (const std::optional<Chain> steps = prologue()) {
    ForwardCall call = forward_call(*steps, activations);
    run_alone(call);
  }
}

void ConvOperands::run_library(const Tensor& result) const {
  if (problem.flops() == 0) {
    result.fill_(0);
  } else if (is_fp8()) {
    run_dequantized(*this, result);
  } else if (problem.is_linear) {
    run_product(*this, start_product(*this, name(), result));
  } else if (!is_channels_last(activations) || !is_channels_last(other)) {
    ConvOperands{problem, pass, channels_last(activations, problem.dtype), channels_last(other, problem.dtype)}
        .run_library(result);
  } else if (is_too_large_for_library(*this)) {
    run_library_in_halves(*this, result);
  } else {
    run_library_conv(*this, name_of(pass), {}, {}, {}, result);
  }
}

bool ConvOperands::library_can_fuse([[maybe_unused]] const ForwardCall& call) const {
  if constexpr (kCudaBuilt) {
    const Chain& chain = call.chain;
    const auto is_relu_or_none = [](Activation activation) {
      return !activation || activation.kind == ActivationKind::Relu;
    };
    const bool has_plain_bias =
        chain.bias.defined() && chain.bias.dtype() == problem.dtype && alignment_of(chain.bias) >= 16;
    if (chain.norm.defined() || call.addend_norm.defined() || call.mask.defined() || !is_channels_last(call.output) ||
        call.keeps_leading || !runs_on_gpu(activations.device()) || problem.flops() == 0 ||
        settings().conv_kernels == ConvKernels::Own) {
      return false;
    }
    if (problem.is_linear) {
      return (has_plain_bias || (!chain.bias.defined() && call.addend.defined())) && !chain.before_norm &&
             !chain.last && alignment_of(call.output) == kStorageAlignment &&
             choose_gemm_engine(start_product(*this, call)->problem).engine != nullptr;
    }
    return has_plain_bias && is_relu_or_none(chain.before_norm) && is_relu_or_none(chain.last) &&
           !(chain.before_norm && call.addend.defined()) &&
           choose_cudnn_engine(problem, pass, epilogue_of(call)).engine != nullptr;
  }
  return false;
}

void ConvOperands::run_library(const ForwardCall& call) const {
  if (problem.is_linear) return run_product(*this, start_product(*this, call));
  run_library_conv(*this, name_of(pass) + "_" + call.name, epilogue_of(call), call.chain.bias, call.addend,
                   call.output);
}

bool ConvOperands::library_can_fuse([[maybe_unused]] const SumsCall& call) const {
  if constexpr (kCudaBuilt) {
    const auto is_plain = [&](const Tensor& grad) {
      return grad.defined() && grad.dtype() == problem.dtype && is_channels_last(grad) &&
             alignment_of(grad) == kStorageAlignment;
    };
    return problem.is_linear && !call.sums && !call.keeps_leading && !call.chain.last && !call.mask.defined() &&
           is_plain(call.second_grad) && is_plain(call.inner_grad) && runs_on_gpu(activations.device()) &&
           problem.flops() > 0 && settings().conv_kernels != ConvKernels::Own &&
           choose_gemm_engine(start_product(*this, call)->problem).engine != nullptr;
  }
  return false;
}

void ConvOperands::run_library(const SumsCall& call) const { run_product(*this, start_product(*this, call)); }

}  // namespace halftone::detail
