#include "train/loop/trainer.h"

#include "core/base/portable.h"
#include "core/comm/collective.h"

namespace halftone::train {
namespace {

using std::int64_t;

/// A progress report or a point of the loss curve waits for the device, which then idles briefly, so both are rationed.
constexpr double kSecondsBetweenReports = 0.25;
constexpr int64_t kFewestPoints = 50;
constexpr int64_t kMostStepsBetweenPoints = 100;

double unix_time() {
  return rounded(std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(), 3);
}

struct Trainer {
  void run() {
    const StopSignal stop;
    const int64_t end = std::min(config.steps, options.stop_after.value_or(config.steps));
    if (is_speedrun() && options.execution.device == Device::CUDA && done() == 0) {
      learner.warm_up([this] { evaluate(); });
      timer.since_flush = {};
    }
    try {
      while (done() < end && signal == 0) advance(stop);
    } catch (const NotFinite& problem) {
      // Skipped steps leave the weights intact, so the run is saved and can be resumed at another precision.
      log_events();
      state.tolerate_full_disk([&] { state.save(std::string("Stopped. ") + problem.what() + "."); });
      throw;
    }
    timer.flush();
    log_events();

    Record& result = state.outcome.result;
    const AmpStatus status = learner.amp().status();
    result.update({{"steps", done()},
                   {"skipped_steps", status.skipped_steps},
                   {"loss_scale", status.loss_scale},
                   {"seconds", rounded(timer.run_seconds, 3)},
                   {"finished", done() == config.steps}});
    if (signal != 0 && done() < end) {
      result["signal"] = signal;
    } else {
      score_and_publish();
    }
    state.save(done() == config.steps ? fmt::format("Finished after {} steps.", done()) : progress_text("Stopped"));
  }

  /// A speed run is timed by airbench's rules: the clock starts after a warm-up, and only the last evaluation counts.
  bool is_speedrun() const { return config.recipe.speedrun.has_value(); }
  int64_t done() const { return learner.steps_done(); }
  int64_t epoch() const { return detail::ceil_div(done(), config.steps_per_epoch); }
  int64_t epochs() const { return detail::ceil_div(config.steps, config.steps_per_epoch); }
  std::string progress_text(const char* word) const {
    return fmt::format("{} at step {} of {}.", word, done(), config.steps);
  }

  void advance(const StopSignal& stop) {
    learner.step();
    ++timer.queued_steps;
    const bool ends_epoch = done() % config.steps_per_epoch == 0 || done() == config.steps;
    const int64_t point_interval = std::clamp<int64_t>(config.steps / kFewestPoints, 1, kMostStepsBetweenPoints);
    if (ends_epoch || (!is_speedrun() && done() % point_interval == 0)) log_point();
    const bool reports = ends_epoch || done() >= next_report;
    if (reports) report();
    if (ends_epoch) end_epoch();
    // Each rank has its own clock and signals, yet all must stop and save at the same step. They agree at a report,
    // when they wait for the device anyway: any rank's signal counts, and rank 0's clock.
    if (!reports && detail::joined_size() > 1) return;
    const bool is_due = since_checkpoint.seconds() >= options.checkpoint_seconds;
    const std::vector<int64_t> all = all_gather({stop.received(), next_report, is_due});
    for (std::size_t i = 0; i < all.size(); i += 3) signal = std::max(signal, all[i]);
    next_report = all[1];
    if (all[2] != 0 && done() < config.steps) {
      timer.flush();
      log_events();
      state.tolerate_full_disk([&] { state.save(progress_text("Running")); });
      since_checkpoint = timer.since_flush = {};
    }
  }

  void report() {
    timer.flush();
    next_report = done() + std::max<int64_t>(std::llround(kSecondsBetweenReports / timer.step_seconds), 1);
    if (timer.steady.steps == 0) return;
    const Learner::LossSum recent = learner.losses();
    observer.progress({epoch(), epochs(), done(), config.steps,
                       (state.epoch_losses.sum + recent.sum) / (state.epoch_losses.count + recent.count),
                       static_cast<double>(config.images_per_step()) / timer.step_seconds,
                       learner.amp().status().loss_scale,
                       static_cast<double>(config.steps - done()) * timer.step_seconds});
  }

