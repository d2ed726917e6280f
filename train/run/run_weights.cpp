#include "train/run/run_weights.h"

#include <halftone/core/safetensors.h>

#include "core/base/check.h"
#include "core/io/state.h"

namespace halftone::train {
namespace {

using detail::fail;

[[noreturn]] void fail_without_best(const RunFolder& folder) {
  fail(folder.path().string(),
       "has no best weights, since no epoch has had a finite score, or it was trained by release 0.1.0");
}

}  // namespace

Record trainer_state_in(const Checkpoint& checkpoint, const std::string& path) {
  if (!checkpoint.contains("run")) fail(path, "was not written by halftone train");
  return parse_stored_record(path, detail::read_text(path, checkpoint.at("run"), "json"));
}

std::vector<std::string> with_pinned_layers(std::vector<std::string> given, const std::vector<Record>& events) {
  for (const Record& event : events) {
    if (event.contains("layer")) given.push_back(event.at("layer"));
  }
  return given;
}

RunWeights weights_of(const RunFolder& folder, bool best) {
  RunWeights found{folder.description(), {}, best ? folder.best_path() : folder.weights_path(), {}};
  std::error_code error;
  const bool has_file = std::filesystem::exists(found.path, error);
  if (const std::optional<Published> published = found.run.published; published && has_file) {
    found.steps = best ? published->best_steps : published->steps;
  } else if (const std::string path = folder.checkpoint_path(); std::filesystem::exists(path, error)) {
    Checkpoint checkpoint = load_checkpoint(path);
    const Record state = trainer_state_in(checkpoint, path);
    if (best && !checkpoint.contains("best")) fail_without_best(folder);
    found.steps = best ? state.at("best").at("steps").get<std::int64_t>()
                       : detail::read_count(path, checkpoint["position"], "steps");
    // Release 0.1.0 did not mark what it had published. The file of a run that it finished is the one to use.
    const bool is_old_and_finished = !state.contains("best") && state.at("settings").at("steps") == *found.steps;
    if (!is_old_and_finished || !has_file) {
      found.run.float_layers = with_pinned_layers(state.at("settings").at("float-layer"), state.at("events"));
      found.weights = std::move(checkpoint[best ? "best" : checkpoint.contains("ema") ? "ema" : "model"]);
      found.path = path;
      return found;
    }
  } else if (!has_file) {
    if (best) fail_without_best(folder);
    fail(folder.path().string(), "has no model.safetensors or checkpoint yet. Go on with train --resume");
  }
  found.weights = load_safetensors(found.path);
  return found;
}

}  // namespace halftone::train
