#include "train/loop/training.h"

#include <halftone/core/safetensors.h>

#include <chrono>
#include <set>

#include "core/base/files.h"
#include "core/base/portable.h"
#include "core/comm/collective.h"
#include "core/device/memory.h"
#include "core/io/state.h"
#include "train/base/stopwatch.h"
#include "train/config/data_source.h"
#include "train/loop/learner.h"
#include "train/run/run_folder.h"

namespace halftone::train {
namespace {

using std::int64_t;

/// Each report and each point waits for the device, which then idles for a moment.
constexpr double kSecondsBetweenReports = 0.25;
constexpr int64_t kFewestPoints = 50;
constexpr int64_t kMostStepsBetweenPoints = 100;

double unix_time() {
  return rounded(std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(), 3);
}

/// Runs the steps, and keeps the history and the folder up to date. Every rank does the same but for the writing.
class Trainer {
 public:
  Trainer(const TrainOptions& options, const RunConfig& config, Learner& learner, RunFolder& folder,
          const TrainObserver& observer)
      : options_(options),
        config_(config),
        learner_(learner),
        folder_(folder),
        observer_(observer),
        settings_(settings_of(options, config.recipe, config.steps)),
        evaluator_(config.task.evaluator(
            learner.model(), scored_split(config.data).dataset, config.run,
            // One rank scores a whole batch, which may have been meant for many.
            {.batch_size = std::min(config.recipe.batch_size, recipe_for(options.model).batch_size),
             .cache_bytes = options.cache_bytes})) {
    outcome_.result = result_heading(options.model, options.execution);
    outcome_.result.update({{"data", options.data},
                            {"split", scored_split(config.data).name},
                            {"parameters", parameter_count(learner.model())},
                            {"batch_size", config.recipe.batch_size},
                            {"peak_lr", config.recipe.lr},
                            {"seed", options.seed},
                            {"epochs", epochs()},
                            {"run", folder.path().string()}});
  }

  void restore(const Checkpoint& checkpoint) {
    const std::string path = folder_.checkpoint_path();
    if (!checkpoint.contains("run")) detail::fail(path, "was not written by halftone train");
    const Record state = parse_record(path, detail::read_text(path, checkpoint.at("run"), "json"));
    require_same_run(path, state.at("settings"), settings_);
    learner_.restore(checkpoint, path);
    outcome_.history = {state.at("epochs"), state.at("points"), state.at("events")};
    epoch_losses_ = {state.at("epoch_loss_sum"), state.at("epoch_loss_count")};
    epoch_seconds_ = state.at("epoch_seconds");
    seconds_ = state.at("seconds");
    // A finished run takes no step, and so makes no plan.
    for (const auto& [key, parts] : memory_parts(outcome_.memory)) {
      for (const Record& part : state.at(key)) parts->push_back({part.at(0), part.at(1)});
    }
    outcome_.memory.peak_bytes = state.at("peak_bytes");
  }

  Outcome run() {
    const StopSignal stop;
    const int64_t end = std::min(config_.steps, options_.stop_after.value_or(config_.steps));
    if (is_race() && options_.execution.device == Device::CUDA && done() == 0) {
      learner_.warm_up([this] { evaluate(); });
      uncounted_ = {};
    }
    try {
      while (done() < end && signal_ == 0) advance(stop);
    } catch (const NotFinite& problem) {
      // The skipped steps have left the weights as they were, so the run can go on with a remedy.
      log_events();
      unless_disk_fails([&] { save(std::string("Stopped. ") + problem.what() + "."); });
      throw;
    }
    count_seconds();
    log_events();

    Record& result = outcome_.result;
    const AmpStatus status = learner_.amp().status();
    result.update({{"steps", done()},
                   {"skipped_steps", status.skipped_steps},
                   {"loss_scale", status.loss_scale},
                   {"seconds", rounded(seconds_, 3)},
                   {"finished", done() == config_.steps}});
    if (signal_ != 0 && done() < end) {
      result["signal"] = signal_;
    } else {
      score_and_publish();
    }
    save(done() == config_.steps ? fmt::format("Finished after {} steps.", done()) : progress_text("Stopped"));
    return std::move(outcome_);
  }

 private:
  static std::vector<std::pair<const char*, std::vector<MemoryReport::Part>*>> memory_parts(MemoryReport& memory) {
    return {{"memory_categories", &memory.categories}, {"memory_layers", &memory.layers}};
  }

