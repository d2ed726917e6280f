#include "cli/flags.h"

#include <fmt/core.h>

#include <charconv>

namespace halftone::cli {
namespace {

CLI::Option* add_choice(CLI::App& command, const std::string& flag, std::string& value, const std::string& help,
                        const std::vector<std::string>& choices) {
  return command.add_option(flag, value, help)->transform(CLI::IsMember(choices, CLI::ignore_case));
}

/// Inverts name_of().
template <class Value>
Value named(const std::string& name, std::initializer_list<Value> values) {
  using train::name_of;
  for (const Value value : values) {
    if (name_of(value) == name) return value;
  }
  detail::fail(name, "is not a value that this flag can take");
}

void add_layers(CLI::App& command, const std::string& flag, std::vector<std::string>& value, const std::string& help) {
  command.add_option(flag, value, help)->delimiter(',')->allow_extra_args(false)->type_name("LAYER,...");
}

constexpr const char* kSegmenterFlags = "For segmenters";
constexpr const char* kFewShotFlags = "For few-shot models";
constexpr const char* kDetectorFlags = "For detectors";
constexpr std::int64_t kMostWaysOrShots = 4096;

/// HEIGHTxWIDTH, or one number for both.
void add_size(CLI::App& command, const std::string& flag, std::optional<Size2d>& value, const std::string& help) {
  const auto read = [flag, &value](const std::string& text) {
    constexpr std::int64_t kLongestSide = 16'384;
    const auto side = [&](std::string_view digits) {
      std::int64_t number = 0;
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), number).ptr;
      if (end != digits.data() + digits.size() || number < 1 || number > kLongestSide) {
        throw CLI::ValidationError(flag,
                                   fmt::format("{} is not HEIGHTxWIDTH with sides of 1 to {}", text, kLongestSide));
      }
      return number;
    };
    const std::size_t cross = text.find_first_of("xX");
    value = cross == std::string::npos ? Size2d(side(text))
                                       : Size2d(side(text.substr(0, cross)), side(text.substr(cross + 1)));
  };
  command.add_option_function<std::string>(flag, read, help)->type_name("HxW")->group(kSegmenterFlags);
}

void add_segmenter_flags(CLI::App& command, train::TrainOptions& options) {
  add_choice(command, "--recipe", options.recipe, "Default: cityscapes on Cityscapes, and plain on other data",
             {"cityscapes", "plain"})
      ->group(kSegmenterFlags);
  add_size(command, "--crop", options.crop, "Train on random crops of this size");
  command.add_flag("--auxiliary", options.auxiliary, "Also train an auxiliary head, whose loss counts 0.4")
      ->group(kSegmenterFlags);
  add_label_flags(command, options.classes, options.void_label);
  add_bytes(command, "--cache", options.cache_bytes,
            "Host memory for decoded images, over all ranks of a machine (default: half of it, up to 32GiB)")
      ->group(kSegmenterFlags);
}

void add_data(CLI::App& command, std::string& value) {
  command
      .add_option("--data", value,
                  "Required: a folder of CIFAR binary files, IDX files, class folders, Omniglot, Cityscapes, COCO "
                  "JSON, or images with masks; or \"synthetic\"")
      ->type_name("PATH");
}

void add_scan_flags(CLI::App& command, train::ScanOptions& options) {
  add_size(command, "--window", options.window, "Slide a window of this size over each image");
  add_size(command, "--stride", options.stride, "The window's step (default: two thirds of it)");
  command.add_option("--scales", options.scales, "Average the probabilities over these scales, such as 0.75,1,1.25")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("SCALE,...")
      ->group(kSegmenterFlags);
  command
      .add_option("--views", options.views,
                  "Average a classifier's logits over the image (1), its mirror image (2), and both moved by a pixel "
                  "each way (6). Default: 1, or 6 for speedrun")
      ->check(CLI::IsMember({1, 2, 6}));
  command.add_flag("--flip", options.flip, "Average with the mirrored image's")->group(kSegmenterFlags);
}

