// Choosing how a pass runs, together with the steps before and after it.
#pragma once

#include <halftone/core/dtype.h>

#include <functional>

#include "layers/conv/own/tiling.h"

namespace halftone::detail {

template <class Tiling>
struct Route {
  std::string name;
  std::optional<Tiling> tiling;  ///< Without one, a library runs the convolution.
  bool fuses_prologue = false;   ///< Otherwise the activations are computed first, by a launch of their own.
  bool library_fuses_epilogue = false;
};

struct RouteRequest {
  ConvProblem problem;
  ConvPass pass = ConvPass::Forward;
  Device device = Device::CPU;
  bool has_prologue = false;
  bool library_can_fuse = false;
  std::string fusions;  ///< Tells apart whatever else the time depends on.
};

/// `rehearse` submits a route's launches for timing, the first time that a request is met on the GPU.
template <class Tiling>
const Route<Tiling>& choose_route(const RouteRequest& request,
                                  const std::function<void(const Route<Tiling>&)>& rehearse);

}  // namespace halftone::detail
