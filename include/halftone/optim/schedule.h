// A schedule gives the factor on every group's learning rate at each step. It is tabulated and kept on the device,
// where only applied steps advance it. Past its end the last factor holds.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace halftone {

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

  const std::vector<float>& factors() const { return factors_; }

 private:
  std::vector<float> factors_;
};

}  // namespace halftone
