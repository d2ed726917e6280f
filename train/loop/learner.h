// A model with its optimizer, AMP state and data, which trains one step at a time.
#pragma once

#include <halftone/core/capture.h>
#include <halftone/core/checkpoint.h>
#include <halftone/optim/ema.h>

#include "train/setup/run_config.h"

namespace halftone::train {

class Learner {
 public:
  /// If `config` has no data, the only use is to plan train_on().
  Learner(const TrainOptions& options, const RunConfig& config, const Warn& warn);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  /// The feed's inputs for each batch that a step accumulates.
  using Batches = std::vector<std::vector<Tensor>>;
  /// Loads those of the next step. It changes nothing else, so the run can still be saved if a file is unreadable.
  Batches load() { return load(done_); }
  /// Queues the next step.
  void step(const Batches& batches);
  void step() { step(load()); }
  /// What the captured step does with a batch.
  void train_on(const std::vector<Tensor>& batch);

  /// Whether the recipe is timed by airbench's rules: after warm_up(), and with only the last evaluation.
  bool is_raced() const { return !feed_->warm_up_steps().empty(); }
  /// Captures and autotunes the steps and `evaluate` before the clock starts, then restores all state.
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

  Module& model() { return model_; }
  Amp& amp() { return amp_; }
  /// The first group's rate in the latest step.
  double lr() const;
  /// The weights to publish: the average, if there is one.
  StateDict weights() const { return ema_ ? ema_->state_dict() : model_.state_dict(); }
  /// Runs `use` while the model holds those weights.
  void with_weights(const std::function<void()>& use);
  MemoryReport memory();
  /// Measures the time to load one step's batches, with the device otherwise idle.
  double loading_seconds();

  Checkpoint checkpoint() const;
  /// A run that `is_extended` keeps the schedule that it was made with now, and not the saved one.
  void restore(const Checkpoint& checkpoint, const std::string& path, bool is_extended = false);

 private:
  Batches load(std::int64_t step);

  const Recipe& recipe_;
  std::int64_t steps_per_epoch_;
  LossOptions loss_options_;
  std::unique_ptr<Feed> feed_;
  std::set<std::string> backbone_;
  std::unique_ptr<Module> own_model_;  ///< Null for fit(), whose caller owns the model.
  Module& model_;
  Optimizer optimizer_;
  Amp amp_;
  std::optional<Ema> ema_;
  Tensor losses_;
  detail::PlanCache plans_;
  std::int64_t done_ = 0;
};

}  // namespace halftone::train
