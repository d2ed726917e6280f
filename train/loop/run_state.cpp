#include "train/loop/run_state.h"

#include <halftone/core/safetensors.h>

#include "core/base/files.h"
#include "core/device/memory.h"
#include "core/io/state.h"

namespace halftone::train {
namespace {

constexpr std::pair<const char*, std::vector<MemoryReport::Part> MemoryReport::*> kMemoryLists[] = {
    {"memory_categories", &MemoryReport::categories}, {"memory_layers", &MemoryReport::layers}};

}  // namespace

void RunState::restore(const Checkpoint& checkpoint) {
  const std::string path = folder_.checkpoint_path();
  if (!checkpoint.contains("run")) detail::fail(path, "was not written by halftone train");
  const Record state = parse_record(path, detail::read_text(path, checkpoint.at("run"), "json"));
  require_same_run(path, state.at("settings"), settings_);
  learner_.restore(checkpoint, path);
  outcome.history = {state.at("epochs"), state.at("points"), state.at("events")};
  epoch_losses = {state.at("epoch_loss_sum"), state.at("epoch_loss_count")};
  timer.epoch_seconds = state.at("epoch_seconds");
  timer.run_seconds = state.at("seconds");
  // Resuming a finished run takes no step, so there would be no plan to take the memory report from.
  for (const auto& [key, parts] : kMemoryLists) {
    for (const Record& part : state.at(key)) (outcome.memory.*parts).push_back({part.at(0), part.at(1)});
  }
  outcome.memory.peak_bytes = state.at("peak_bytes");
}

void RunState::write_checkpoint() {
  // Only rank 0 knows whether its last write succeeded.
  if (all_gather({checkpointed_steps_}).front() == learner_.steps_done()) return;
  Checkpoint checkpoint = learner_.checkpoint();
  if (!is_leader()) return;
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
               {"peak_bytes", outcome.memory.peak_bytes}};
  for (const auto& [key, parts] : kMemoryLists) {
    state[key] = Record::array();
    for (const auto& [name, bytes] : outcome.memory.*parts) state[key].push_back(Record::array({name, bytes}));
  }
  checkpoint["run"] = {{"json", detail::text_entry(to_text(state))}};
  save_checkpoint(folder_.checkpoint_path(), checkpoint);
  checkpointed_steps_ = learner_.steps_done();
}

void RunState::save(const std::string& status) {
  write_checkpoint();
  if (!is_leader()) return;
  outcome.result["peak_mib"] = std::llround(detail::in_mib(outcome.memory.peak_bytes));
  folder_.extend_logs(outcome.history);
  detail::write_file_atomically(folder_.report_path(), run_report(outcome, settings_, status));
}

void RunState::publish(RunDescription run) {
  // The checkpoint matters more than the weights, so it goes first in case the disk fills up.
  write_checkpoint();
  const StateDict weights = learner_.weights();
  if (!is_leader()) return;
  for (const Record& event : outcome.history.events) {
    if (event.contains("layer")) run.float_layers.push_back(event.at("layer"));
  }
  folder_.describe(run, settings_);
  save_safetensors(folder_.weights_path(), weights);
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
