#pragma once

#include <halftone/optim/optimizer.h>

namespace halftone {

struct PlateauOptions {
  bool higher_is_better = false;  ///< PyTorch's mode="max".
  double factor = 0.1;
  std::int64_t patience = 10;
  double threshold = 1e-4;  ///< A metric must beat the best by this share of it.
  std::int64_t cooldown = 0;
  double min_lr = 0;
};

/// Lowers every group's learning rate when a metric has not improved for more than `patience` calls. A captured step
/// uses the new rate without being recorded again, and a Schedule's factor still applies.
class ReduceLROnPlateau {
 public:
  explicit ReduceLROnPlateau(const Optimizer& optimizer, const PlateauOptions& options = {});

  /// Call it after each validation. Returns whether it lowered a rate.
  bool step(double metric);

  /// The best metric and the counts. The rates are in the optimizer's state.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  Optimizer optimizer_;
  PlateauOptions options_;
  double best_;
  std::int64_t bad_steps_ = 0;
  std::int64_t cooldown_left_ = 0;
};

}  // namespace halftone
