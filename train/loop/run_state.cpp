#include "train/loop/run_state.h"

#include <halftone/core/safetensors.h>

#include "core/base/files.h"
#include "core/device/memory.h"
#include "core/io/state.h"
#include "train/report/classes.h"
#include "train/run/run_weights.h"

namespace halftone::train {
namespace {

constexpr std::pair<const char*, std::vector<MemoryReport::Part> MemoryReport::*> kMemoryLists[] = {
    {"memory_categories", &MemoryReport::categories}, {"memory_layers", &MemoryReport::layers}};

}  // namespace

RunState::RunState(Learner& learner, RunFolder& folder, const RunConfig& config, Record settings, Warn warn)
    : learner_(learner),
      folder_(folder),
      config_(config),
      description_(config.run),
      settings_(std::move(settings)),
      warn_(std::move(warn)) {
  outcome.headline = config.recipe.task->headline();
  outcome.noun = samples_noun(config.run);
}

void RunState::restore(const Checkpoint& checkpoint) {
  const std::string path = folder_.checkpoint_path();
  const Record state = trainer_state_in(checkpoint, path);
  learner_.restore(checkpoint, path, state.at("settings").at("steps") != settings_.at("steps"));
  restored_steps_ = learner_.steps_done();
  outcome.history = {state.at("epochs"), state.at("points"), state.at("events")};
  epoch_losses = {state.at("epoch_loss_sum"), state.at("epoch_loss_count")};
  timer.epoch_seconds = state.at("epoch_seconds");
  timer.run_seconds = state.at("seconds");
  // Resuming a finished run takes no step, so there would be no plan to take the memory report from.
  for (const auto& [key, parts] : kMemoryLists) {
    for (const Record& part : state.at(key)) (outcome.memory.*parts).push_back({part.at(0), part.at(1)});
  }
  outcome.memory.peak_bytes = state.at("peak_bytes");
  // Release 0.1.0 saved none of these.
  outcome.scores = state.value("scores", outcome.scores);
  outcome.best = state.value("best", outcome.best);
  scored_steps = state.value("scored_steps", scored_steps);
  timings = state.value("timings", timings);
  if (checkpoint.contains("best") && is_leader()) best_weights_ = checkpoint.at("best");
}

void RunState::keep_as_best(const Record& epoch) {
  outcome.best = epoch;
  const StateDict weights = learner_.weights();
  if (!is_leader()) return;
  for (const auto& [name, values] : weights) best_weights_[name] = values.to(Device::CPU);
  is_best_written_ = false;
}

void RunState::write_checkpoint() {
  Checkpoint checkpoint = learner_.checkpoint();
  if (!is_leader()) return;
  if (description_.published) {
    // The mark must be gone before a newer checkpoint appears.
    RunDescription unmarked = description_;
    unmarked.published.reset();
    folder_.describe(unmarked, settings_);
    description_ = std::move(unmarked);
  }
  if (MemoryReport planned = learner_.memory(); planned.peak_bytes > 0) outcome.memory = std::move(planned);
  const History& history = outcome.history;
  Record state{{"settings", settings_},
               {"epochs", history.epochs},
               {"points", history.points},
               {"events", history.events},
               {"epoch_loss_sum", epoch_losses.sum},
               {"epoch_loss_count", epoch_losses.count},
               {"epoch_seconds", timer.epoch_seconds},
               {"seconds", timer.run_seconds},
               {"peak_bytes", outcome.memory.peak_bytes},
               {"scores", outcome.scores},
               {"scored_steps", scored_steps},
               {"best", outcome.best},
               {"timings", timings},
               {"stopped_early", outcome.result.value("stopped_early", false)}};
  for (const auto& [key, parts] : kMemoryLists) {
    state[key] = Record::array();
    for (const auto& [name, bytes] : outcome.memory.*parts) state[key].push_back(Record::array({name, bytes}));
  }
  checkpoint["run"] = {{"json", detail::text_entry(to_stored_text(state))}};
  if (!best_weights_.empty()) checkpoint["best"] = best_weights_;
  save_checkpoint(folder_.checkpoint_path(), checkpoint);
}

void RunState::write_best() {
  if (!best_weights_.empty() && !is_best_written_) save_safetensors(folder_.best_path(), best_weights_);
  is_best_written_ = true;
}

void RunState::write_logs_and_report(const std::string& status) {
  outcome.result["peak_mib"] = std::llround(detail::in_mib(outcome.memory.peak_bytes));
  if (outcome.result.value("dtype", "") == "fp8") outcome.result["fp8_share"] = rounded(outcome.memory.fp8_share, 3);
  folder_.extend_logs(outcome.history);
  // Release 0.1.0 kept a finished run's timings only in its report.
  const bool is_unchanged = learner_.steps_done() == restored_steps_ && restored_steps_ == config_.steps;
  std::error_code error;
  if (is_unchanged && outcome.best.is_null() && std::filesystem::exists(folder_.report_path(), error)) return;
  const std::string mistakes = mistakes_section(outcome.scores, scored_split(config_.data).dataset);
  detail::write_file_atomically(folder_.report_path(), run_report(outcome, settings_, status, mistakes));
}

void RunState::save(const std::string& status) {
  write_checkpoint();
  if (!is_leader()) return;
  write_best();
  write_logs_and_report(status);
}

void RunState::publish(const std::string& status) {
  // The checkpoint matters more than the weights, so it goes first in case the disk fills up.
  write_checkpoint();
  const StateDict weights = learner_.weights();
  if (!is_leader()) return;
  save_safetensors(folder_.weights_path(), weights);
  write_best();
  description_.float_layers = with_pinned_layers(settings_.at("float-layer"), outcome.history.events);
  description_.published = {learner_.steps_done(),
                            outcome.best.is_null() ? 0 : outcome.best.at("steps").get<std::int64_t>()};
  folder_.describe(description_, settings_);
  write_logs_and_report(status);
}

void RunState::extend_logs() {
  if (is_leader()) tolerate_full_disk([&] { folder_.extend_logs(outcome.history); });
}

void RunState::tolerate_full_disk(const std::function<void()>& write) {
  try {
    write();
  } catch (const detail::WriteError& problem) {
    if (disk_warnings_.insert(problem.what()).second) {
      warn_(fmt::format("{}. The last checkpoint stays as it is", problem.what()));
    }
  }
}

}  // namespace halftone::train
