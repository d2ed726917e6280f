// The trainer behind the halftone program, for networks of your own. Link to halftone::trainer. Either call it:
//
//     const ht::Result result = ht::fit(model, optimizer, data, {.epochs = 30, .out = "runs/mine"});
//
// or register your models and hand main over, which gives your program every command and flag of halftone:
//
//     ht::register_classifier("my_net", [](const ht::DataShape& data) { return MyNet(data.classes); });
//     return ht::main(argc, argv);
#pragma once

#include <halftone/amp/amp.h>
#include <halftone/data/augment.h>
#include <halftone/models/detectors.h>
#include <halftone/train/task.h>

namespace halftone {

/// Numbers under their keys in the JSON results, such as "loss", "accuracy" and "val_accuracy".
using Scores = std::map<std::string, double>;

struct Epoch {
  std::int64_t number = 0;  ///< From 1.
  Scores scores{};          ///< With "train_loss" and "lr".
  bool stop = false;        ///< A callback sets it to save the run and return.
};

/// Changes a training batch: the inputs, and then their targets. It runs inside the captured step, so it cannot read
/// values, and its random ops resume with the run.
using BatchTransform = std::function<std::vector<Tensor>(std::vector<Tensor> batch)>;

struct FitOptions {
  std::int64_t epochs = 10;
  std::int64_t batch_size = 64;  ///< Of all ranks together.
  std::optional<Level> level{};  ///< If unset, O2 on a GPU and O0 on a CPU.
  DType half = DType::Float16;
  Task task{};
  /// Called on every rank after each epoch. It may read the model, and change the optimizer's rate.
  std::function<void(Epoch&)> callback{};

  // As the flags of these names.
  /// "linear", "cosine", "polynomial", "step" or "constant". If it is empty, the optimizer keeps its own, or none.
  std::string schedule{};
  std::int64_t accumulate = 1;
  double val_fraction = 0;
  std::int64_t eval_every = 1;
  std::int64_t patience = 0;
  bool flip = false;       ///< Mirrors half of the 8-bit images.
  std::uint64_t seed = 0;  ///< For the order, the flips and the held-out samples.

  /// A program that registers the same network under this name can `eval` and `predict` with the run.
  std::string name = "model";
  std::string out{};       ///< The run's folder. If it is empty, runs/NAME-DATE-TIME.
  bool overwrite = false;  ///< Replaces a run in that folder.
  bool resume = false;     ///< Continues the run in that folder, if there is one.
  bool quiet = false;      ///< Prints only warnings.

  /// Scoring and predicting take only its size, `center_crop` and `bicubic`.
  AugmentOptions augment{};
  BatchTransform transform{};

  bool fp8 = false;  ///< See AmpOptions::fp8. The level is then O2 if it is unset.
};

struct Result {
  Scores scores;  ///< Of the last weights, which the model holds.
  std::vector<Epoch> epochs;
  std::int64_t best_epoch = 0;  ///< Its weights are in best.safetensors. 0 if no epoch was scored.
  Scores class_accuracy;        ///< By the classes' names.
  std::vector<std::vector<std::int64_t>>
      confusion;          ///< A row for each true class, and a column for each predicted one.
  bool finished = false;  ///< False if the callback or a signal stopped the run, which can then be resumed.
  int signal = 0;         ///< The one that stopped it. The run is saved, but not scored.
  std::string run;        ///< The folder.
};

/// Trains on `data.train` on the default device, scores the other splits after each epoch, and writes a run's folder.
/// 8-bit images are normalised by their mean and deviation, and other inputs are used as they are. Under a launcher it
/// distributes the model. The model stays at the precision level afterwards.
Result fit(Module& model, Optimizer& optimizer, const DataSplits& data, const FitOptions& options = {});
Result fit(Module& model, Optimizer& optimizer, const Dataset& data, const FitOptions& options = {});

/// What a model is built for.
struct DataShape {
  /// For targets that are neither labels nor masks, the first one's first dimension, or 1 if it is a scalar.
  std::int64_t classes = 0;
  std::int64_t channels = 0;  ///< An input's first dimension.
  // Both are 0 if the images' sizes differ.
  std::int64_t height = 0;
  std::int64_t width = 0;
  Shape input{};           ///< Of one sample.
  bool auxiliary = false;  ///< `--auxiliary` asks a models::Segmenter for its second head.
  std::string backbone{};  ///< What `--backbone` chose, or empty.
};

/// A function that takes a DataShape, and returns a new Module or a unique_ptr to one.
class ModelBuilder {
 public:
  template <class Function>
  requires std::is_invocable_v<Function&, const DataShape&> ModelBuilder(
      Function function)  // NOLINT(google-explicit-constructor)
      : build_([build = std::move(function)](const DataShape& data) mutable -> std::unique_ptr<Module> {
          using Built = std::decay_t<decltype(build(data))>;
          if constexpr (std::is_base_of_v<Module, Built>) {
            return std::make_unique<Built>(build(data));
          } else {
            return build(data);
          }
        }) {}

  std::unique_ptr<Module> operator()(const DataShape& data) const { return build_(data); }

 private:
  std::function<std::unique_ptr<Module>(const DataShape&)> build_;
};

/// How a model is trained unless flags say otherwise.
struct RecipeOptions {
  std::string optimizer = "adam";  ///< Or "adamw" or "sgd".
  // If they are unset, those that are usual for the optimizer.
  std::optional<double> lr{};
  std::optional<double> weight_decay{};
  std::int64_t batch_size = 64;
  std::int64_t epochs = 10;
  // As in LoaderOptions.
  bool flip = false;
  std::int64_t shift = 0;
  std::int64_t image_size = 0;  ///< As in DatasetOptions.
  // As in FitOptions.
  AugmentOptions augment{};
  BatchTransform transform{};
  // As the flags of these names.
  std::string schedule = "linear";
  std::string decay_on = "all";
  double label_smoothing = 0;
  double clip = 0;
  /// What `--backbone` may choose, with the default first. The builder finds the choice in its argument.
  std::vector<std::string> backbones{};
};

// Call these before main(), on its thread. A model replaces a built-in one of the same name.
void register_model(const std::string& name, const ModelBuilder& build, const Task& task,
                    const RecipeOptions& recipe = {});
void register_classifier(const std::string& name, const ModelBuilder& build, const RecipeOptions& recipe = {});
void register_segmenter(const std::string& name, const ModelBuilder& build, const RecipeOptions& recipe = {});
using DetectorBuilder = std::function<std::unique_ptr<models::Detector>(const models::DetectorOptions&)>;
/// `masks` says whether it finds a mask for each object.
void register_detector(const std::string& name, const DetectorBuilder& build, bool masks,
                       const RecipeOptions& recipe = {});

/// Runs a command of the halftone program, and returns its exit status. `--nproc` starts this program again for each
/// rank, with the same arguments.
int main(int argc, char** argv);

}  // namespace halftone
