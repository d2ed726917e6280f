// The models that the program knows, and how each is trained by default.
#pragma once

#include <halftone/amp/amp.h>
#include <halftone/core/runtime.h>
#include <halftone/data/loader.h>
#include <halftone/models/classifiers.h>
#include <halftone/models/detectors.h>
#include <halftone/models/segmenters.h>

#include "train/base/ranks.h"
#include "train/config/speedrun.h"
#include "train/config/task_settings.h"

namespace halftone::train {

enum class Method : std::uint8_t {
  Sgd,  ///< With Nesterov momentum 0.9.
  Adam,
  Muon,  ///< Only for a speedrun.
};

// As the flags spell them.
std::string name_of(Method method);
std::string name_of(Level level);
std::string name_of(ConvKernels kernels);
std::string name_of(MemoryMode mode);

enum class ModelKind : std::uint8_t { Classifier, Segmenter, FewShot, Detector };

struct Recipe {
  std::string model;
  ModelKind kind;
  std::unique_ptr<Module> (*build)(const models::ClassifierOptions&);  ///< Only for a plain classifier.
  Method method;
  double lr;  ///< The peak of schedule_for().
  double weight_decay;
  std::int64_t batch_size;
  std::int64_t epochs;
  bool flip;
  std::int64_t shift;
  std::int64_t image_size;  ///< For class folders; 0 keeps the images' own.

  // For segmenters.
  std::unique_ptr<models::Segmenter> (*build_segmenter)(const models::SegmenterOptions&) = nullptr;
  /// The published Cityscapes recipe: polynomial decay with power 0.9, no warm-up, and no Nesterov momentum.
  bool is_cityscapes = false;
  std::int64_t steps = 0;  ///< In place of the epochs, unless it is 0.
  CropOptions crop{};
  bool auxiliary = false;

  /// Set for a few-shot model, whose batch is of episodes.
  std::optional<FewShot> few_shot{};

  // For detectors.
  std::unique_ptr<models::Detector> (*build_detector)(const models::DetectorOptions&) = nullptr;
  std::optional<Detecting> detector{};

  // For classifiers.
  std::int64_t views = 1;  ///< Test-time augmentations of each image: 1, 2 or 6.
  double label_smoothing = 0;
  std::optional<Speedrun> speedrun{};

  bool segments() const { return kind == ModelKind::Segmenter; }
  /// The caller adds the schedule.
  Optimizer optimizer_for(const Module& module) const;
  Schedule schedule_for(std::int64_t all_steps) const;
  /// Changes the optimizer, and with it the rate and the decay to those that are usual for it.
  void use(Method other);
  /// Turns a segmenter's recipe into the published one.
  void use_cityscapes();
};

const std::vector<Recipe>& recipes();
/// Throws, listing the known models, if there is none of that name.
const Recipe& recipe_for(const std::string& model);
/// Unless `model` is of that `kind`, throws for the first of the `flags` that is marked as given.
void refuse_unless(ModelKind kind, const std::string& model, const std::vector<std::pair<std::string, bool>>& flags);

/// Where and in which types a model runs.
struct Execution {
  Device device = Device::CPU;
  Level level = Level::O0;
  DType half = DType::Float16;
  bool tf32 = false;
  ConvKernels conv_kernels = ConvKernels::Auto;
  MemoryMode memory_mode = MemoryMode::Fast;
  bool deterministic = false;
  Sharing sharing{};

  /// Sets the process's default device and switches.
  void activate() const;
  /// The type that convolutions run in: "fp32", "tf32", "fp16" or "bf16".
  std::string dtype_name() const;
};

/// What every result starts with: `model`, `amp`, `dtype`, `gpu` and `ranks`.
Record result_heading(const std::string& model, const Execution& execution);

std::int64_t parameter_count(const Module& model);
/// The GPU's name, or "cpu".
std::string hardware_name(Device device);

}  // namespace halftone::train
