// What differs between the kinds of task: the data, the batches, the loss, the scores and the predictions.
#pragma once

#include "train/base/record.h"
#include "train/config/data_source.h"
#include "train/config/recipe.h"
#include "train/tasks/feed.h"
#include "train/tasks/prediction/input.h"
#include "train/tasks/scores.h"

namespace halftone::train {

/// Sliding windows and test-time augmentation.
struct ScanOptions {
  // For segmenters. With none of these, the model sees the whole image once.
  std::optional<Size2d> window{};
  std::optional<Size2d> stride{};
  std::vector<double> scales{};
  bool flip = false;
  std::optional<std::int64_t> views{};  ///< For classifiers.
};

/// Throws for those of the options that are not for this model, and fills in the run's views.
ScanOptions scan_for(const Recipe& recipe, const RunDescription& run, ScanOptions scan = {});

using ScoringProgress = std::function<void(std::int64_t batches_done, std::int64_t batches)>;

struct Scoring {
  std::int64_t batch_size = 1;  ///< At most.
  ScanOptions scan{};
  std::optional<std::int64_t> cache_bytes{};  ///< As in LoaderOptions.
  std::string out{};                          ///< A folder for a detector's results files.

  LoaderOptions loader_options(const RunDescription& run) const;
};

/// Scores a model on a data set, in eval mode. Ranks share the work, and each gets the score.
class Evaluator {
 public:
  explicit Evaluator(Module& model) : model_(model) {}
  virtual ~Evaluator() = default;

  /// Returns `samples`, `loss`, the headline score and any others.
  Record run(const ScoringProgress& progress = {});

 protected:
  /// Calls `score_batch` for this rank's share of the batches. A rank takes whole batches, so that sums do not depend
  /// on the ranks, and consecutive ones, for prefetching. An error on one rank is thrown on all.
  void for_own_batches(std::int64_t batches, const std::function<void(std::int64_t)>& score_batch) const;
  const ScoringProgress& progress() const { return progress_; }

 private:
  virtual Record score() = 0;

  Module& model_;
  ScoringProgress progress_;
};

struct Predicting {
  std::int64_t top = 3;
  bool logits = false;
  std::string out;  ///< A folder for pictures.
  ScanOptions scan;
  std::optional<double> threshold;  ///< For detectors and multi-label models, in percent.
  // For few-shot models.
  std::string support;  ///< A folder of class folders.
  std::optional<std::int64_t> shots;
};

struct Predictor {
  /// Readies an image for the model, and throws if it cannot be used. Several threads call it at once. May be empty.
  std::function<void(PredictionInput&)> prepare;
  /// Runs the model on a batch. It returns a function that gives the record of the sample at a place in that batch, so
  /// that an error there concerns only that sample.
  std::function<std::function<Record(std::size_t)>(std::span<const PredictionInput>)> run;
};

/// For a model that takes each image at its own size, so that a batch is only decoded together.
Predictor one_at_a_time(const std::function<Record(const PredictionInput&)>& predict);

struct LossOptions {
  double label_smoothing = 0;
  Tensor class_weights{};
  // For segmenters.
  bool ohem = false;
  bool dice = false;
  // For checking the model's output, unless `classes` is 0.
  std::string model{};
  std::int64_t classes = 0;
};

class TaskImpl {
 public:
  virtual ~TaskImpl() = default;

  virtual Headline headline() const = 0;
  /// What makes an epoch the best, such as "the highest accuracy". A run stores it, and resumes only with the same.
  virtual std::string goal() const;

  virtual DataSplits open(const DataRequest& request) const = 0;
  /// Throws if the data's targets are of another kind.
  virtual void check(const DataSplits& data, const std::string& path) const = 0;
  virtual Normalization normalization(const Dataset& images) const { return measure_normalization(images); }

  /// Pretrained weights, under the names that this task's models have for them.
  virtual StateDict with_own_names(StateDict weights, const Module& model) const;
  /// Infers a run's description from weights that have no run folder. `path` is for messages.
  virtual RunDescription describe(const Recipe& recipe, const StateDict& weights, const std::string& path) const;

  /// In an epoch.
  virtual std::int64_t batches(const Feeding& feeding) const { return feeding.data.size() / feeding.recipe.batch_size; }
  virtual std::unique_ptr<Feed> feed(const Feeding& feeding) const;

  // These take a model that the recipe made, and that outlives what they return.
  /// `batch` starts with the inputs.
  virtual Tensor loss(Module& model, const std::vector<Tensor>& batch, const LossOptions& options) const = 0;
  /// Throws if the model's output for `inputs` is not in the shape that this task scores.
  virtual void check_output(const Tensor& /*output*/, const Tensor& /*inputs*/, const LossOptions& /*options*/) const {}
  /// Whether a user wrote the loss.
  virtual bool has_own_loss() const { return false; }
  /// False for a loss that ignores the LossOptions.
  virtual bool takes_loss_options() const { return true; }
  virtual std::unique_ptr<Evaluator> evaluator(Module& model, const Dataset& dataset, const RunDescription& run,
                                               const Scoring& scoring) const = 0;
  virtual Predictor predictor(Module& model, const RunDescription& run, const Predicting& wanted) const = 0;
  /// What export and Inference give for a batch of normalised inputs, and the names of the first of those.
  virtual std::vector<Tensor> outputs(Module& model, const Tensor& inputs) const { return {model(inputs)}; }
  virtual std::vector<std::string> output_names(const RunDescription& /*run*/) const { return {"logits"}; }
};

std::shared_ptr<const TaskImpl> classification();
std::shared_ptr<const TaskImpl> segmentation();
std::shared_ptr<const TaskImpl> few_shot();
std::shared_ptr<const TaskImpl> detection();
/// Throws if `task` is incomplete. `model` is for messages.
std::shared_ptr<const TaskImpl> task_from(const std::string& model, TaskKind kind, const Task& task);

/// Opens the data with the model's own function, or else as its task does, and checks it.
DataSplits open_data(const Recipe& recipe, const DataRequest& request);
/// Checks data that a user's code has made, and makes a lone validation split the scored one.
DataSplits accept_data(const Recipe& recipe, DataSplits data, const std::string& path);

/// For messages: what a run's samples are called.
inline const char* samples_noun(const RunDescription& run) { return run.takes_images() ? "images" : "samples"; }

/// The normalisation that torchvision's and timm's pretrained weights expect.
inline Normalization imagenet_normalization() { return {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}; }

}  // namespace halftone::train
