#include "train/tasks/task.h"

#include "core/comm/collective.h"
#include "train/tasks/foreign_names.h"

namespace halftone::train {
namespace {

class LoaderFeed final : public Feed {
 public:
  explicit LoaderFeed(const Feeding& feeding) : loader_(feeding.data, feeding.loader_options()) {}

  std::vector<Tensor> inputs(std::int64_t epoch, std::int64_t index) override {
    return loader_.tensors(epoch, index % loader_.size());
  }

 private:
  DataLoader loader_;
};

/// One NaN skips every step whose batch holds it, and makes every score NaN.
void check_values(const Recipe& recipe, DataSplits& data, const std::string& path) {
  using enum detail::Expected;
  const std::vector<std::pair<std::string, Dataset>> splits{
      {"train", data.train}, {"val", data.val}, {data.test_name, data.test}};
  for (const auto& [name, split] : splits) {
    if (const std::string found = first_unexpected(split, FiniteInputs); !found.empty())
      detail::fail(path, "{} {}. Inputs must be finite", name, found);
    if (recipe.kind == ModelKind::MultiLabel) {
      if (const std::string found = first_unexpected(split, TargetsFromZeroToOne); !found.empty())
        detail::fail(path, "{} {}. A multi-label target must be from 0, for absent, to 1, for present", name, found);
    } else if (const std::string found = first_unexpected(split, FiniteTargets); !found.empty()) {
      // A user's loss may take NaN for a missing value.
      if (!recipe.task->has_own_loss()) detail::fail(path, "{} {}. Targets must be finite", name, found);
      data.warnings.push_back(fmt::format("{} {}. Your loss and metrics must leave such values out", name, found));
    }
  }
}

}  // namespace

ScanOptions scan_for(const Recipe& recipe, const RunDescription& run, ScanOptions scan) {
  refuse_unless({ModelKind::Classifier}, recipe, {{"--views", scan.views.has_value()}});
  refuse_unless({ModelKind::Segmenter}, recipe,
                {{"--window", scan.window.has_value()},
                 {"--stride", scan.stride.has_value()},
                 {"--scales", !scan.scales.empty()},
                 {"--flip", scan.flip}});
  scan.views = scan.views.value_or(run.views.value_or(recipe.views));
  return scan;
}

Record Evaluator::run(const ScoringProgress& progress) {
  progress_ = progress;
  const bool was_training = model_.is_training();
  model_.eval();
  try {
    Record result = score();
    model_.train(was_training);
    return result;
  } catch (...) {
    model_.train(was_training);
    throw;
  }
}

void Evaluator::for_own_batches(std::int64_t batches, const std::function<void(std::int64_t)>& score_batch) const {
  const auto [first, end] = detail::share_of(batches);
  std::exception_ptr failure;
  try {
    for (std::int64_t index = first; index < end; ++index) {
      score_batch(index);
      if (progress_) progress_(index + 1 - first, end - first);
    }
  } catch (const Error&) {
    failure = std::current_exception();
  }
  rethrow_on_all_ranks(failure);
}

Predictor one_at_a_time(const std::function<Record(const PredictionInput&)>& predict) {
  const auto shared = std::make_shared<std::function<Record(const PredictionInput&)>>(predict);
  return {{}, [shared](std::span<const PredictionInput> inputs) {
            return [shared, inputs](std::size_t place) { return (*shared)(inputs[place]); };
          }};
}

LoaderOptions Feeding::loader_options() const {
  return {.batch_size = recipe.batch_size,
          .shuffle = true,
          .drop_last = true,
          .normalization = run.normalization,
          .flip = recipe.flip,
          .shift = recipe.shift,
          .seed = seed,
          .resident_bytes = resident_bytes,
          .crop = recipe.crop,
          .cache_bytes = cache_bytes,
          .augment = recipe.augment};
}

LoaderOptions Scoring::loader_options(const RunDescription& run) const {
  return {
      .batch_size = batch_size, .normalization = run.normalization, .cache_bytes = cache_bytes, .augment = run.framing};
}

std::string TaskImpl::goal() const {
  const Headline score = headline();
  return fmt::format("the {} {}", score.higher_is_better ? "highest" : "lowest", score.key);
}

StateDict TaskImpl::with_own_names(StateDict weights, const Module& model) const {
  return from_foreign_names(std::move(weights), model);
}

RunDescription TaskImpl::describe(const Recipe& recipe, const StateDict& /*weights*/,
                                  const std::string& /*path*/) const {
  detail::fail(recipe.model, "bare weights do not say how its images were prepared. Give the run's folder instead");
}

std::unique_ptr<Feed> TaskImpl::feed(const Feeding& feeding) const {
  if (const std::optional<Speedrun>& settings = feeding.recipe.speedrun) return speedrun_feed(feeding, *settings);
  return std::make_unique<LoaderFeed>(feeding);
}

DataSplits accept_data(const Recipe& recipe, DataSplits data, const std::string& path) {
  if (data.train.size() == 0) detail::fail(path, "has no training samples");
  if (data.val.size() > 0) data.test_name = data.test.size() > 0 ? "test" : "val";
  if (data.test.size() == 0) std::swap(data.test, data.val);
  recipe.task->check(data, path);
  check_values(recipe, data, path);
  return data;
}

DataSplits open_data(const Recipe& recipe, const DataRequest& request) {
  if (!recipe.open) return accept_data(recipe, recipe.task->open(request), request.path);
  if (request.options.skip_unreadable)
    detail::fail("--skip-unreadable", "is for files that Halftone reads, and {} opens its own data", recipe.model);
  return accept_data(recipe, recipe.open(request.path), request.path);
}

}  // namespace halftone::train
