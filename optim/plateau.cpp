#include <halftone/optim/plateau.h>

#include <bit>

#include "core/io/state.h"
#include "core/launch/recorder.h"
#include "optim/optimizer_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kPlateau = "ReduceLROnPlateau";

}  // namespace

ReduceLROnPlateau::ReduceLROnPlateau(const Optimizer& optimizer, const PlateauOptions& options)
    : optimizer_(optimizer), options_(options), best_(options.higher_is_better ? -INFINITY : INFINITY) {
  if (!(options.factor > 0 && options.factor < 1))
    fail(kPlateau, "the factor must be between 0 and 1, but is {}", options.factor);
  if (!(options.patience >= 0 && options.cooldown >= 0 && options.threshold >= 0 && options.min_lr >= 0)) {
    fail(kPlateau, "patience, cooldown, threshold and min_lr must not be negative");
  }
}

bool ReduceLROnPlateau::step(double metric) {
  forbid_in_capture(kPlateau, "judging a metric");
  const bool improved =
      options_.higher_is_better ? metric > best_ * (1 + options_.threshold) : metric < best_ * (1 - options_.threshold);
  if (improved) best_ = metric;
  bad_steps_ = improved || cooldown_left_ > 0 ? 0 : bad_steps_ + 1;
  cooldown_left_ = greater<int64_t>(cooldown_left_ - 1, 0);
  if (bad_steps_ <= options_.patience) return false;

  bad_steps_ = 0;
  cooldown_left_ = options_.cooldown;
  OptimizerImpl& optimizer = *OptimizerImpl::of(optimizer_);
  bool lowered = false;
  for (std::size_t group = 0; group < optimizer.group_count(); ++group) {
    constexpr double kSmallestChange = 1e-8;  // As in PyTorch.
    const double rate = optimizer.base_lr(group);
    const double lower = greater(rate * options_.factor, options_.min_lr);
    if (rate - lower <= kSmallestChange) continue;
    optimizer.set_lr(lower, group);
    lowered = true;
  }
  return lowered;
}

StateDict ReduceLROnPlateau::state_dict() const {
  // No tensor holds a double, so the best metric is saved as its bits.
  return {{"best_bits", integer_entry(std::bit_cast<int64_t>(best_))},
          {"bad_steps", integer_entry(bad_steps_)},
          {"cooldown_left", integer_entry(cooldown_left_)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  const auto best = std::bit_cast<double>(read_entry(kPlateau, state, "best_bits", {}).item<int64_t>());
  const int64_t bad_steps = read_count(kPlateau, state, "bad_steps");
  cooldown_left_ = read_count(kPlateau, state, "cooldown_left");
  bad_steps_ = bad_steps;
  best_ = best;
}

}  // namespace halftone
