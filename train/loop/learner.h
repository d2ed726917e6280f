// A model with its optimizer, AMP state and data, which trains one step at a time.
#pragma once

#include <halftone/core/capture.h>
#include <halftone/core/checkpoint.h>
#include <halftone/optim/ema.h>

#include "train/loop/feed.h"

namespace halftone::train {

class Learner {
 public:
  Learner(const TrainOptions& options, const RunConfig& config, const Warn& warn);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  /// Queues the next step.
  void step();
  /// Captures and autotunes a speed run's steps and `evaluate` before the clock starts, then restores all state.
  void warm_up(const std::function<void()>& evaluate);
  /// Includes the steps that AMP skipped.
  std::int64_t steps_done() const { return done_; }

  struct LossSum {
    double sum = 0;
    double count = 0;

    double mean() const { return sum / count; }
  };
  /// Sums the finite losses since they were last cleared. Waits for the device.
  LossSum losses() const;
  void clear_losses() { losses_.fill_(0); }

  Module& model() { return *model_; }
  Amp& amp() { return amp_; }
  double lr() const { return optimizer_.lr(); }
  /// The weights to publish: the average, if there is one.
  StateDict weights() const { return ema_ ? ema_->state_dict() : model_->state_dict(); }
  /// Runs `use` while the model holds those weights.
  void with_weights(const std::function<void()>& use);
  MemoryReport memory();
  /// Measures the time to load one batch, with the device otherwise idle.
  double loading_seconds();

  Checkpoint checkpoint() const;
  void restore(const Checkpoint& checkpoint, const std::string& path);

 private:
  void train_on(const std::vector<Tensor>& batch);

  const Task& task_;
  const Recipe& recipe_;
  std::int64_t steps_per_epoch_;
  std::unique_ptr<Feed> feed_;
  std::unique_ptr<Module> model_;
  Optimizer optimizer_;
  Amp amp_;
  std::optional<Ema> ema_;
  Tensor losses_;
  detail::PlanCache plans_;
  std::int64_t done_ = 0;
};

}  // namespace halftone::train
