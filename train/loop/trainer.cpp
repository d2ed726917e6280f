#include "train/loop/trainer.h"

#include "core/base/portable.h"
#include "core/comm/collective.h"
#include "core/io/stop_signal.h"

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
    const detail::BatchStopSignal stop;
    const int64_t first = done();
    const int64_t end = std::min(config.steps, options.stop_after.value_or(config.steps));
    if (learner.is_raced() && options.execution.device == Device::CUDA && first == 0) {
      learner.warm_up([this] { evaluate(); });
      timer.since_flush = {};
    }
    try {
      // A run that failed while it scored an epoch was saved without that epoch's line.
      if (first > 0 && ends_epoch() && (history.epochs.empty() || history.epochs.back().at("steps") != first))
        end_epoch();
      while (done() < end && signal == 0 && !is_called_off && !is_out_of_patience()) advance(stop);
    } catch (const NotFinite& problem) {
      // Skipped steps leave the weights intact, so the run is saved and can be resumed at another precision.
      save_after(problem);
      throw;
    }
    if (done() > first) timer.flush();
    log_events();
    finish(signal != 0 && done() < end && !is_out_of_patience());
    // Once a rank leaves this function another signal kills it, and its launcher then kills rank 0 as it saves.
    if (signal != 0) all_gather({signal});
  }

  int64_t done() const { return learner.steps_done(); }
  int64_t epoch() const { return detail::ceil_div(done(), config.steps_per_epoch); }
  int64_t epochs() const { return detail::ceil_div(config.steps, config.steps_per_epoch); }
  bool ends_epoch() const { return done() % config.steps_per_epoch == 0 || done() == config.steps; }
  std::string progress_text(const char* word) const {
    return fmt::format("{} at step {} of {}.", word, done(), config.steps);
  }

  /// It follows from the history alone, so a resumed run stays stopped unless it is given more patience.
  bool is_out_of_patience() const {
    const Record& best = state.outcome.best;
    if (options.patience == 0 || best.is_null() || done() == config.steps) return false;
    const Record& latest = history.epochs.back();
    // Epochs at a smaller size than the scored one do not count.
    const int64_t since = std::max(best.at("epoch").get<int64_t>(), std::ssize(config.recipe.augment.growth));
    return latest.at("steps") == done() && latest.contains("samples") && epoch() - since >= options.patience;
  }

  void save_after(const std::exception& problem) {
    if (take_folder) return;
    try {
      log_events();
      state.save(std::string("Stopped. ") + problem.what() + ".");
      observer.note(fmt::format("The run is saved after step {}", done()));
    } catch (const Error& failure) {
      observer.warn(fmt::format("{}. The last checkpoint stays as it is", failure.what()));
    }
  }

  /// For work that leaves the learner intact if it fails. Ranks can only save together.
  void saving_on_failure(const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& problem) {
      if (detail::joined_size() == 1 || dynamic_cast<const SharedError*>(&problem) != nullptr) save_after(problem);
      throw;
    }
  }

  /// A rank that cannot read its batch repeats the one before, because the others are already waiting for its
  /// gradients. They all stop at the next report.
  Learner::Batches next_batches() {
    if (detail::joined_size() == 1) {
      Learner::Batches batches;
      saving_on_failure([&] { batches = learner.load(); });
      return batches;
    }
    const bool is_first = latest_batches.empty();
    try {
      latest_batches = learner.load();
    } catch (const Error&) {
      if (!loading_failure) loading_failure = std::current_exception();
    }
    // There is no batch to repeat yet, so here they agree at once.
    if (is_first) saving_on_failure([&] { rethrow_on_all_ranks(loading_failure); });
    return latest_batches;
  }

  void advance(const StopSignal& stop) {
    learner.step(next_batches());
    ++timer.queued_steps;
    const bool replaces_run = static_cast<bool>(take_folder);
    if (replaces_run) {
      synchronize();
      std::exchange(take_folder, {})();
    }
    const int64_t point_interval = std::clamp<int64_t>(config.steps / kFewestPoints, 1, kMostStepsBetweenPoints);
    if (ends_epoch() || (!learner.is_raced() && done() % point_interval == 0)) log_point();
    const bool reports = ends_epoch() || done() >= next_report;
    if (reports) report();
    if (ends_epoch()) end_epoch();
    // Each rank has its own clock and signals, yet all must stop and save at the same step. They agree at a report,
    // when they wait for the device anyway: any rank's signal or failure counts, and rank 0's clock.
    if (!reports && detail::joined_size() > 1) return;
    // The run that was replaced may have held the starting weights, without which this one could not start over.
    const bool is_due = replaces_run || since_checkpoint.seconds() >= options.checkpoint_seconds;
    const std::vector<int64_t> all = all_gather({stop.received(), loading_failure != nullptr, next_report, is_due});
    bool has_failed = false;
    for (std::size_t i = 0; i < all.size(); i += 4) {
      signal = std::max(signal, all[i]);
      has_failed |= all[i + 1] != 0;
    }
    if (has_failed) saving_on_failure([&] { rethrow_on_all_ranks(loading_failure); });
    next_report = all[2];
    if (all[3] != 0 && done() < config.steps) {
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
    history.points.push_back({{"steps", done()},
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
      history.events.push_back(std::move(record));
    }
  }

  Record evaluate() {
    Record scores;
    learner.with_weights([&] { scores = scorer.run(); });
    return scores;
  }

  void score() {
    saving_on_failure([&] { state.outcome.scores = evaluate(); });
    state.scored_steps = done();
  }

  /// Of equal scores the earliest is the best.
  bool is_best(const Record& scored) const {
    const std::string key = scorer.deciding_key();
    const double value = number_in(scored, key.c_str());
    // The key is missing if the data has gained or lost a validation split since.
    const double so_far = number_in(state.outcome.best, key.c_str());
    if (!std::isfinite(value) || std::isnan(so_far)) return std::isfinite(value);
    return state.outcome.headline.higher_is_better ? value > so_far : value < so_far;
  }

  void warn_unless_finite(const Record& scored) {
    const std::string key = scorer.deciding_key();
    if (std::isfinite(number_in(scored, key.c_str())) || std::exchange(has_warned_of_score, true)) return;
    observer.warn(fmt::format("{} is not finite after epoch {}, and such an epoch cannot be the best{}", key, epoch(),
                              state.outcome.best.is_null()
                                  ? ". Until one is, there is no best.safetensors, and patience does not end the run"
                                  : ""));
  }

  void end_epoch() {
    const bool is_scored = epoch() % options.eval_every == 0 || done() == config.steps;
    if (is_scored) score();
    const AmpStatus status = learner.amp().status();
    Record record{{"epoch", epoch()},
                  {"steps", done()},
                  {"train_loss", rounded(std::exchange(state.epoch_losses, {}).mean(), 6)}};
    if (is_scored) record.update(brief_scores(state.outcome.scores));
    const double eval_seconds = timer.since_flush.seconds();
    if (!learner.is_raced() || done() == config.steps) timer.run_seconds += eval_seconds;
    const StepTimer::Span pace = std::exchange(timer.steady_in_epoch, {});
    record.update(
        {{"lr", learner.lr()},
         {"loss_scale", status.loss_scale},
         {"skipped_steps", status.skipped_steps},
         {"train_seconds", rounded(std::exchange(timer.epoch_seconds, 0), 4)},
         {"eval_seconds", rounded(eval_seconds, 4)},
         {"images_per_second", rounded(static_cast<double>(config.images_per_step()) * pace.steps / pace.seconds, 1)},
         {"time", unix_time()}});
    history.epochs.push_back(record);
    if (is_scored && is_best(record)) state.keep_as_best(record);
    state.extend_logs();
    observer.epoch_done(record, state.outcome.headline);
    if (is_scored) warn_unless_finite(record);
    if (observer.wants_stop) ask_observer(record);
    timer.since_flush = {};
  }

  void ask_observer(const Record& record) {
    std::exception_ptr failure;
    bool wants_stop = false;
    try {
      wants_stop = observer.wants_stop(record);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    saving_on_failure([&] { rethrow_on_all_ranks(failure); });
    is_called_off = std::ranges::max(all_gather({wants_stop})) != 0;
  }

  void measure_loading() {
    const double step_ms = 1000 * timer.steady.seconds / timer.steady.steps;
    state.timings = {{"step_ms", rounded(step_ms, 3)}};
    try {
      const double data_ms = std::min(1000 * learner.loading_seconds(), step_ms);
      state.timings.update({{"data_ms", rounded(data_ms, 3)}, {"compute_ms", rounded(step_ms - data_ms, 3)}});
    } catch (const Error& problem) {
      // These batches are not trained on, so a bad file among them must not cost the run.
      observer.warn(problem.what());
    }
  }

  void finish(bool is_interrupted) {
    Outcome& outcome = state.outcome;
    const AmpStatus status = learner.amp().status();
    const bool stops_early = is_out_of_patience();
    outcome.result.update({{"steps", done()},
                           {"skipped_steps", status.skipped_steps},
                           {"loss_scale", status.loss_scale},
                           {"seconds", rounded(timer.run_seconds, 3)},
                           {"finished", done() == config.steps || stops_early},
                           {"stopped_early", stops_early}});
    if (is_interrupted) {
      outcome.result["signal"] = signal;
    } else {
      if (state.scored_steps != done()) score();
      if (timer.steady.steps > 0) measure_loading();
      outcome.result.update(outcome.scores);
      outcome.result.update(state.timings);
    }
    if (!outcome.best.is_null()) {
      const Record score = outcome.best.value(scorer.deciding_key(), Record());
      outcome.result.update({{"best_epoch", outcome.best.at("epoch")}, {"best_score", score}});
    }
    state.publish(stops_early ? fmt::format("Stopped early after {} steps, without a better score for {} epochs.",
                                            done(), epoch() - outcome.best.at("epoch").get<int64_t>())
                  : done() == config.steps ? fmt::format("Finished after {} steps.", done())
                                           : progress_text("Stopped"));
  }

  const TrainOptions& options;
  const RunConfig& config;
  Learner& learner;
  Scorer& scorer;
  RunState& state;
  const TrainObserver& observer;
  std::function<void()> take_folder;
  StepTimer& timer = state.timer;
  History& history = state.outcome.history;
  int64_t next_report = 0;
  int64_t signal = 0;          ///< Received by any rank.
  bool is_called_off = false;  ///< By any rank's observer.
  bool has_warned_of_score = false;
  Learner::Batches latest_batches{};
  std::exception_ptr loading_failure{};
  Stopwatch since_checkpoint{};
};

}  // namespace

void run_steps(const TrainOptions& options, const RunConfig& config, Learner& learner, Scorer& scorer, RunState& state,
               const TrainObserver& observer, std::function<void()> take_folder) {
  Trainer{options, config, learner, scorer, state, observer, std::move(take_folder)}.run();
}

}  // namespace halftone::train
