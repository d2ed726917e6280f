// A model that the trainer knows, and how it is trained.
#pragma once

#include <halftone/core/runtime.h>
#include <halftone/data/loader.h>
#include <halftone/models/classifiers.h>
#include <halftone/models/segmenters.h>
#include <halftone/train/trainer.h>

#include <deque>
#include <set>

#include "train/config/execution.h"
#include "train/config/run_description.h"
#include "train/config/speedrun.h"

namespace halftone::train {

class TaskImpl;

enum class Method : std::uint8_t {
  Sgd,   ///< With momentum 0.9.
  Adam,  ///< Or AdamW: see Recipe::decouples_decay.
  Muon,  ///< Only for a speedrun.
};

/// Decides which flags a model takes.
enum class ModelKind : std::uint8_t { Classifier, Segmenter, FewShot, Detector, MultiLabel, Other };

struct Recipe {
  std::string model;
  ModelKind kind = ModelKind::Other;
  std::shared_ptr<const TaskImpl> task{};
  std::function<std::unique_ptr<Module>(const RunDescription&)> make{};
  std::function<DataSplits(const std::string&)> open{};  ///< As Task::open.
  bool is_built_in = false;
  std::vector<std::string> backbones{};  ///< As in RecipeOptions.
  std::vector<std::string> known_weights{};
  /// The first of these that starts the names of some parameters, but not of all, marks the backbone.
  std::vector<std::string> backbone_prefixes{"backbone.", "features."};
  /// The model's published recipe for Cityscapes, if that is not DeepLab's.
  std::function<void(Recipe&)> own_cityscapes{};

  Method method = Method::Adam;
  bool decouples_decay = false;
  bool nesterov = true;
  double lr = 1e-3;  ///< The peak of schedule_for().
  std::optional<double> backbone_lr{};
  std::optional<double> backbone_share{};  ///< Of `lr`, which gives `backbone_lr` unless a flag does.
  double weight_decay = 0;
  bool decays_vectors = true;       ///< Whether the decay also applies to biases and norms, which have one dimension.
  std::string schedule = "linear";  ///< Empty leaves the schedule to whoever made the optimizer.
  std::optional<std::int64_t> warmup{};  ///< In steps. If it is unset, `warmup_share` of them, or a tenth.
  std::optional<double> warmup_share{};
  double clip = 0;  ///< The gradients' largest norm, unless it is 0.
  double loss_scale = AmpOptions().initial_scale;
  double label_smoothing = 0;
  bool ohem = false;
  bool dice = false;

  std::int64_t batch_size = 1;
  std::int64_t accumulate = 1;  ///< Batches in a step.
  std::int64_t epochs = 1;
  std::int64_t steps = 0;  ///< In place of the epochs, unless it is 0.
  bool flip = false;
  std::int64_t shift = 0;
  std::int64_t image_size = 0;  ///< For class folders; 0 keeps the images' own.
  CropOptions crop{};
  AugmentOptions augment{};
  std::vector<std::int64_t> grow{};  ///< The heights before the full one, from which a run makes `augment.growth`.
  BatchTransform transform{};
  std::int64_t views = 1;  ///< A classifier's test-time augmentations of each image: 1, 2 or 6.

  bool is_cityscapes = false;  ///< See use_cityscapes().
  std::optional<Speedrun> speedrun{};
  std::optional<FewShot> few_shot{};  ///< Set for a few-shot model, whose batch is of episodes.
  std::optional<Detecting> detector{};
  DetectorBuilder build_detector{};

  bool segments() const { return kind == ModelKind::Segmenter; }
  /// For RunDescription::backbone. Throws if the model has no backbone of that name.
  std::string chosen_backbone(const std::string& name) const;
  std::unique_ptr<Module> model_for(const RunDescription& run) const;
  // The same without a run, for benchmarks.
  std::unique_ptr<Module> build(const models::ClassifierOptions& options) const;
  std::unique_ptr<Module> build_segmenter(const models::SegmenterOptions& options) const;

  /// `backbone` names the parameters that take `backbone_lr`. The caller adds the schedule and the clipping.
  Optimizer optimizer_for(const Module& module, const std::set<std::string>& backbone = {}) const;
  Schedule schedule_for(std::int64_t all_steps) const;
  /// A training batch after `transform`, if there is one.
  std::vector<Tensor> transformed(std::vector<Tensor> batch) const;
  /// As `--optimizer` spells it.
  std::string optimizer_name() const;
  /// Changes the optimizer, and with it the rate and the decay to those that are usual for it.
  void use(const std::string& optimizer);
  /// Turns a segmenter's recipe into the published one.
  void use_cityscapes();
  /// Turns the plain recipe of `speedrun` into the one whose images grow.
  void use_growing();
  /// Turns it into a short and gentle recipe for pretrained weights.
  void use_finetune();
  /// Turns it into torchvision's reference recipe for ImageNet.
  void use_imagenet();
};

// The registered models, which train/registry keeps.
const std::deque<Recipe>& recipes();
bool is_registered(const std::string& model);
/// Throws, listing the known models, if there is none of that name.
const Recipe& recipe_for(const std::string& model);

using GivenFlags = std::vector<std::pair<std::string, bool>>;
/// Unless the model is of one of the `kinds`, throws for the first of the `flags` that is marked as given.
void refuse_unless(std::initializer_list<ModelKind> kinds, const Recipe& recipe, const GivenFlags& flags);

}  // namespace halftone::train
