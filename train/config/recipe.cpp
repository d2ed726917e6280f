#include "train/config/recipe.h"

#include <utility>

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/device/gpu.h"

namespace halftone::train {
namespace {

/// SGD at torchvision's rate diverges from timm's ResNet-50, whose frozen norms multiply some channels by 500.
constexpr double kDetectorLr = 1e-4;

Recipe detector_recipe(const char* model, decltype(Recipe::build_detector) build, bool masks, std::int64_t batch_size) {
  Recipe recipe{model, ModelKind::Detector, nullptr, Method::Adam, kDetectorLr, 0, batch_size, 26, true, 0, 0};
  recipe.build_detector = build;
  recipe.detector = Detecting{.masks = masks};
  return recipe;
}

Recipe speedrun_recipe() {
  Recipe recipe{"speedrun", ModelKind::Classifier, models::speedrun, Method::Muon, 0.21, 0, 1536, 8, true, 2, 0};
  recipe.views = 6;
  recipe.label_smoothing = 0.1;
  recipe.speedrun = Speedrun();
  return recipe;
}

Recipe matching_recipe() {
  Recipe recipe{"matching", ModelKind::FewShot, nullptr, Method::Adam, 1e-3, 0, 32, 4, false, 0, 28};
  recipe.few_shot = FewShot();
  return recipe;
}

const char* name_of_kind(ModelKind kind) {
  switch (kind) {
    case ModelKind::Classifier: return "classifier";
    case ModelKind::Segmenter: return "segmenter";
    case ModelKind::FewShot: return "few-shot model";
    case ModelKind::Detector: return "detector";
  }
  __builtin_unreachable();
}

}  // namespace

std::string name_of(Method method) {
  switch (method) {
    case Method::Sgd: return "sgd";
    case Method::Adam: return "adam";
    case Method::Muon: return "muon";
  }
  __builtin_unreachable();
}

Optimizer Speedrun::optimizer_for(const Module& model, double filter_lr, std::int64_t batch_size) const {
  std::vector<Tensor> by_dimensions[5];
  for (const Tensor& parameter : model.parameters()) by_dimensions[parameter.dim()].push_back(parameter);
  Muon muon(by_dimensions[4],
            {.lr = filter_lr, .momentum = filter_momentum, .weight_decay = 0, .ns_steps = 3, .normalize = true});
  const auto sgd = [&](double lr) {
    return SgdOptions{lr * static_cast<double>(batch_size), momentum, decay / lr, true};
  };
  muon.add_sgd_group(by_dimensions[1], sgd(bias_lr));
  muon.add_sgd_group(by_dimensions[2], sgd(head_lr));
  return muon;
}

Optimizer Recipe::optimizer_for(const Module& module) const {
  switch (method) {
    case Method::Sgd:
      return SGD(module.parameters(),
                 {.lr = lr, .momentum = 0.9, .weight_decay = weight_decay, .nesterov = !is_cityscapes});
    case Method::Adam: return Adam(module.parameters(), {.lr = lr, .weight_decay = weight_decay});
    case Method::Muon: return speedrun.value_or(Speedrun()).optimizer_for(module, lr, batch_size);
  }
  __builtin_unreachable();
}

Schedule Recipe::schedule_for(std::int64_t all_steps) const {
  if (is_cityscapes) return Schedule::polynomial(all_steps, 0.9);
  return Schedule::linear(all_steps, method == Method::Muon ? 0 : all_steps / 10);
}

void Recipe::use(Method other) {
  if (std::exchange(method, other) == other) return;
  switch (method) {
    case Method::Sgd:
      lr = segments() ? 0.01 : 0.1;
      if (detector) lr = 0.005;
      weight_decay = 5e-4;
      return;
    case Method::Adam:
      lr = detector ? kDetectorLr : 1e-3;
      weight_decay = 0;
      return;
    case Method::Muon: detail::fail("--optimizer muon", "has a recipe only for speedrun, and not for {}", model);
  }
}

void Recipe::use_cityscapes() {
  use(Method::Sgd);
  is_cityscapes = true;
  steps = 40'000;
  crop = {.height = 512, .width = 1024, .min_scale = 0.5, .max_scale = 2, .color_jitter = 0.4};
}

const std::vector<Recipe>& recipes() {
  using enum ModelKind;
  // model, kind, build, method, lr, weight_decay, batch_size, epochs, flip, shift, image_size, build_segmenter
  static const std::vector<Recipe> all{
      {"small_cnn", Classifier, models::small_cnn, Method::Adam, 1e-3, 0, 1024, 10, false, 0, 0},
      {"resnet8", Classifier, models::resnet8, Method::Sgd, 0.1, 5e-4, 64, 1, false, 0, 0},
      {"resnet20", Classifier, models::resnet20, Method::Sgd, 0.1, 5e-4, 128, 60, true, 4, 0},
      {"resnet18_cifar", Classifier, models::resnet18_cifar, Method::Sgd, 0.2, 5e-4, 512, 30, true, 4, 0},
      {"resnet18", Classifier, models::resnet18, Method::Sgd, 0.1, 1e-4, 256, 90, true, 16, 224},
      {"resnet50", Classifier, models::resnet50, Method::Sgd, 0.1, 1e-4, 256, 90, true, 16, 224},
      speedrun_recipe(),
      {"deeplabv3", Segmenter, nullptr, Method::Adam, 1e-3, 0, 8, 30, true, 0, 0, models::deeplabv3},
      {"densenet121_seg", Segmenter, nullptr, Method::Adam, 1e-3, 0, 8, 30, true, 0, 0, models::densenet121_seg},
      matching_recipe(),
      detector_recipe("faster_rcnn", models::faster_rcnn, false, 2),
      detector_recipe("mask_rcnn", models::mask_rcnn, true, 2),
      detector_recipe("mask_rcnn_x152", models::mask_rcnn_x152, true, 1),
  };
  return all;
}

const Recipe& recipe_for(const std::string& model) {
  std::string known;
  for (const Recipe& recipe : recipes()) {
    if (recipe.model == model) return recipe;
    known += (known.empty() ? "" : ", ") + recipe.model;
  }
  detail::fail(model, "there is no such model. The models are {}", known);
}

void refuse_unless(ModelKind kind, const std::string& model, const std::vector<std::pair<std::string, bool>>& flags) {
  const ModelKind own = recipe_for(model).kind;
  for (const auto& [flag, is_given] : flags) {
    if (is_given && own != kind)
      detail::fail(flag, "is for {}s, and {} is a {}", name_of_kind(kind), model, name_of_kind(own));
  }
}

void Execution::activate() const {
  if (device == Device::CUDA && !cuda_available())
    detail::fail("--device cuda", "{}", detail::gpu::unavailable_reason());
  set_default_device(device);
  set_tf32(tf32);
  set_conv_kernels(conv_kernels);
  set_memory_mode(memory_mode);
  set_deterministic(deterministic);
}

std::string Execution::dtype_name() const {
  if (level != Level::O0) return halftone::name_of(half);
  return tf32 && device == Device::CUDA ? "tf32" : "fp32";
}

std::string name_of(ConvKernels kernels) {
  switch (kernels) {
    case ConvKernels::Auto: return "auto";
    case ConvKernels::Own: return "own";
    case ConvKernels::Cudnn: return "cudnn";
  }
  __builtin_unreachable();
}

std::string name_of(MemoryMode mode) {
  switch (mode) {
    case MemoryMode::Fast: return "fast";
    case MemoryMode::Lean: return "lean";
  }
  __builtin_unreachable();
}

Record result_heading(const std::string& model, const Execution& execution) {
  return {{"model", model},
          {"amp", name_of(execution.level)},
          {"dtype", execution.dtype_name()},
          {"gpu", hardware_name(execution.device)},
          {"ranks", detail::joined_size()}};
}

std::int64_t parameter_count(const Module& model) {
  std::int64_t count = 0;
  for (const Tensor& parameter : model.parameters()) count += parameter.numel();
  return count;
}

std::string name_of(Level level) {
  switch (level) {
    case Level::O0: return "O0";
    case Level::O1: return "O1";
    case Level::O2: return "O2";
    case Level::O3: return "O3";
  }
  __builtin_unreachable();
}

std::string hardware_name(Device device) { return device == Device::CUDA ? detail::gpu::properties().name : "cpu"; }

}  // namespace halftone::train
