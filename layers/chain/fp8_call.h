// One forward pass of a layer that runs in FP8, or is being calibrated. The chain that starts at its output holds it,
// and so knows the sites at which to store that output and its gradients.
#pragma once

#include <optional>

#include "core/fp8/layers.h"
#include "layers/activation/kernel.h"

namespace halftone::detail {

/// Which steps a chain has.
struct ChainForm {
  bool has_bias = false;
  Activation before_norm{};
  bool has_norm = false;
  bool has_addend = false;
  Activation last{};
};

struct Fp8Call {
  /// As it was then. A plan that is recorded only for its memory takes an undecided layer to be in FP8.
  Fp8Layer layer;
  const Fp8Layers* owner = nullptr;  ///< Only to tell its Amp's backward passes from others.
  /// The pass runs in FP16, and backward compares it with FP8.
  bool is_compared = false;

  // What a calibration finds around the layer, so that it can time the same work.
  std::optional<ChainForm> before{};
  bool before_follows_layer = false;  ///< Its source may be in FP8 too.
  bool before_is_epilogue = false;    ///< In FP16 it takes no pass of its own.
  bool shares_input = false;          ///< With an earlier layer, which has it quantised.
  std::optional<ChainForm> after{};
  bool is_normed = false;
  Tensor own_frame{};  ///< The norm's, for this batch alone.

  bool is_calibrating() const { return layer.choice == Fp8Choice::Undecided; }
  /// The gradients' scales suit only those of the layer's own Amp, which have its loss scale. Any other backward pass,
  /// such as grad()'s, stores FP16 and leaves the scales alone.
  bool has_scaled_gradients() const { return owner == nullptr || owner == Fp8Layers::being_trained(); }
  Fp8Site storing_site(Fp8Role role) const {
    return is_compared || (is_gradient(role) && !has_scaled_gradients()) ? Fp8Site{} : layer.storing_site(role);
  }
};

}  // namespace halftone::detail
