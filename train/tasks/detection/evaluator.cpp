#include "train/tasks/detection/evaluator.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>

#include <numeric>

#include "core/base/files.h"
#include "data/loading/scene_sampler.h"
#include "train/base/ranks.h"
#include "train/tasks/detection/average_precision.h"
#include "train/tasks/prediction/output.h"

namespace halftone::train {
namespace {

using std::int64_t;

struct Tally {
  Outline outline;
  const char* key;
  const char* file;
  std::vector<Match> matches{};
  std::string results{};  ///< COCO result entries as JSON text, each preceded by a comma.
};

SceneOptions scored_scenes(const Detecting& settings, const RunDescription& run, const Scoring& scoring) {
  SceneOptions options = settings.scenes(run.normalization);
  options.cache_bytes = scoring.cache_bytes;
  return options;
}

class PrecisionEvaluator final : public Evaluator {
 public:
  PrecisionEvaluator(models::Detector& model, const Dataset& dataset, SceneOptions options, const std::string& out)
      : Evaluator(model),
        detector_(model),
        set_(detail::SceneSource::of(dataset)),
        options_(std::move(options)),
        loader_(dataset, options_) {
    if (!out.empty()) folder_.emplace(out);
  }

 private:
  Record score() override {
    std::vector<Tally> tallies{{Outline::Box, "box_", "boxes.json"}};
    if (options_.masks) tallies.push_back({Outline::Mask, "mask_", "masks.json"});
    std::vector<double> losses;
    for_own_batches(loader_.size(),
                    [&](int64_t index) { losses.push_back(score_image(loader_.batch(0, index), tallies)); });

    losses = from_all_ranks("the losses", losses);
    const double loss = std::accumulate(losses.begin(), losses.end(), 0.0) / static_cast<double>(losses.size());
    Record result{{"samples", set_->size()}, {"loss", rounded(loss, 6)}};
    for (const Tally& tally : tallies) {
      std::map<int64_t, double> by_label;
      const auto precisions =
          average_precisions(set_->scenes(), from_all_ranks("the matches", tally.matches), &by_label);
      for (std::size_t i = 0; i < precisions.size(); ++i) {
        result[tally.key + std::string(kPrecisionNames[i])] = rounded(100 * precisions[i], 4);
      }
      std::vector<std::pair<std::string, Record>> by_class;
      for (int64_t label = 1; label < std::ssize(set_->class_names()); ++label)
        by_class.emplace_back(set_->class_names()[label],
                              by_label.contains(label) ? Record(rounded(100 * by_label[label], 4)) : Record());
      result[fmt::format("class_{}ap", tally.key)] =
          object_of(std::move(by_class), [](const Record& /*earlier*/, const Record& later) { return later; });
    }
    if (folder_) write_results(*folder_, tallies);
    return result;
  }

  /// Adds the image's detections to the tallies, and returns its loss.
  double score_image(const SceneBatch& batch, std::vector<Tally>& tallies) {
    const std::vector<Tensor> outputs = plans_.run(step_inputs(batch), [this](const std::vector<Tensor>& inputs) {
      const NoGrad no_grad;
      const auto [found, losses] = detector_.detect_with_losses(inputs[0], inputs[1], objects_in(inputs));
      std::vector all{losses.total(), found.boxes, found.scores, found.labels, found.counts};
      if (options_.masks) all.push_back(found.masks);
      return all;
    });
    const int64_t image = batch.samples.front();
    const detail::ImageShape& stored = set_->shape_of(image);
    const std::vector<Finding> findings =
        findings_in({outputs[1], outputs[2], outputs[3], outputs[4], options_.masks ? outputs[5] : Tensor()},
                    detail::scaled_shape(stored, options_), stored);
    for (Tally& tally : tallies) {
      const std::vector<Match> matches = match_detections(set_->scenes(), image, findings, tally.outline);
      tally.matches.insert(tally.matches.end(), matches.begin(), matches.end());
      if (!folder_) continue;
      for (const Finding& each : findings)
        tally.results += ",\n" + to_text(coco_result(*set_, image, each, tally.outline));
    }
    return outputs[0].item();
  }

  void write_results(const OutputFolder& folder, const std::vector<Tally>& tallies) const {
    for (const Tally& tally : tallies) {
      const std::string list = "[" + from_all_ranks("the results", tally.results).erase(0, 1) + "\n]\n";
      if (is_leader()) detail::write_file_atomically(folder.path_of(tally.file), list);
    }
    if (is_leader()) detail::write_file_atomically(folder.path_of("truth.json"), to_text(coco_annotations(*set_)));
  }

  models::Detector& detector_;
  std::shared_ptr<const detail::SceneSource> set_;
  SceneOptions options_;
  SceneLoader loader_;
  std::optional<OutputFolder> folder_;
  detail::PlanCache plans_;
};

}  // namespace

std::vector<Tensor> step_inputs(const SceneBatch& batch) {
  std::vector inputs{batch.images, batch.sizes, batch.boxes, batch.labels};
  if (batch.masks.defined()) inputs.push_back(batch.masks);
  return inputs;
}

models::Objects objects_in(const std::vector<Tensor>& inputs) {
  return {inputs[2], inputs[3], inputs.size() > 4 ? inputs[4] : Tensor()};
}

std::unique_ptr<Evaluator> precision_evaluator(models::Detector& model, const Dataset& dataset,
                                               const Detecting& settings, const RunDescription& run,
                                               const Scoring& scoring) {
  return std::make_unique<PrecisionEvaluator>(model, dataset, scored_scenes(settings, run, scoring), scoring.out);
}

}  // namespace halftone::train
