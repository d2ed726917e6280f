#include "train/loop/scorer.h"

#include "train/config/validation.h"

namespace halftone::train {

Scorer::Scorer(const TrainOptions& options, const RunConfig& config, Module& model, SplitProgress progress)
    : split_(scored_split(config.data).name),
      headline_key_(config.recipe.task->headline().key),
      validates_(validation_split(config.data).size() > 0),
      progress_(std::move(progress)) {
  const Recipe& recipe = config.recipe;
  // Each rank scores whole batches, so a batch size that was meant for many ranks is capped at the model's own.
  const Scoring scoring{std::min(recipe.batch_size, options.model_recipe().batch_size), scan_for(recipe, config.run),
                        options.cache_bytes};
  scored_ = recipe.task->evaluator(model, scored_split(config.data).dataset, config.run, scoring);
  if (config.data.val.size() > 0) validation_ = recipe.task->evaluator(model, config.data.val, config.run, scoring);
}

Record Scorer::run() {
  Record scores = run(*scored_, split_);
  if (validates_) scores.update(as_validation(validation_ ? run(*validation_, "val") : scores));
  return scores;
}

Record Scorer::run(Evaluator& evaluator, const std::string& split) const {
  return evaluator.run([&](std::int64_t done, std::int64_t batches) { progress_(split, done, batches); });
}

}  // namespace halftone::train