  /// Timed by airbench's rules: after a warm-up, and with only the last evaluation. It waits only at an epoch's end.
  bool is_race() const { return config_.recipe.speedrun.has_value(); }
  int64_t done() const { return learner_.steps_done(); }
  int64_t epoch() const { return detail::ceil_div(done(), config_.steps_per_epoch); }
  int64_t epochs() const { return detail::ceil_div(config_.steps, config_.steps_per_epoch); }
  std::string progress_text(const char* state) const {
    return fmt::format("{} at step {} of {}.", state, done(), config_.steps);
  }

  void advance(const StopSignal& stop) {
    learner_.step();
    ++uncounted_steps_;
    const bool ends_epoch = done() % config_.steps_per_epoch == 0 || done() == config_.steps;
    const int64_t point_interval = std::clamp<int64_t>(config_.steps / kFewestPoints, 1, kMostStepsBetweenPoints);
    if (ends_epoch || (!is_race() && done() % point_interval == 0)) log_point();
    const bool reports = ends_epoch || done() >= next_report_;
    if (reports) report();
    if (ends_epoch) end_epoch();
    // Clocks and signals differ between the ranks, so these agree on what follows from them, when they wait anyway.
    if (!reports && detail::joined_size() > 1) return;
    enum Note : std::uint8_t { kSignal, kNextReport, kCheckpointIsDue };
    const auto notes =
        compare_notes({stop.received(), next_report_, since_checkpoint_.seconds() >= options_.checkpoint_seconds});
    for (const std::vector<int64_t>& each : notes) signal_ = std::max(signal_, each[kSignal]);
    next_report_ = notes.front()[kNextReport];
    if (notes.front()[kCheckpointIsDue] != 0 && done() < config_.steps) {
      count_seconds();
      log_events();
      unless_disk_fails([&] { save(progress_text("Running")); });
      since_checkpoint_ = uncounted_ = {};
    }
  }

  /// Waits for the queued steps, and books their time.
  void count_seconds() {
    synchronize();
    const double seconds = std::exchange(uncounted_, {}).seconds();
    const auto steps = static_cast<double>(std::exchange(uncounted_steps_, 0));
    seconds_ += seconds;
    epoch_seconds_ += seconds;
    // The first step also records and tunes.
    if (steps == 0 || std::exchange(is_first_count_, false)) return;
    step_seconds_ = steady_steps_ == 0 ? seconds / steps : 0.8 * step_seconds_ + 0.2 * seconds / steps;
    steady_steps_ += steps;
    steady_seconds_ += seconds;
    epoch_pace_ = {epoch_pace_.steps + steps, epoch_pace_.seconds + seconds};
  }

  void report() {
    count_seconds();
    next_report_ = done() + std::max<int64_t>(std::llround(kSecondsBetweenReports / step_seconds_), 1);
    if (steady_steps_ == 0) return;
    const Learner::LossSum recent = learner_.losses();
    observer_.progress({epoch(), epochs(), done(), config_.steps,
                        (epoch_losses_.sum + recent.sum) / (epoch_losses_.count + recent.count),
                        static_cast<double>(config_.images_per_step()) / step_seconds_,
                        learner_.amp().status().loss_scale,
                        static_cast<double>(config_.steps - done()) * step_seconds_});
  }

  void log_point() {
    const Learner::LossSum recent = learner_.losses();
    learner_.clear_losses();
    epoch_losses_ = {epoch_losses_.sum + recent.sum, epoch_losses_.count + recent.count};
    outcome_.history.points.push_back({{"steps", done()},
                                       {"train_loss", rounded(recent.mean(), 6)},
                                       {"lr", learner_.lr()},
                                       {"loss_scale", learner_.amp().status().loss_scale},
                                       {"time", unix_time()}});
    log_events();
    extend_logs();
  }

  void log_events() {
    for (const AmpEvent& event : learner_.amp().take_events()) {
      Record record{{"steps", event.step},
                    {"event", event_name(event.kind)},
                    {"loss_scale", event.loss_scale},
                    {"time", unix_time()}};
      if (!event.layer.empty()) record["layer"] = event.layer;
      observer_.note(fmt::format("step {}: {}", event.step, event_text(record)));
      outcome_.history.events.push_back(std::move(record));
    }
  }

  void extend_logs() {
    if (is_leader()) unless_disk_fails([&] { folder_.extend_logs(outcome_.history); });
  }

