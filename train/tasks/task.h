// What differs between classification, segmentation, few-shot learning and detection: the data, loss and scores.
#pragma once

#include <halftone/core/module.h>

#include "train/base/record.h"
#include "train/config/data_source.h"
#include "train/config/run_description.h"

namespace halftone::train {

struct Recipe;

/// A task's headline score, in percent.
struct Metric {
  const char* key;
  const char* name;   ///< Inside a sentence.
  const char* title;  ///< At the start of one.
};

/// Sliding windows and test-time augmentation.
struct ScanOptions {
  // For segmenters. With none of these, the model sees the whole image once.
  std::optional<Size2d> window{};
  std::optional<Size2d> stride{};
  std::vector<double> scales{};
  bool flip = false;
  std::optional<std::int64_t> views{};  ///< For classifiers, in place of the recipe's.
};

struct Scoring {
  std::int64_t batch_size = 1;  ///< At most.
  ScanOptions scan{};
  std::optional<std::int64_t> cache_bytes{};  ///< As in LoaderOptions.
  std::string out{};                          ///< A folder for a detector's results files.
};

/// Scores a model on a data set, in eval mode. Ranks share the work, and each gets the score.
class Evaluator {
 public:
  explicit Evaluator(Module& model) : model_(model) {}
  virtual ~Evaluator() = default;

  /// Returns a record with the task's score_keys().
  Record run();

 private:
  virtual Record score() = 0;

  Module& model_;
};

struct Predicting {
  std::int64_t top = 3;
  bool logits = false;              ///< For classifiers.
  std::string out;                  ///< For segmenters and detectors.
  ScanOptions scan;                 ///< For segmenters and classifiers.
  std::optional<double> threshold;  ///< For detectors, in percent.
  // For few-shot models.
  std::string support;  ///< A folder of class folders.
  std::optional<std::int64_t> shots;
};

/// Takes an image's path, and gives at least its likeliest `classes`, or its `objects`.
using Predictor = std::function<Record(const std::string&)>;

class Task {
 public:
  virtual ~Task() = default;

  virtual Metric metric() const = 0;
  /// `samples`, `loss`, the metric's, and any others.
  virtual std::vector<const char*> score_keys() const = 0;

  /// Throws if the data's labels are of another kind.
  virtual DataSplits open(const DataRequest& request) const = 0;
  virtual Normalization normalization(const Dataset& images) const { return measure_normalization(images); }

  virtual std::unique_ptr<Module> build(const RunDescription& run) const = 0;
  /// Pretrained weights, under the names that this task's models have for them.
  virtual StateDict with_own_names(StateDict weights) const { return weights; }
  /// Infers a run's description from weights that have no run folder. `path` is for messages.
  virtual RunDescription describe(const std::string& model, const StateDict& weights,
                                  const std::string& path) const = 0;

  // These take a model that build() made, and that outlives what they return.
  /// `batch` starts with the images.
  virtual Tensor loss(Module& model, const std::vector<Tensor>& batch, const Recipe& recipe) const = 0;
  virtual std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                               const Scoring& scoring) const = 0;
  virtual Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const = 0;
};

const Task& classification();
const Task& segmentation();
const Task& few_shot();
const Task& detection(bool has_masks);
/// Throws, listing the known models, if there is none of that name.
const Task& task_for(const std::string& model);
/// Finds out from a scored record's keys which metric it holds.
Metric metric_in(const Record& scored);

/// The normalisation that torchvision's and timm's pretrained weights expect.
inline Normalization imagenet_normalization() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

/// Throws for those of the options that are not for this model.
void check_scan(const std::string& model, const ScanOptions& scan);

}  // namespace halftone::train
