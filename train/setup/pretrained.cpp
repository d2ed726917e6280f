#include "train/setup/pretrained.h"

#include <fmt/ranges.h>
#include <halftone/core/safetensors.h>

#include "train/config/matching.h"
#include "train/hub/hub.h"
#include "train/run/run_weights.h"
#include "train/tasks/head.h"
#include "train/tasks/task.h"

namespace halftone::train {
namespace {

std::int64_t fitting_parameters(const Module& model, const StateDict& weights) {
  return std::ranges::count_if(model.named_parameters(), [&](const NamedTensor& each) {
    const auto given = weights.find(each.name);
    return given != weights.end() && given->second.shape() == each.tensor.shape();
  });
}

}  // namespace

Pretrained::Pretrained(const std::string& given) : path(given) {
  if (is_hub_name(given)) {
    weights = load_safetensors(hub_model(given).path);
    normalization = hub_model(given).normalization;
    return;
  }
  std::error_code error;
  is_folder = std::filesystem::is_directory(given, error);
  if (is_folder) {
    RunWeights latest = weights_of(RunFolder(given), false);
    weights = std::move(latest.weights);
    source = std::move(latest.run);
    return;
  }
  if (!std::filesystem::exists(given, error) && std::ranges::count(given, '/') == 1 && !given.ends_with(".safetensors"))
    detail::fail(given, "there is no such file or run. A model on huggingface.co is named hf:{}", given);
  weights = load_safetensors(given);
  const std::filesystem::path file = std::filesystem::absolute(given);
  const RunFolder folder(file.parent_path());
  if (file != folder.weights_path() && file != folder.best_path()) return;
  try {
    source = folder.description();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): other programs use these names too
  }
}

bool Pretrained::wants_rgb(const Recipe& recipe, RunDescription run) const {
  if (run.channels != 1 || !run.fields.empty()) return false;
  const auto fitting_with = [&](std::int64_t channels) {
    run.channels = channels;
    const std::unique_ptr<Module> model = recipe.model_for(run);
    return fitting_parameters(*model, recipe.task->with_own_names(weights, *model));
  };
  return fitting_with(3) > fitting_with(1);
}

std::set<std::string> Pretrained::stale_head(const Recipe& recipe, const RunDescription& run) const {
  // A few-shot model learns no classes, and a head of another size does not fit anyway.
  if (!source || run.few_shot || source->class_names.size() != run.class_names.size()) return {};
  // Numbers on one side may stand for the names on the other.
  if (has_only_numbers(source->class_names) != has_only_numbers(run.class_names)) return {};
  return to_text(source->class_names) == to_text(run.class_names) ? std::set<std::string>()
                                                                  : head_parameters(recipe, run);
}

void Pretrained::load_into(Module& model, const Recipe& recipe, const std::set<std::string>& stale,
                           const Warn& warn) const {
  StateDict own = recipe.task->with_own_names(weights, model);
  const std::int64_t fitting = fitting_parameters(model, own);
  for (const std::string& name : stale) own.erase(name);
  LoadReport report = model.load_state_dict(own, false);
  // Older files lack these counters, which nothing reads.
  std::erase_if(report.missing,
                [&](const std::string& name) { return name.ends_with("num_batches_tracked") || stale.contains(name); });
  std::vector<std::string> notes;
  const auto note = [&](const std::vector<std::string>& names, const char* what) {
    if (names.empty()) return;
    const std::int64_t shown = std::min<std::int64_t>(std::ssize(names), 6);
    notes.push_back(fmt::format("{}: {}", what, fmt::join(names.begin(), names.begin() + shown, ", ")));
    if (shown < std::ssize(names)) notes.back() += fmt::format(" and {} more", std::ssize(names) - shown);
  };
  note(report.missing, "missing, so left as initialised");
  note(report.mismatched, "of another shape, so left as initialised");
  note({stale.begin(), stale.end()}, "trained for other classes, so left as initialised");
  note(report.unexpected, "not in the model");

  if (const std::int64_t all = std::ssize(model.parameters()); 2 * fitting < all)
    detail::fail(path,
                 "fits only {} of the model's {} parameters, so it is for another model or another --backbone. Of the "
                 "parameters and buffers, these would be {}",
                 fitting, all, fmt::join(notes, "; "));
  for (const std::string& each : notes) warn(fmt::format("{}: {}", path, each));
}

}  // namespace halftone::train