  Record evaluate() {
    Record score;
    learner_.with_weights([&] { score = evaluator_->run(); });
    return score;
  }

  void end_epoch() {
    const AmpStatus status = learner_.amp().status();
    Record record{
        {"epoch", epoch()}, {"steps", done()}, {"train_loss", rounded(std::exchange(epoch_losses_, {}).mean(), 6)}};
    record.update(evaluate());
    const double eval_seconds = uncounted_.seconds();
    if (!is_race() || done() == config_.steps) seconds_ += eval_seconds;
    const Pace pace = std::exchange(epoch_pace_, {});
    record.update(
        {{"lr", learner_.lr()},
         {"loss_scale", status.loss_scale},
         {"skipped_steps", status.skipped_steps},
         {"train_seconds", rounded(std::exchange(epoch_seconds_, 0), 4)},
         {"eval_seconds", rounded(eval_seconds, 4)},
         {"images_per_second", rounded(static_cast<double>(config_.images_per_step()) * pace.steps / pace.seconds, 1)},
         {"time", unix_time()}});
    outcome_.history.epochs.push_back(record);
    extend_logs();
    observer_.epoch_done(record);
    uncounted_ = {};
  }

  void score_and_publish() {
    Record& result = outcome_.result;
    const std::vector<Record>& scored = outcome_.history.epochs;
    const Record score = !scored.empty() && scored.back().at("steps") == done() ? scored.back() : evaluate();
    for (const char* key : config_.task.score_keys()) result[key] = score.at(key);
    if (steady_steps_ > 0) {
      const double step_ms = 1000 * steady_seconds_ / steady_steps_;
      const double data_ms = std::min(1000 * learner_.loading_seconds(), step_ms);
      result.update({{"step_ms", rounded(step_ms, 3)},
                     {"data_ms", rounded(data_ms, 3)},
                     {"compute_ms", rounded(step_ms - data_ms, 3)}});
    }
    // The checkpoint matters more, so it gets the disk's last room.
    write_checkpoint();
    const StateDict weights = learner_.weights();
    if (!is_leader()) return;
    RunDescription run = config_.run;
    run.float_layers = options_.float_layers;
    for (const Record& event : outcome_.history.events) {
      if (event.contains("layer")) run.float_layers.push_back(event.at("layer"));
    }
    folder_.describe(run, settings_);
    save_safetensors(folder_.weights_path(), weights);
  }

  void write_checkpoint() {
    // Only the leader knows whether its last write went through.
    if (compare_notes({checkpointed_steps_}).front().front() == done()) return;
    // Sharded state comes from all ranks.
    Checkpoint checkpoint = learner_.checkpoint();
    if (!is_leader()) return;
    if (MemoryReport planned = learner_.memory(); planned.peak_bytes > 0) outcome_.memory = std::move(planned);
    const History& history = outcome_.history;
    Record state{{"settings", settings_},
                 {"epochs", history.epochs},
                 {"points", history.points},
                 {"events", history.events},
                 {"epoch_loss_sum", epoch_losses_.sum},
                 {"epoch_loss_count", epoch_losses_.count},
                 {"epoch_seconds", epoch_seconds_},
                 {"seconds", seconds_},
                 {"peak_bytes", outcome_.memory.peak_bytes}};
    for (const auto& [key, parts] : memory_parts(outcome_.memory)) {
      state[key] = Record::array();
      for (const auto& [name, bytes] : *parts) state[key].push_back(Record::array({name, bytes}));
    }
    checkpoint["run"] = {{"json", detail::text_entry(to_text(state))}};
    save_checkpoint(folder_.checkpoint_path(), checkpoint);
    checkpointed_steps_ = done();
  }

  void save(const std::string& status) {
    write_checkpoint();
    if (!is_leader()) return;
    outcome_.result["peak_mib"] = std::llround(detail::in_mib(outcome_.memory.peak_bytes));
    folder_.extend_logs(outcome_.history);
    detail::write_file_atomically(folder_.report_path(), run_report(outcome_, settings_, status));
  }

  /// Stopping would lose the work since the last checkpoint, and there may be room again by the next.
  void unless_disk_fails(const std::function<void()>& write) {
    try {
      write();
    } catch (const detail::WriteError& problem) {
      if (disk_warnings_.insert(problem.what()).second) {
        observer_.warn(fmt::format("{}. The last checkpoint stays as it is", problem.what()));
      }
    }
  }

