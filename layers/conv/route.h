// Chooses a route for one pass of a convolution: cuDNN or one of our tilings, with or without the neighbouring
// elementwise steps fused in. On a GPU the candidates are autotuned, and the winner is cached.
#pragma once

#include <halftone/core/dtype.h>

#include <functional>

#include "layers/conv/depthwise/tiling.h"

namespace halftone::detail {

template <class Tiling>
struct Route {
  std::string name;
  std::optional<Tiling> tiling;  ///< Without one, a library runs the convolution.
  bool fuses_prologue = false;   ///< Otherwise the activations are computed first, by a launch of their own.
  bool library_fuses_epilogue = false;
  bool defers_epilogue = false;  ///< Our kernel stores its result, and a launch of its own runs the epilogue.

  bool fuses_epilogue() const { return tiling ? !defers_epilogue : library_fuses_epilogue; }
};

struct RouteRequest {
  ConvProblem problem;
  ConvPass pass = ConvPass::Forward;
  Device device = Device::CPU;
  bool has_prologue = false;
  bool library_can_fuse = false;
  std::string fusions;  ///< Names the prologue and the epilogue, which are part of the tuning key.
  bool has_smooth_prologue = false;
  bool has_smooth_epilogue = false;
  int side_inputs = 0;          ///< How many tensors the epilogue reads besides the convolution's result.
  bool serves_moments = false;  ///< As in ConvOperands. A data gradient then has JoinedOperands.
  bool is_fp8 = false;
  bool takes_statistics = false;  ///< The epilogue's pass is ChainStatistics.
  bool needs_exact_sums = false;  ///< An FP8 weight gradient must keep all of FP32's digits.
};

/// Whether the project's own kernels, or their stand-ins on the CPU, may take the problem under the present settings.
bool may_use_own_kernels(const ConvProblem& problem, Device device);

/// The first time that a GPU meets a request, `submit_trial` is called with each candidate to submit its launches for
/// timing. A problem that suits the depthwise kernels takes a DepthwiseTiling in all passes.
template <class Tiling>
const Route<Tiling>& choose_route(const RouteRequest& request,
                                  const std::function<void(const Route<Tiling>&)>& submit_trial);

}  // namespace halftone::detail