  void log_point() {
    const Learner::LossSum recent = learner.losses();
    learner.clear_losses();
    state.epoch_losses = {state.epoch_losses.sum + recent.sum, state.epoch_losses.count + recent.count};
    state.outcome.history.points.push_back({{"steps", done()},
                                            {"train_loss", rounded(recent.mean(), 6)},
                                            {"lr", learner.lr()},
                                            {"loss_scale", learner.amp().status().loss_scale},
                                            {"time", unix_time()}});
    log_events();
    state.extend_logs();
  }

  void log_events() {
    for (const AmpEvent& event : learner.amp().take_events()) {
      Record record{{"steps", event.step},
                    {"event", event_name(event.kind)},
                    {"loss_scale", event.loss_scale},
                    {"time", unix_time()}};
      if (!event.layer.empty()) record["layer"] = event.layer;
      observer.note(fmt::format("step {}: {}", event.step, event_text(record)));
      state.outcome.history.events.push_back(std::move(record));
    }
  }

  Record evaluate() {
    Record score;
    learner.with_weights([&] { score = evaluator.run(); });
    return score;
  }

  void end_epoch() {
    const AmpStatus status = learner.amp().status();
    Record record{{"epoch", epoch()},
                  {"steps", done()},
                  {"train_loss", rounded(std::exchange(state.epoch_losses, {}).mean(), 6)}};
    record.update(evaluate());
    const double eval_seconds = timer.since_flush.seconds();
    if (!is_speedrun() || done() == config.steps) timer.run_seconds += eval_seconds;
    const StepTimer::Span pace = std::exchange(timer.steady_in_epoch, {});
    record.update(
        {{"lr", learner.lr()},
         {"loss_scale", status.loss_scale},
         {"skipped_steps", status.skipped_steps},
         {"train_seconds", rounded(std::exchange(timer.epoch_seconds, 0), 4)},
         {"eval_seconds", rounded(eval_seconds, 4)},
         {"images_per_second", rounded(static_cast<double>(config.images_per_step()) * pace.steps / pace.seconds, 1)},
         {"time", unix_time()}});
    state.outcome.history.epochs.push_back(record);
    state.extend_logs();
    observer.epoch_done(record);
    timer.since_flush = {};
  }

  void score_and_publish() {
    Record& result = state.outcome.result;
    const std::vector<Record>& scored = state.outcome.history.epochs;
    const Record score = !scored.empty() && scored.back().at("steps") == done() ? scored.back() : evaluate();
    for (const char* key : config.task.score_keys()) result[key] = score.at(key);
    if (timer.steady.steps > 0) {
      const double step_ms = 1000 * timer.steady.seconds / timer.steady.steps;
      const double data_ms = std::min(1000 * learner.loading_seconds(), step_ms);
      result.update({{"step_ms", rounded(step_ms, 3)},
                     {"data_ms", rounded(data_ms, 3)},
                     {"compute_ms", rounded(step_ms - data_ms, 3)}});
    }
    RunDescription published = config.run;
    published.float_layers = options.float_layers;
    state.publish(std::move(published));
  }

  const TrainOptions& options;
  const RunConfig& config;
  Learner& learner;
  Evaluator& evaluator;
  RunState& state;
  const TrainObserver& observer;
  StepTimer& timer = state.timer;
  int64_t next_report = 0;
  int64_t signal = 0;  ///< Received by any rank.
  Stopwatch since_checkpoint{};
};

}  // namespace

void run_steps(const TrainOptions& options, const RunConfig& config, Learner& learner, Evaluator& evaluator,
               RunState& state, const TrainObserver& observer) {
  Trainer{options, config, learner, evaluator, state, observer}.run();
}

}  // namespace halftone::train
