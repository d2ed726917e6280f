// A schedule gives the factor on every group's learning rate at each step. It is tabulated and kept on the device,
// where only applied steps advance it. Past its end the last factor holds.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace halftone {

namespace detail {
class OptimizerImpl;
}

struct OneCycleOptions {
  double pct_start = 0.3;         ///< The share of the steps in which the rate rises.
  double div_factor = 25;         ///< The peak over the first rate.
  double final_div_factor = 1e4;  ///< The first rate over the last.
  /// The momentum, or Adam's beta1, falls from the second value to the first while the rate rises, and then goes back.
  bool cycle_momentum = true;
  double base_momentum = 0.85;
  double max_momentum = 0.95;
};

class Schedule {
 public:
  /// Calls `factor` for steps 0 to `steps` - 1, at most 2^28 of them.
  Schedule(std::int64_t steps, const std::function<double(std::int64_t)>& factor);

  // In these three, step t of the first `warmup` has the factor (t + 1) / warmup; the rest fall from 1 towards 0.
  static Schedule linear(std::int64_t steps, std::int64_t warmup = 0);
  static Schedule cosine(std::int64_t steps, std::int64_t warmup = 0);
  static Schedule polynomial(std::int64_t steps, double power, std::int64_t warmup = 0);
  /// Multiplies by `gamma` at each milestone.
  static Schedule multi_step(const std::vector<std::int64_t>& milestones, double gamma = 0.1);
  /// PyTorch's OneCycleLR with cosine annealing. The optimizer's own rate is the peak.
  static Schedule one_cycle(std::int64_t steps, const OneCycleOptions& options = {});

  const std::vector<float>& factors() const { return factors_; }

 private:
  friend class detail::OptimizerImpl;

  std::vector<float> factors_;
  /// One for each step, in place of the optimizer's momentum or beta1. Empty unless the schedule sets them.
  std::vector<float> momenta_;
};

}  // namespace halftone
