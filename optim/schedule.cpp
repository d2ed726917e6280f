#include <halftone/optim/schedule.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/base/check.h"

namespace halftone {
namespace {

using detail::fail;

/// `decay` takes the share of the steps after the warm-up that have passed.
Schedule after_warmup(std::int64_t steps, std::int64_t warmup, const std::function<double(double)>& decay) {
  if (steps > 0 && (warmup < 0 || warmup > steps))
    fail("Schedule", "a warm-up of {} does not fit {} steps", warmup, steps);
  return {steps, [&](std::int64_t step) {
            if (step < warmup) return static_cast<double>(step + 1) / static_cast<double>(warmup);
            return decay(static_cast<double>(step - warmup) / static_cast<double>(steps - warmup));
          }};
}

}  // namespace

Schedule::Schedule(std::int64_t steps, const std::function<double(std::int64_t)>& factor) {
  if (steps < 1 || steps > 1 << 28) fail("Schedule", "the number of steps must be from 1 to 2^28, but is {}", steps);
  factors_.reserve(steps);
  for (std::int64_t step = 0; step < steps; ++step) {
    const double value = factor(step);
    if (!(value >= 0 && std::isfinite(value))) fail("Schedule", "the factor of step {} is {}", step, value);
    factors_.push_back(static_cast<float>(value));
  }
}

Schedule Schedule::linear(std::int64_t steps, std::int64_t warmup) { return polynomial(steps, 1, warmup); }

Schedule Schedule::cosine(std::int64_t steps, std::int64_t warmup) {
  return after_warmup(steps, warmup, [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

Schedule Schedule::polynomial(std::int64_t steps, double power, std::int64_t warmup) {
  return after_warmup(steps, warmup, [power](double done) { return std::pow(1 - done, power); });
}

Schedule Schedule::one_cycle(std::int64_t steps, const OneCycleOptions& options) {
  const auto is_share = [](double value) { return value >= 0 && value < 1; };
  if (!is_share(options.pct_start) || !is_share(options.base_momentum) || !is_share(options.max_momentum) ||
      !(options.div_factor > 0 && options.final_div_factor > 0)) {
    fail("Schedule", "one_cycle needs pct_start and both momenta in [0, 1), and positive div factors");
  }
  const double peak = options.pct_start * static_cast<double>(steps) - 1;
  const auto cycle = [&](double first, double middle, double last) {
    return Schedule(steps, [&](std::int64_t step) {
      const auto time = static_cast<double>(step);
      const bool rises = time < peak;
      const double done = rises ? time / peak : (time - peak) / (static_cast<double>(steps - 1) - peak);
      return std::lerp(rises ? first : middle, rises ? middle : last, (1 - std::cos(std::numbers::pi * done)) / 2);
    });
  };
  Schedule schedule = cycle(1 / options.div_factor, 1, 1 / options.div_factor / options.final_div_factor);
  if (options.cycle_momentum)
    schedule.momenta_ = cycle(options.max_momentum, options.base_momentum, options.max_momentum).factors_;
  return schedule;
}

Schedule Schedule::multi_step(const std::vector<std::int64_t>& milestones, double gamma) {
  std::int64_t last = 0;
  for (const std::int64_t milestone : milestones) {
    if (milestone < 0 || milestone >= 1 << 28) fail("Schedule", "the milestone {} is not from 0 to 2^28", milestone);
    last = std::max(last, milestone);
  }
  return {last + 1, [&](std::int64_t step) {
            const auto is_passed = [step](std::int64_t milestone) { return milestone <= step; };
            return std::pow(gamma, static_cast<double>(std::count_if(milestones.begin(), milestones.end(), is_passed)));
          }};
}

}  // namespace halftone