void add_episode_flags(CLI::App& command, train::FewShotFlags& flags) {
  add_count(command, "--ways", flags.ways, "Classes in an episode (default: 5, or the run's)", kMostWaysOrShots, 2)
      ->group(kFewShotFlags);
  add_count(command, "--shots", flags.shots, "Labelled images of each class (default: 1, or the run's)",
            kMostWaysOrShots)
      ->group(kFewShotFlags);
}

/// The detector flags that may differ between training and inference.
void add_finding_flags(CLI::App& command, train::DetectorFlags& flags) {
  const auto add = [&](const char* flag, std::optional<std::int64_t>& value, const char* help, std::int64_t most) {
    add_count(command, flag, value, help, most)->group(kDetectorFlags);
  };
  add("--min-size", flags.min_size, "Scale each image's shorter side to this (default: 800, or the run's)", 8192);
  add("--max-size", flags.max_size, "But its longer side to at most this (default: 1333, or in that ratio)", 16'384);
  add("--proposals", flags.proposals, "Regions to look at, and twice as many in training (default: 1000, or the run's)",
      16'384);
  add("--detections", flags.detections, "The most objects to find in an image (default: 100, or the run's)", 16'384);
}

std::string recipe_table() {
  std::string table = "Models and their recipes:\n";
  for (const train::Recipe& recipe : train::recipes()) {
    table += fmt::format("  {:<16}{} {}, batch {}, {} epoch(s){}{}\n", recipe.model, name_of(recipe.method), recipe.lr,
                         recipe.batch_size, recipe.epochs,
                         recipe.flip ? recipe.shift > 0 ? ", flips and shifts" : ", flips" : "",
                         recipe.image_size > 0 ? fmt::format(", images of {0}x{0}", recipe.image_size) : "");
  }
  return table +
         "With --recipe cityscapes, segmenters take SGD 0.01, batch 8, 40000 steps, and scaled and recoloured\ncrops "
         "of 512x1024.\nA batch of matching is of episodes, and its epoch has 500 steps.\n";
}

}  // namespace

void ExecutionFlags::add_precision_to(CLI::App& command) {
  add_choice(command, "--amp", level,
             "Precision: O0 FP32, O1 half ops, O2 half ops and weights with FP32 masters, O3 all half (default: O2 on "
             "a GPU, O0 on a CPU)",
             {"O0", "O1", "O2", "O3"});
  add_choice(command, "--dtype", dtype, "The half type of O1 to O3 (default: fp16)", {"fp16", "bf16"});
}

void ExecutionFlags::add_kernels_to(CLI::App& command) {
  command.add_flag("--tf32", tf32, "Let FP32 convolutions and matrix products use tensor cores");
  add_choice(command, "--conv", conv, "Whose convolution kernels the GPU runs; auto times both (default: auto)",
             {"auto", "own", "cudnn"});
  add_choice(command, "--memory", memory,
             "lean recomputes cheap convolutions in backward, with the same results (default: fast)", {"fast", "lean"});
  command.add_flag("--deterministic", deterministic, "Choose kernels by rule, so that runs agree bit for bit");
}

void ExecutionFlags::add_device_to(CLI::App& command) {
  add_choice(command, "--device", device, "auto takes the GPU if there is one (default: auto)",
             {"auto", "cpu", "cuda"});
}

void ExecutionFlags::add_sharing_to(CLI::App& command) {
  command.add_flag("--sync-bn", sharing.sync_bn, "Normalise by the statistics of all ranks' images");
  add_count(command, "--sync-bn-group", sharing.sync_bn_group, "The same within each group of N ranks", 1 << 16);
  command.add_flag("--half-reduction", sharing.half_reduction, "Send the gradients between ranks as BF16");
  command.add_flag("--shard-optimizer", sharing.shard_optimizer, "Split the moments and master weights over the ranks");
}

train::Execution ExecutionFlags::resolve() const {
  const bool on_gpu = device == "cuda" || (device == "auto" && cuda_available());
  const Level usual = on_gpu ? Level::O2 : Level::O0;
  return {on_gpu ? Device::CUDA : Device::CPU,
          level.empty() ? usual : named(level, {Level::O0, Level::O1, Level::O2, Level::O3}),
          named(dtype, {DType::Float16, DType::BFloat16}),
          tf32,
          named(conv, {ConvKernels::Auto, ConvKernels::Own, ConvKernels::Cudnn}),
          named(memory, {MemoryMode::Fast, MemoryMode::Lean}),
          deterministic,
          sharing};
}

CLI::Option* add_count(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help, std::int64_t most, std::int64_t least) {
  return command.add_option(flag, value, help)->check(CLI::Range(least, most).description(""))->type_name("N");
}

void add_batch_size(CLI::App& command, std::optional<std::int64_t>& value) {
  add_count(command, "--batch-size", value, "Images or episodes in a step, over all ranks", 1 << 24);
}

CLI::Option* add_bytes(CLI::App& command, const std::string& flag, std::optional<std::int64_t>& value,
                       const std::string& help) {
  const std::map<std::string, std::int64_t> units{
      {"MiB", 1 << 20}, {"GiB", 1 << 30}, {"MB", 1'000'000}, {"GB", 1'000'000'000}};
  const auto rules =
      CLI::AsNumberWithUnit::Options(CLI::AsNumberWithUnit::UNIT_REQUIRED | CLI::AsNumberWithUnit::CASE_INSENSITIVE);
  return command.add_option(flag, value, help)
      ->transform(CLI::AsNumberWithUnit(units, rules).description(""))
      ->type_name("SIZE");
}

void add_label_flags(CLI::App& command, std::optional<std::int64_t>& classes, std::optional<std::int64_t>& void_label) {
  add_count(command, "--classes", classes, "In a folder of masks (default: from classes.txt, or the largest label)",
            kIgnoredLabel)
      ->group(kSegmenterFlags);
  add_count(command, "--void-label", void_label, "A value in those masks to ignore, as 255 is", kIgnoredLabel, 0)
      ->group(kSegmenterFlags);
}

void add_few_shot_flags(CLI::App& command, train::FewShotFlags& flags) {
  add_episode_flags(command, flags);
  add_count(command, "--attention-steps", flags.attention_steps,
            "Refine each query with so many steps of an LSTM that attends to the support set (default: 0)", 256, 0)
      ->group(kFewShotFlags);
}

void add_detector_flags(CLI::App& command, train::DetectorFlags& flags) {
  add_finding_flags(command, flags);
  add_count(command, "--box-samples", flags.box_samples, "Regions of each image that train the heads (default: 512)",
            16'384, 4)
      ->group(kDetectorFlags);
  command
      .add_flag("--train-backbone", flags.train_backbone,
                "Do not freeze a pretrained backbone's norms, stem and first stage")
      ->group(kDetectorFlags);
}

void add_recipe_flags(CLI::App& command, train::TrainOptions& options) {
  command.add_option("MODEL", options.model, "Required: one of the models below");
  add_data(command, options.data);
  CLI::Option* epochs = add_count(command, "--epochs", options.epochs, "Passes over the training set", 1 << 20);
  add_count(command, "--steps", options.steps, "Train for so many steps instead", 1 << 28)->excludes(epochs);
  add_batch_size(command, options.batch_size);
  add_count(command, "--image-size", options.image_size, "Scale and crop the images of class folders to NxN", 8192);
  // Read directly, since CLI11 rounds twice on its way to a double, and a resumed run must get the same number.
  const auto exactly = [](auto& target) {
    return [&target](const std::string& text) { target = std::strtod(text.c_str(), nullptr); };
  };
  command.add_option_function<std::string>("--lr", exactly(options.lr), "The peak learning rate")
      ->check(CLI::PositiveNumber)
      ->type_name("RATE");
  command
      .add_option_function<std::string>("--ema", exactly(options.ema),
                                        "Score and publish a moving average of the weights, with this decay")
      ->check(CLI::Range(0.0, 1.0).description(""))
      ->type_name("DECAY");
  add_choice(command, "--optimizer", options.optimizer,
             "In place of the recipe's, with a rate and a decay that suit it", {"adam", "muon", "sgd"});
  add_count(command, "--growth-interval", options.growth_interval,
            "Clean steps after which the loss scale doubles (default: 2000)", 1 << 28);
  command.add_option("--seed", options.seed, "For the weights, the order and the augmentation (default: 0)");
  command
      .add_option(
          "--weights", options.weights,
          "Start from this safetensors file, or only the backbone from it. A head of another size starts afresh")
      ->type_name("FILE");
  add_layers(command, "--freeze", options.frozen_layers, "Do not train these layers, such as conv1,bn1,layer1");
  add_layers(command, "--float-layer", options.float_layers, "Keep these layers in FP32");
  command.add_flag("--pin-overflows", options.pin_overflows,
                   "Keep a layer that keeps overflowing FP16 in FP32, instead of stopping");
  add_segmenter_flags(command, options);
  add_few_shot_flags(command, options.few_shot);
  add_detector_flags(command, options.detector);
  command.footer(recipe_table());
}

void add_output_flags(CLI::App& command, train::TrainOptions& options) {
  command.add_option("--out", options.out, "The run's folder, new or empty (default: runs/MODEL-DATE-TIME)")
      ->type_name("RUN");
  command.add_flag("--overwrite", options.overwrite, "Replace a run that is in that folder");
  command.add_option("--checkpoint-every", options.checkpoint_seconds, "Seconds between checkpoints (default: 60)")
      ->check(CLI::NonNegativeNumber.description(""))
      ->type_name("SECONDS");
}

void add_eval_flags(CLI::App& command, train::EvalOptions& options) {
  command.add_option("RUN", options.run, "The folder that train wrote");
  add_data(command, options.data);
  add_batch_size(command, options.batch_size);
  add_scan_flags(command, options.scan);
  add_episode_flags(command, options.few_shot);
  add_finding_flags(command, options.detector);
  command.add_option("--out", options.out, "Write COCO results files, and the truth that they are scored against")
      ->type_name("FOLDER")
      ->group(kDetectorFlags);
}

void add_predict_flags(CLI::App& command, train::PredictOptions& options) {
  train::Predicting& wanted = options.wanted;
  command.add_option("RUN", options.run, "The folder that train wrote, or with --weights a model's name");
  command.add_option("IMAGE", options.images, "PNG or JPEG files")->required();
  command.add_option("--weights", options.weights, "Bare weights for resnet18, resnet50, a segmenter or a detector")
      ->type_name("FILE");
  command.add_option("--top", wanted.top, "Classes for each image (default: 3)")->check(CLI::PositiveNumber);
  command.add_flag("--logits", wanted.logits, "With --json, also print every class's logit");
  command.add_option("--out", wanted.out, "For overlays, and a segmenter's labels (default: predictions)")
      ->type_name("FOLDER");
  add_scan_flags(command, wanted.scan);
  command.add_option("--support", wanted.support, "Required: the classes to choose from, as CLASS/IMAGE.png")
      ->type_name("FOLDER")
      ->group(kFewShotFlags);
  add_count(command, "--shots", wanted.shots, "Use the first N images of each (default: as many as the smallest has)",
            kMostWaysOrShots)
      ->group(kFewShotFlags);
  add_finding_flags(command, options.detector);
  command.add_option("--threshold", wanted.threshold, "Show the objects that score at least this (default: 50)")
      ->check(CLI::Range(0.0, 100.0).description(""))
      ->type_name("PERCENT")
      ->group(kDetectorFlags);
}

}  // namespace halftone::cli
