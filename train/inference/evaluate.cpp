#include "data/formats/image_folder.h"
#include "data/loading/episode_sampler.h"
#include "train/config/matching.h"
#include "train/config/validation.h"
#include "train/inference/inference.h"
#include "train/setup/settings.h"

namespace halftone::train {
namespace {

namespace fs = std::filesystem;

bool is_data_of_run(const EvalOptions& options, const RunDescription& run, const Dataset& train) {
  const std::string own = plain_text(RunFolder(options.trained.run).settings().value("data", Record()));
  std::error_code error;
  if (own == options.data || fs::equivalent(own, options.data, error)) return true;
  // The data may have moved, and fit() is given no path.
  return !run.held_out.empty() && digest_of(train, run.held_out) == run.held_out_digest;
}

/// fit() is not told how its images were scaled, so photographs are brought to their size, as predict does.
std::int64_t image_size_of(const EvalOptions& options, const RunDescription& run) {
  const bool is_square = run.takes_images() && run.height == run.width;
  return is_square && RunFolder(options.trained.run).settings().contains(kMadeByFit) ? run.height : run.image_size;
}

/// open_dataset() takes a lone subfolder for the set's own folder. Only the run can tell that it is a class.
DataSplits data_to_score(const Recipe& recipe, const RunDescription& run, const DataRequest& request) {
  std::error_code error;
  if (recipe.kind == ModelKind::Classifier && !recipe.open && fs::is_directory(request.path, error)) {
    const detail::Folder root(request.path);
    const auto types = request.as_first_release ? detail::ImageTypes::PngAndJpeg : detail::ImageTypes::All;
    if (root.folders.size() == 1 && std::ranges::count(run.class_names, root.folders.front()) > 0 &&
        root.files.empty() && !request.options.skip_unreadable)
      return detail::open_image_folder(detail::list_images(root, false, types), request.options);
  }
  return open_data(recipe, request);
}

/// A run of release 0.1.0 keeps the score that it had on any data that this release could read, wherever that is now.
DataSplits data_as_run_knew_it(const Recipe& recipe, const RunDescription& run, DataRequest request) {
  request.as_first_release = run.is_of_first_release();
  try {
    return data_to_score(recipe, run, request);
  } catch (const Error&) {
    if (!std::exchange(request.as_first_release, false)) throw;
    return data_to_score(recipe, run, request);
  }
}

std::pair<std::string, Dataset> chosen_split(const EvalOptions& options, const RunDescription& run, DataSplits data,
                                             const Warn& warn) {
  const bool is_own = is_data_of_run(options, run, data.train);
  // Other data may have files of the same names, so it is split only if a held-out part is asked for.
  if (!run.held_out.empty() && validation_split(data).size() == 0) {
    const bool scores_train = options.split == "train" || (options.split.empty() && data.test.size() == 0);
    if (is_own || options.split == "val") {
      hold_out(data, run.held_out, options.data);
    } else if (const std::size_t named = samples_named(data.train, run.held_out).size(); named > 0 && scores_train) {
      warn(fmt::format(
          "{} has {} of the {} names that the run holds out, but not the same samples, so all of it is scored. "
          "If the run was trained on it, --split val scores only the held-out ones",
          options.data, named, run.held_out.size()));
    }
  }
  if (options.split.empty()) {
    const auto [name, scored] = scored_split(data);
    // A folder of class folders is a split by itself, whatever it is for.
    const std::string& folder = detail::ImageSource::of(scored)->folder();
    const bool goes_by_folder = data.test.size() == 0 && !folder.empty() && !is_own;
    return {goes_by_folder ? fs::canonical(folder).filename().string() : name, scored};
  }
  const Dataset split = options.split == "train"   ? data.train
                        : options.split == "val"   ? validation_split(data)
                        : data.test_name == "test" ? data.test
                                                   : Dataset();
  if (split.size() == 0) detail::fail(options.data, "has no {} split", options.split);
  return {options.split, split};
}

}  // namespace

Outcome evaluate_run(const EvalOptions& options, const TrainObserver& observer) {
  options.execution.activate();
  const Trained trained(options.trained, options.execution);
  const Recipe& recipe = *trained.recipe;
  const RunDescription& run = trained.run;
  refuse_unless({ModelKind::Detector}, recipe, {{"--out", !options.out.empty()}});
  // Each image is read once, so a cache would gain nothing.
  const Scoring scoring{options.batch_size.value_or(recipe.batch_size), scan_for(recipe, run, options.scan), 0,
                        options.out};

  DataRequest request{options.data, {image_size_of(options, run), run.given_classes, run.void_label}};
  request.options.skip_unreadable = options.skip_unreadable;
  request.options.label_columns =
      RunFolder(options.trained.run).settings().value("label-columns", std::vector<std::string>());
  request.options.instance_masks = run.detector && run.detector->masks;
  if (run.height > 0) request.synthetic_size = Size2d(run.height, run.width);
  if (run.few_shot) request.options.drawings = run.few_shot->drawings;
  const DataSplits data = data_as_run_knew_it(recipe, run, request);
  warn_of_data(data, observer.warn);
  const auto [split, unmatched] = chosen_split(options, run, data, observer.warn);
  const Dataset scored = matched_to(run, unmatched, options.data);
  if (run.few_shot) detail::require_episodes(scored, run.few_shot->scored_episodes(), options.data);

  Outcome outcome;
  outcome.headline = recipe.task->headline();
  outcome.noun = samples_noun(run);
  Record& result = outcome.result = result_heading(run.model, options.execution);
  result["split"] = split;
  if (trained.steps) result["steps"] = *trained.steps;
  if (options.skip_unreadable) result["unreadable"] = data.unreadable;
  const auto progress = [&observer, name = split](std::int64_t done, std::int64_t all) {
    observer.scoring(name, done, all);
  };
  result.update(recipe.task->evaluator(*trained.model, scored, run, scoring)->run(progress));
  return outcome;
}

}  // namespace halftone::train
