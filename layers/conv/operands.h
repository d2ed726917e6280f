// A pass with the tensors that it reads, and the launches that the forward and backward passes have in common.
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

  /// The steps that give the activations, if they are pending and a prologue can apply them.
  std::optional<Chain> prologue() const;
  RouteRequest request(const std::string& epilogue) const;

  /// A launch that reads pending activations has them computed, but not in a rehearsal, which must time that too.
  void rehearse_activations() const;

  void run_library(const Tensor& result) const;
  /// Whether cuDNN has engines that apply the call as they write.
  bool library_can_fuse(const ForwardCall& call) const;
  void run_library(const ForwardCall& call) const;

  template <class Kernel, class Tiling>
  Launch<Kernel> start_own(const Route<Tiling>& route, const std::string& epilogue) const {
    const std::optional<Chain> steps = route.fuses_prologue ? prologue() : std::nullopt;
    Launch<Kernel> launch((steps ? steps->name() + "_" : "") + name_of(pass) +
                          (epilogue.empty() ? "" : "_" + epilogue));
    launch->problem = problem;
    launch->pass = pass;
    launch->tiling = route.tiling.value_or(Tiling{});
    Chain plain;
    plain.source = activations;
    steps.value_or(plain).bind(launch, launch->activations, activations);
    describe(launch, route.name);
    return launch;
  }

  template <class Kernel>
  void describe(Launch<Kernel>& launch, std::string_view route) const {
    launch.set_flops(problem.flops());
    launch.set_route(route);
    if (pass == ConvPass::Forward) launch.set_repeat(Repeat::Convolution);
  }
};

}  // namespace halftone::detail
