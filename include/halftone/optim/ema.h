#pragma once

#include <halftone/core/module.h>
#include <halftone/optim/optimizer.h>

namespace halftone {

namespace detail {
class WeightAverage;
}

struct EmaOptions {
  double decay = 0.999;
  /// Uses min(decay, (1 + t) / (10 + t)) at the optimizer's step t, so that the initial weights fade quickly.
  bool warm_up = false;
};

/// An exponential moving average, in FP32, of a model's parameters and floating buffers. While it lives it follows
/// every applied step of the optimizer by itself, inside a captured step too.
class Ema {
 public:
  Ema(const Module& model, Optimizer& optimizer, const EmaOptions& options = {});

  /// Under the model's names: load it into a model to use it.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  std::shared_ptr<detail::WeightAverage> average_;
};

}  // namespace halftone