  const TrainOptions& options_;
  const RunConfig& config_;
  Learner& learner_;
  RunFolder& folder_;
  const TrainObserver& observer_;
  Record settings_;
  std::unique_ptr<Evaluator> evaluator_;
  Outcome outcome_;

  Learner::LossSum epoch_losses_;  ///< Up to the latest point.
  double epoch_seconds_ = 0;
  double seconds_ = 0;  ///< Of training and evaluating, in all of the run's processes.

  Stopwatch uncounted_;
  int64_t uncounted_steps_ = 0;
  bool is_first_count_ = true;
  double steady_seconds_ = 0;
  double steady_steps_ = 0;
  struct Pace {
    double steps = 0;
    double seconds = 0;
  };
  Pace epoch_pace_;  ///< The steady steps of this epoch.
  double step_seconds_ = 1;
  int64_t next_report_ = 0;
  int64_t signal_ = 0;  ///< Received by any rank.
  Stopwatch since_checkpoint_;
  int64_t checkpointed_steps_ = -1;
  std::set<std::string> disk_warnings_;
};

}  // namespace

Outcome train_model(const TrainOptions& options, const TrainObserver& observer) {
  const Execution& execution = options.execution;
  recipe_for(options.model);
  execution.activate();
  RunFolder folder(options.out);
  std::optional<Checkpoint> checkpoint;
  if (options.resume) {
    if (is_leader()) folder.claim();
    if (std::filesystem::exists(folder.checkpoint_path())) checkpoint = load_checkpoint(folder.checkpoint_path());
  } else if (!options.out.empty() && is_leader()) {
    folder.require_available(options.overwrite);
  }

  RunConfig config(options, observer.warn);
  const Record settings = settings_of(options, config.recipe, config.steps);
  if (options.resume) {
    config.run = folder.description();
    config.run.require_same_kind(config.data.train, options.data);
    require_same_run(options.out, folder.settings(), settings);
  }
  TrainOptions start = options;
  if (checkpoint) start.weights.clear();
  Learner learner(start, config, observer.warn);

  if (!options.resume && is_leader()) {
    if (options.out.empty()) folder = RunFolder::fresh(options.model);
    folder.require_available(options.overwrite);
    folder.create(config.run, settings);
  }
  Trainer trainer(options, config, learner, folder, observer);
  if (checkpoint) trainer.restore(*checkpoint);
  checkpoint.reset();
  const auto positions = compare_notes({learner.steps_done()});
  if (positions.front().front() != learner.steps_done()) {
    detail::fail(options.out, "rank 0 resumes after step {}, and rank {} after step {}. All must see the same folder",
                 positions.front().front(), detail::joined_rank(), learner.steps_done());
  }
  if (options.resume && is_leader() && folder.settings() != settings) folder.describe(config.run, settings);

  const RunDescription& run = config.run;
  observer.note(
      fmt::format("{} {} at {} ({}) on {}{}: {} images of {} in {} classes, {} steps of {}{}, into {}",
                  options.resume ? fmt::format("Resuming after step {} of", learner.steps_done()) : "Training",
                  options.model, name_of(execution.level), execution.dtype_name(), hardware_name(execution.device),
                  positions.size() > 1 ? fmt::format(", {} ranks", positions.size()) : "", config.data.train.size(),
                  run.height > 0 ? fmt::format("{}x{}x{}", run.channels, run.height, run.width) : "mixed sizes",
                  run.class_names.size() - (run.detector ? 1 : 0), config.steps, config.recipe.batch_size,
                  run.few_shot ? fmt::format(" {}-way {}-shot episodes", run.few_shot->ways, run.few_shot->shots) : "",
                  folder.path().string()));
  return trainer.run();
}

NumericsReport inspect_numerics(const TrainOptions& options, const TrainObserver& observer) {
  // Long enough for the loss scale to come down to where it will stay.
  constexpr int64_t kUsualSteps = 20;
  constexpr int64_t kInspectedSteps = 3;
  options.execution.activate();
  TrainOptions whole_recipe = options;
  whole_recipe.steps.reset();
  const RunConfig config(whole_recipe, observer.warn);
  Learner learner(options, config, observer.warn);
  const int64_t steps = options.steps.value_or(kUsualSteps);
  while (learner.steps_done() < steps - kInspectedSteps) learner.step();
  return learner.amp().inspect([&] {
    while (learner.steps_done() < steps) learner.step();
  });
}

}  // namespace halftone::train
