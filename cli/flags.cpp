#include "cli/flags.h"

#include <fmt/core.h>

namespace halftone::cli {
namespace {

/// Inverts name_of().
template <class Value>
Value named(const std::string& name, std::initializer_list<Value> values) {
  using train::name_of;
  for (const Value value : values) {
    if (name_of(value) == name) return value;
  }
  detail::fail(name, "is not a value that this flag can take");
}

constexpr const char* kRecipeFlags = "The recipe";
constexpr const char* kAugmentFlags = "Augmentation";
constexpr const char* kValidationFlags = "Validation";
constexpr const char* kSegmenterFlags = "For segmenters";
constexpr const char* kFewShotFlags = "For few-shot models";
constexpr const char* kDetectorFlags = "For detectors";
constexpr std::int64_t kMostWaysOrShots = 4096;

void add_segmenter_flags(CLI::App& command, train::TrainOptions& options) {
  command.add_flag("--auxiliary", options.auxiliary, "Also train an auxiliary head, whose loss counts 0.4")
      ->group(kSegmenterFlags);
  command
      .add_flag("--ohem", options.controls.ohem, "Take the loss of only the hard pixels (online hard example mining)")
      ->group(kSegmenterFlags);
  command.add_flag("--dice", options.controls.dice, "Add the Dice loss")->group(kSegmenterFlags);
  add_label_flags(command, options.classes, options.void_label);
}

void add_data(CLI::App& command, std::string& path, bool& skip_unreadable) {
  command
      .add_option(
          "--data", path,
          "A folder of class folders, CIFAR binary files, IDX files, tensors, Omniglot, Cityscapes, COCO JSON, Pascal "
          "VOC, YOLO, a CSV table of images, or images with masks; or \"synthetic\"")
      ->type_name("PATH");
  command.add_flag("--skip-unreadable", skip_unreadable,
                   "List the images that cannot be read, and go on without up to a tenth");
}

void add_norm_eps(CLI::App& command, std::optional<double>& value) {
  add_number(command, "--norm-eps", into(value), "The batch norms' eps, for weights that were trained with another",
             {0, 1})
      ->type_name("EPS");
}

void add_run(CLI::App& command, train::TrainedOptions& options, const std::string& help) {
  command.add_option("RUN", options.run, help);
  command.add_flag("--best", options.best, "Take the best epoch's weights, and not the latest");
  add_norm_eps(command, options.norm_eps);
}

void add_backbone(CLI::App& command, std::string& name) {
  command.add_option("--backbone", name, "Another ResNet for a DeepLab, faster_rcnn or mask_rcnn, such as resnet101")
      ->type_name("NAME");
}

void add_bare_weights(CLI::App& command, train::TrainedOptions& options) {
  add_run(command, options, "The folder that train wrote, or with --weights a model's name");
  command
      .add_option("--weights", options.weights,
                  "Bare weights for an ImageNet classifier, a segmenter or a detector: a file, or hf:OWNER/NAME")
      ->type_name("FILE");
  add_backbone(command, options.backbone);
}

void add_controls(CLI::App& command, train::Controls& controls) {
  const auto number = [&](const char* flag, std::optional<double>& value, const char* type, const char* help,
                          Interval allowed) {
    add_number(command, flag, into(value), help, allowed)->type_name(type)->group(kRecipeFlags);
  };
  number("--backbone-lr", controls.backbone_lr, "RATE", "The peak rate of the backbone, or of all layers but the head",
         {});
  add_choice(command, "--schedule", controls.schedule, "How the rate falls after the warm-up",
             {"linear", "cosine", "polynomial", "step", "constant"})
      ->group(kRecipeFlags);
  add_count(command, "--warmup", controls.warmup, "Steps in which the rate rises (default: a tenth of all)", 1 << 28, 0)
      ->group(kRecipeFlags);
  number("--weight-decay", controls.weight_decay, "DECAY", "As in PyTorch's optimizer of that name", {});
  add_choice(command, "--decay-on", controls.decay_on, "weights spares the norms and biases", {"all", "weights"})
      ->group(kRecipeFlags);
  add_count(command, "--accumulate", controls.accumulate, "Batches whose gradients make one step (default: 1)", 1 << 16)
      ->group(kRecipeFlags);
  number("--clip", controls.clip, "NORM", "The gradients' largest norm (default: 0, for no clipping)", {});
  number("--label-smoothing", controls.label_smoothing, "SHARE", "As in PyTorch's cross-entropy", {0, 1});
  add_list(command, "--class-weights", controls.class_weights,
           "In the loss: balanced, a number for each class, or CLASS=NUMBER for some")
      ->type_name("WEIGHT,...")
      ->group(kRecipeFlags);
}

/// All that decides what a training image looks like, but for a detector's scale.
void add_augment_flags(CLI::App& command, train::TrainOptions& options) {
  add_choice(command, "--recipe", options.recipe,
             "finetune suits pretrained weights, and imagenet is torchvision's standard one. A segmenter's default is "
             "cityscapes on Cityscapes, and else plain. speedrun's is growing, or plain",
             {"finetune", "imagenet", "cityscapes", "growing", "plain"})
      ->group(kRecipeFlags);
  add_size(command, "--image-size", options.image_size, "Scale and crop a classifier's images to N, or to HxW")
      ->group(kAugmentFlags);
  command
      .add_flag("--no-flip", options.controls.no_flip, "Never mirror an image, for classes where left and right matter")
      ->group(kAugmentFlags);

  train::AugmentFlags& flags = options.controls.augment;
  const auto number = [&](const char* flag, std::optional<double>& value, const char* type, const char* help,
                          Interval allowed) {
    add_number(command, flag, into(value), help, allowed)->type_name(type)->group(kAugmentFlags);
  };
  const auto list = [&](const char* flag, std::vector<double>& values, const char* type, const char* help) {
    add_numbers(command, flag, values, help)->type_name(type)->group(kAugmentFlags);
  };
  number("--min-area", flags.min_area, "SHARE", "Train on random resized crops of at least this share of an image",
         {.most = 1, .excludes_least = true});
  number("--center-crop", flags.center_crop, "SHARE", "Score on this share of the sides, at the centre (default: 1)",
         {0.01, 1});
  add_choice(command, "--interpolation", flags.interpolation, "How that centre is scaled (default: bilinear)",
             {"bilinear", "bicubic"})
      ->group(kAugmentFlags);
  list("--color-jitter", flags.color_jitter, "AMOUNT,...",
       "One for brightness, contrast and saturation, or for a classifier also those three and the hue");
  add_choice(command, "--auto-augment", flags.policy, "RandAugment or TrivialAugment", {"none", "rand", "trivial"})
      ->group(kAugmentFlags);
  add_count(command, "--magnitude", flags.magnitude, "RandAugment's strength, up to 30 (default: 9)", 30, 0)
      ->group(kAugmentFlags);
  add_count(command, "--shift", flags.shift, "Move each image by up to so many pixels each way", 1 << 20, 0)
      ->group(kAugmentFlags);
  number("--erase", flags.erase, "SHARE", "Erase a random box in this share of the images", {0, 1});
  number("--mixup", flags.mixup, "ALPHA", "Blend pairs of images and their labels, such as with 0.2", {0, 8});
  number("--cutmix", flags.cutmix, "ALPHA", "Paste a box from another image, such as with 1", {0, 8});
  add_size(command, "--crop", options.crop, "Train a segmenter or a detector on random crops of this size")
      ->group(kAugmentFlags);
  list("--scale-jitter", flags.scale_jitter, "LEAST,MOST", "Scale their images by a random factor, such as 0.5,2");
}

void add_validation_flags(CLI::App& command, train::TrainOptions& options) {
  add_number(command, "--val-fraction", into(options.val_fraction),
             "Hold this share of each class out, to pick the best epoch", {.most = 1, .excludes_most = true})
      ->type_name("SHARE")
      ->group(kValidationFlags);
  add_count(command, "--eval-every", options.eval_every, "Score every so many epochs, and the last (default: 1)",
            1 << 20)
      ->group(kValidationFlags);
  add_count(command, "--patience", options.patience,
            "Stop after so many epochs without a better score (default: 0, for never)", 1 << 20, 0)
      ->group(kValidationFlags);
}

void add_scan_flags(CLI::App& command, train::ScanOptions& options) {
  add_size(command, "--window", options.window, "Slide a window of this size over each image")->group(kSegmenterFlags);
  add_size(command, "--stride", options.stride, "The window's step (default: two thirds of it)")
      ->group(kSegmenterFlags);
  command.add_option("--scales", options.scales, "Average the probabilities over these scales, such as 0.75,1,1.25")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("SCALE,...")
      ->group(kSegmenterFlags);
  command
      .add_option("--views", options.views,
                  "Average a classifier's logits over the image (1), its mirror image (2), and both moved by a pixel "
                  "each way (6). Default: 1, or 6 for speedrun")
      ->transform(decimal())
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

void add_scale_flags(CLI::App& command, train::DetectorFlags& flags) {
  add_count(command, "--min-size", flags.min_size,
            "Scale each image's shorter side to this (default: 800, or the run's)", 8192)
      ->group(kDetectorFlags);
  add_count(command, "--max-size", flags.max_size,
            "But its longer side to at most this (default: 1333, or in that ratio)", 16'384)
      ->group(kDetectorFlags);
}

void add_list_flags(CLI::App& command, train::DetectorFlags& flags) {
  const auto add = [&](const char* flag, std::optional<std::int64_t>& value, const char* help, std::int64_t most) {
    add_count(command, flag, value, help, most)->group(kDetectorFlags);
  };
  add("--proposals", flags.proposals, "Regions to look at, and twice as many in training (default: 1000, or the run's)",
      16'384);
  add("--detections", flags.detections, "The most objects to find in an image (default: 100, or the run's)", 16'384);
}

/// The detector flags that may differ between training and inference.
void add_finding_flags(CLI::App& command, train::DetectorFlags& flags) {
  add_scale_flags(command, flags);
  add_list_flags(command, flags);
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

std::string recipe_table() {
  std::string table = "Models and their recipes:\n";
  for (train::Recipe recipe : train::recipes()) {
    if (recipe.speedrun) recipe.use_growing();
    table += fmt::format("  {:<22} {} {}, batch {}, {} epoch(s){}{}\n", recipe.model, recipe.optimizer_name(),
                         recipe.lr, recipe.batch_size, recipe.epochs,
                         recipe.flip ? recipe.shift > 0 ? ", flips and shifts" : ", flips" : "",
                         recipe.image_size > 0 ? fmt::format(", images of {0}x{0}", recipe.image_size) : "");
  }
  return table +
         "speedrun's images grow to their full size. With --recipe plain, it takes 8 epochs at that size.\n"
         "With --recipe finetune, a model takes AdamW, a cosine schedule, 10 epochs and batches of at most 32.\n"
         "With --recipe imagenet, a classifier takes SGD 0.1, batch 256, 90 epochs, and random resized crops.\n"
         "With --recipe cityscapes, segmenters take SGD 0.01, batch 8, 40000 steps, and scaled and recoloured\ncrops "
         "of 512x1024. SegFormer takes AdamW, 160000 steps and 1024x1024.\nA batch of matching is of episodes, and its "
         "epoch has 500 steps.\n";
}

}  // namespace

void ExecutionFlags::add_precision_to(CLI::App& command) {
  add_choice(command, "--amp", level,
             "Precision: O0 FP32, O1 half ops, O2 half ops and weights with FP32 masters, O3 all half (default: O2 on "
             "a GPU, O0 on a CPU)",
             {"O0", "O1", "O2", "O3"});
  add_choice(command, "--dtype", dtype,
             "The half type of O1 to O3. fp8 is fp16 that trains in 8 bits the layers that gain by it (default: fp16)",
             {"fp16", "bf16", "fp8"});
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
  const Level usual = on_gpu || dtype == "fp8" ? Level::O2 : Level::O0;
  return {on_gpu ? Device::CUDA : Device::CPU,
          level.empty() ? usual : named(level, {Level::O0, Level::O1, Level::O2, Level::O3}),
          dtype == "bf16" ? DType::BFloat16 : DType::Float16,
          tf32,
          named(conv, {ConvKernels::Auto, ConvKernels::Own, ConvKernels::Cudnn}),
          named(memory, {MemoryMode::Fast, MemoryMode::Lean}),
          deterministic,
          sharing,
          dtype == "fp8"};
}

void add_batch_size(CLI::App& command, std::optional<std::int64_t>& value) {
  add_count(command, "--batch-size", value, "Images or episodes in a batch, over all ranks", 1 << 24);
}

void add_label_flags(CLI::App& command, std::optional<std::int64_t>& classes, std::optional<std::int64_t>& void_label) {
  add_count(command, "--classes", classes, "In a folder of masks (default: from classes.txt, or the largest label)",
            kIgnoredLabel)
      ->group(kSegmenterFlags);
  add_count(command, "--void-label", void_label, "A value in those masks to ignore, as 255 is", kIgnoredLabel, 0)
      ->group(kSegmenterFlags);
}

void add_label_columns(CLI::App& command, std::vector<std::string>& names) {
  add_list(command, "--label-columns", names, "The columns of a table that hold the labels (default: found by name)")
      ->type_name("COLUMN,...");
}

void add_recipe_flags(CLI::App& command, train::TrainOptions& options) {
  command.add_option("MODEL", options.model, "Required: one of the models below");
  add_data(command, options.data, options.skip_unreadable);
  add_label_columns(command, options.label_columns);
  add_bytes(command, "--cache", options.cache_bytes,
            "Host memory for decoded images, over all ranks of a machine (default: half of it, up to 32GiB)");
  add_augment_flags(command, options);
  command
      .add_option("--grow", options.controls.augment.grow,
                  "Train at these heights first, such as 128,176. The sizes share the epochs equally")
      ->transform(decimal())
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("N,...")
      ->group(kAugmentFlags);
  CLI::Option* epochs =
      add_count(command, "--epochs", options.epochs, "Passes over the training set", 1 << 20)->group(kRecipeFlags);
  add_count(command, "--steps", options.steps, "Train for so many steps instead", 1 << 28)
      ->excludes(epochs)
      ->group(kRecipeFlags);
  add_batch_size(command, options.batch_size);
  add_choice(command, "--optimizer", options.optimizer,
             "In place of the recipe's, with a rate and a decay that suit it", {"adam", "adamw", "muon", "sgd"})
      ->group(kRecipeFlags);
  add_number(command, "--lr", into(options.lr), "The peak learning rate", {.excludes_least = true})
      ->type_name("RATE")
      ->group(kRecipeFlags);
  add_controls(command, options.controls);
  add_number(command, "--ema", into(options.ema), "Score and publish a moving average of the weights, with this decay",
             {0, 1})
      ->type_name("DECAY")
      ->group(kRecipeFlags);
  add_validation_flags(command, options);
  add_count(command, "--growth-interval", options.growth_interval,
            "Clean steps after which the loss scale doubles (default: 2000)", 1 << 28);
  command
      .add_option("--seed", options.seed,
                  "For the weights, the order, the augmentation and the held-out images (default: 0)")
      ->transform(decimal());
  command
      .add_option("--weights", options.weights,
                  "Start from this safetensors file, run or hf:OWNER/NAME, or only the backbone from it. A head for "
                  "other classes starts afresh")
      ->type_name("PATH");
  add_backbone(command, options.backbone);
  add_norm_eps(command, options.norm_eps);
  add_list(command, "--freeze", options.frozen_layers, "Do not train these layers, such as conv1,bn1,layer1")
      ->type_name("LAYER,...");
  add_list(command, "--float-layer", options.float_layers, "Keep these layers in FP32")->type_name("LAYER,...");
  command.add_flag("--pin-overflows", options.pin_overflows,
                   "Keep a layer that keeps overflowing FP16 in FP32, instead of stopping");
  add_segmenter_flags(command, options);
  add_few_shot_flags(command, options.few_shot);
  add_detector_flags(command, options.detector);
  command.footer(recipe_table());
}

void add_show_flags(CLI::App& command, train::ShowOptions& options) {
  train::TrainOptions& training = options.training;
  command.add_option("PATH", training.data, "The data set's folder")->required();
  command.add_option("--model", training.model, "Whose recipe to follow (default: a built-in one that suits the data)");
  add_count(command, "--count", options.count, "Samples to draw (default: 16, or 4 with masks or objects)", 256);
  command.add_option("--out", options.out, "The picture (default: samples.png)")->type_name("FILE");
  command.add_option("--seed", training.seed, "For the choice of samples and their augmentation (default: 0)")
      ->transform(decimal());
  add_augment_flags(command, training);
  add_label_flags(command, training.classes, training.void_label);
  add_label_columns(command, training.label_columns);
  add_scale_flags(command, training.detector);
}

void add_output_flags(CLI::App& command, train::TrainOptions& options) {
  command.add_option("--out", options.out, "The run's folder, new or empty (default: runs/MODEL-DATE-TIME)")
      ->type_name("RUN");
  command.add_flag("--overwrite", options.overwrite, "Replace a run that is in that folder");
  add_number(command, "--checkpoint-every", into(options.checkpoint_seconds),
             "Seconds between checkpoints (default: 60)", {})
      ->type_name("SECONDS");
}

void add_eval_flags(CLI::App& command, train::EvalOptions& options) {
  add_run(command, options.trained, "The folder that train wrote");
  add_data(command, options.data, options.skip_unreadable);
  add_choice(command, "--split", options.split, "Default: the one that train scores", {"train", "val", "test"});
  add_batch_size(command, options.batch_size);
  add_scan_flags(command, options.scan);
  add_episode_flags(command, options.trained.few_shot);
  add_finding_flags(command, options.trained.detector);
  command.add_option("--out", options.out, "Write COCO results files, and the truth that they are scored against")
      ->type_name("FOLDER")
      ->group(kDetectorFlags);
}

void add_predict_flags(CLI::App& command, train::PredictOptions& options) {
  train::Predicting& wanted = options.wanted;
  add_bare_weights(command, options.trained);
  command.add_option("IMAGE", options.inputs, "Image files, folders of them, or safetensors files with inputs")
      ->required();
  add_count(command, "--batch-size", options.batch_size, "Images at a time (default: the model's, and at most 32)",
            1 << 24);
  add_count(command, "--top", wanted.top, "Classes for each image (default: 3)", INT32_MAX);
  command.add_flag("--logits", wanted.logits, "With --json, also print every class's logit");
  command.add_option("--out", wanted.out, "For the pictures (default: predictions, but none for a classifier)")
      ->type_name("FOLDER");
  add_scan_flags(command, wanted.scan);
  command.add_option("--support", wanted.support, "Required: the classes to choose from, as CLASS/IMAGE.png")
      ->type_name("FOLDER")
      ->group(kFewShotFlags);
  add_count(command, "--shots", wanted.shots, "Use the first N images of each (default: as many as the smallest has)",
            kMostWaysOrShots)
      ->group(kFewShotFlags);
  add_finding_flags(command, options.trained.detector);
  add_number(command, "--threshold", into(wanted.threshold),
             "Show a detector's objects, or a multi-label model's labels, that score at least this (default: 50)",
             {0, 100})
      ->type_name("PERCENT");
}

void add_export_flags(CLI::App& command, train::ExportRunOptions& options, std::string& dtype) {
  add_bare_weights(command, options.trained);
  command.add_option("--out", options.out, "The ONNX file")->type_name("FILE")->required();
  add_choice(command, "--dtype", dtype, "Its input and its outputs are FP32 either way (default: fp32)",
             {"fp32", "fp16"});
  add_list_flags(command, options.trained.detector);
  add_number(command, "--threshold", into(options.threshold), "The least score of an object (default: 5)", {0, 100})
      ->type_name("PERCENT")
      ->group(kDetectorFlags);
}

}  // namespace halftone::cli
