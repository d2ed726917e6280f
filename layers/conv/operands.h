// One pass of a convolution together with the tensors that it reads, and the launch code that all three passes share.
#pragma once

#include "layers/chain/calls.h"
#include "layers/conv/own/kernels.h"
#include "layers/conv/route.h"

namespace halftone::detail {

struct ConvOperands {
  ConvProblem problem;
  ConvPass pass = ConvPass::Forward;
  Tensor activations;  ///< The input, or for a data gradient the output's gradient.
  Tensor other;        ///< The weight, or for a weight gradient the output's gradient.
  /// Set for a norm by moments, whose passes no library can run, and whose weight gradients do not wait for the
  /// optimizer.
  bool serves_moments = false;
  // For JoinedOperands, where `activations` is the convolution's input.
  Tensor joined_gradient{};
  Tensor joined_affine{};
  // In FP8, `activations` and `other` are codes. `other` has a site if it is a gradient, and scales if it is the
  // weight.
  Fp8Site activations_site{};
  Fp8Site other_site{};
  Tensor weight_scales{};
  std::shared_ptr<Fp8Call> fp8_call{};

  bool is_fp8() const { return static_cast<bool>(activations_site); }
  /// All that a pending pass reads.
  std::vector<Tensor> tensors() const {
    return {activations, other, joined_gradient, joined_affine, activations_site.scale, weight_scales};
  }
  bool is_joined() const { return joined_gradient.defined(); }
  /// Of its launches: "conv_data_gradient", or "linear_data_gradient".
  std::string name() const;
  /// The chain that computes the activations, if they are still pending and a kernel can apply it as it loads them.
  std::optional<Chain> prologue() const;
  RouteRequest request(const std::string& epilogue) const;

  /// For an autotuning trial of a route that does not fuse the prologue: submits it as a launch of its own. A real
  /// launch triggers that by reading the pending activations; a trial does not, yet its time must include it.
  void submit_unfused_prologue() const;

  /// In FP8, this dequantises the operands and takes the fastest FP16 route.
  void run_library(const Tensor& result) const;
  /// Whether the library has an engine that applies the call's bias, addend and (for cuDNN) ReLU as its epilogue.
  bool library_can_fuse(const ForwardCall& call) const;
  void run_library(const ForwardCall& call) const;
  /// The same for a pass that only adds another gradient to a linear layer's.
  bool library_can_fuse(const SumsCall& call) const;
  void run_library(const SumsCall& call) const;

  template <class Kernel, class Tiling>
  Launch<Kernel> start_own(const Route<Tiling>& route, const std::string& epilogue) const {
    const std::optional<Chain> steps = route.fuses_prologue ? prologue() : std::nullopt;
    Launch<Kernel> launch((steps ? steps->name() + "_" : "") + name() + (epilogue.empty() ? "" : "_" + epilogue));
    launch->problem = problem;
    launch->pass = pass;
    launch->tiling = route.tiling.value_or(Tiling{});
    Chain plain;
    plain.source = activations;
    steps.value_or(plain).bind(launch, launch->activations, activations);
    launch->activations.dtype = problem.dtype;
    Stored{{}, activations_site}.bind_site(launch, launch->activations.source_coding);
    if constexpr (requires { launch->joined; }) {
      if (is_joined()) launch->joined.gradient_channels = static_cast<int>(joined_gradient.size(1));
      launch.read(launch->joined.gradient, joined_gradient);
      launch.read(launch->joined.affine, joined_affine);
      launch.read(launch->weight_scales, weight_scales);
    }
    describe(launch, route.name);
    return launch;
  }

  template <class Kernel>
  void describe(Launch<Kernel>& launch, std::string_view route) const {
    is_fp8() ? launch.set_fp8_flops(problem.flops()) : launch.set_flops(problem.flops());
    launch.set_route(route);
    if (pass == ConvPass::Forward) launch.set_repeat(Repeat::Convolution);
  }
};

}  // namespace halftone::detail
