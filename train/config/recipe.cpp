#include "train/config/recipe.h"

#include <fmt/ranges.h>
#include <halftone/layers/norm.h>

#include <array>

#include "core/base/check.h"

namespace halftone::train {
namespace {

const char* name_of_kind(ModelKind kind) {
  switch (kind) {
    case ModelKind::Classifier: return "classifier";
    case ModelKind::Segmenter: return "segmenter";
    case ModelKind::FewShot: return "few-shot model";
    case ModelKind::Detector: return "detector";
    case ModelKind::MultiLabel: return "multi-label model";
    case ModelKind::Other: return "model of another task";
  }
  __builtin_unreachable();
}

Optimizer first_group(const Recipe& recipe, const std::vector<Tensor>& parameters, double lr, double decay) {
  if (recipe.method == Method::Sgd)
    return SGD(parameters, {.lr = lr, .momentum = 0.9, .weight_decay = decay, .nesterov = recipe.nesterov});
  if (recipe.decouples_decay) return AdamW(parameters, {.lr = lr, .weight_decay = decay});
  return Adam(parameters, {.lr = lr, .weight_decay = decay});
}

}  // namespace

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

std::string Recipe::chosen_backbone(const std::string& name) const {
  if (name.empty()) return name;
  if (backbones.empty()) detail::fail("--backbone", "{} has no choice of backbones", model);
  if (std::ranges::count(backbones, name) == 0)
    detail::fail("--backbone", "{} takes {}, and not {}", model, fmt::join(backbones, ", "), name);
  return name == backbones.front() ? "" : name;
}

std::unique_ptr<Module> Recipe::model_for(const RunDescription& run) const {
  std::unique_ptr<Module> built = make(run);
  if (built == nullptr) detail::fail(model, "its builder returned no model");
  if (run.auxiliary && dynamic_cast<models::Segmenter*>(built.get()) == nullptr)
    detail::fail("--auxiliary", "needs a models::Segmenter, and {} is a plain Module", model);
  if (const std::optional<double> eps = run.norm_eps) {
    bool has_norm = false;
    built->apply([&](Module& layer) {
      if (auto* norm = dynamic_cast<BatchNorm*>(&layer)) {
        norm->set_eps(*eps);
        has_norm = true;
      }
    });
    if (!has_norm) detail::fail("--norm-eps", "is for batch norms, and {} has none", model);
  }
  return built;
}

std::unique_ptr<Module> Recipe::build(const models::ClassifierOptions& options) const {
  return model_for({model, detail::numbered_classes(options.classes), options.channels, options.height, options.width});
}

std::unique_ptr<Module> Recipe::build_segmenter(const models::SegmenterOptions& options) const {
  return build({options.classes, options.channels, 0, 0});
}

Optimizer Recipe::optimizer_for(const Module& module, const std::set<std::string>& backbone) const {
  if (method == Method::Muon) return speedrun.value_or(Speedrun()).optimizer_for(module, lr, batch_size);
  // By [is in the backbone][is spared the decay]. The head comes first, since the first group's rate is the logged one.
  std::array<std::array<std::vector<Tensor>, 2>, 2> groups;
  for (const auto& [name, parameter] : module.named_parameters())
    groups[backbone.contains(name)][!decays_vectors && parameter.dim() < 2].push_back(parameter);
  std::optional<Optimizer> optimizer;
  for (const bool is_backbone : {false, true}) {
    for (const bool is_spared : {false, true}) {
      const std::vector<Tensor>& group = groups[is_backbone][is_spared];
      const double rate = is_backbone ? backbone_lr.value_or(lr) : lr;
      const double decay = is_spared ? 0 : weight_decay;
      if (group.empty()) continue;
      if (optimizer) {
        optimizer->inherit_group(group, {rate, decay});
      } else {
        optimizer = first_group(*this, group, rate, decay);
      }
    }
  }
  if (!optimizer) detail::fail(model, "has no parameters");
  return *optimizer;
}

Schedule Recipe::schedule_for(std::int64_t all_steps) const {
  const std::int64_t rising =
      warmup.value_or(method == Method::Muon ? 0
                      : warmup_share         ? std::llround(*warmup_share * static_cast<double>(all_steps))
                                             : all_steps / 10);
  if (rising >= all_steps) detail::fail("--warmup", "is {}, and the run has only {} steps", rising, all_steps);
  if (schedule == "linear") return Schedule::linear(all_steps, rising);
  if (schedule == "cosine") return Schedule::cosine(all_steps, rising);
  if (schedule == "polynomial") return Schedule::polynomial(all_steps, 0.9, rising);
  const bool falls = schedule == "step";
  if (!falls && schedule != "constant")
    detail::fail("schedule", "'{}' is not linear, cosine, polynomial, step or constant", schedule);
  return {falls ? all_steps : rising + 1, [&](std::int64_t step) {
            if (step < rising) return static_cast<double>(step + 1) / static_cast<double>(rising);
            const std::int64_t thirds_done = falls ? 3 * step / all_steps : 0;
            return std::pow(0.1, thirds_done);
          }};
}

std::vector<Tensor> Recipe::transformed(std::vector<Tensor> batch) const {
  if (!transform) return batch;
  const std::size_t given = batch.size();
  batch = transform(std::move(batch));
  if (batch.size() < given || !std::ranges::all_of(batch, &Tensor::defined))
    detail::fail(model, "its transform must return the inputs and all their targets: at least {} tensors", given);
  return batch;
}

std::string Recipe::optimizer_name() const {
  switch (method) {
    case Method::Sgd: return "sgd";
    case Method::Adam: return decouples_decay ? "adamw" : "adam";
    case Method::Muon: return "muon";
  }
  __builtin_unreachable();
}

void Recipe::use(const std::string& optimizer) {
  if (optimizer == optimizer_name()) return;
  if (optimizer == "muon") detail::fail("--optimizer muon", "has a recipe only for speedrun, and not for {}", model);
  if (optimizer != "sgd" && optimizer != "adam" && optimizer != "adamw")
    detail::fail(model, "the optimizer '{}' is not adam, adamw or sgd", optimizer);
  method = optimizer == "sgd" ? Method::Sgd : Method::Adam;
  decouples_decay = optimizer == "adamw";
  if (method == Method::Sgd) {
    lr = detector ? 0.005 : segments() ? 0.01 : 0.1;
    weight_decay = 5e-4;
  } else {
    lr = detector ? Detecting::kAdamLr : 1e-3;
    weight_decay = decouples_decay ? 0.01 : 0;
  }
}

void Recipe::use_cityscapes() {
  is_cityscapes = true;
  crop = {.height = 512, .width = 1024, .min_scale = 0.5, .max_scale = 2, .color_jitter = 0.4};
  if (own_cityscapes) return own_cityscapes(*this);
  use("sgd");
  nesterov = false;
  schedule = "polynomial";
  steps = 40'000;
  warmup_share = 0;
}

void Recipe::use_growing() {
  if (!speedrun) {
    detail::fail("--recipe growing", "is for speedrun, not {}{}", model,
                 kind == ModelKind::Classifier ? ", which takes --grow" : "");
  }
  speedrun->growth = {{0.75, 1.0 / 3}, {0.875, 2.0 / 3}};
  epochs = 9;
}

void Recipe::use_finetune() {
  use("adamw");
  if (is_built_in && !detector) lr = 1e-3;
  weight_decay = 0.05;
  decays_vectors = false;
  schedule = "cosine";
  batch_size = std::min<std::int64_t>(batch_size, 32);
  epochs = 10;
  backbone_share = 0.25;
  // Ten epochs are too few for the regularisation of a long recipe.
  if (is_built_in) augment = {.min_area = augment.min_area, .center_crop = augment.center_crop};
}

void Recipe::use_imagenet() {
  use("sgd");
  nesterov = false;
  lr = 0.1;
  weight_decay = 1e-4;
  schedule = "step";
  warmup = 0;
  batch_size = 256;
  epochs = 90;
  flip = true;
  shift = 0;
  if (image_size == 0) image_size = 224;
  augment = {.min_area = 0.08, .center_crop = 0.875};
  decays_vectors = true;
  label_smoothing = clip = 0;
}

void refuse_unless(std::initializer_list<ModelKind> kinds, const Recipe& recipe, const GivenFlags& flags) {
  if (std::count(kinds.begin(), kinds.end(), recipe.kind) > 0) return;
  std::vector<std::string> takers;
  for (const ModelKind kind : kinds)
    takers.push_back(kind == ModelKind::Other ? "models of other tasks" : fmt::format("{}s", name_of_kind(kind)));
  for (const auto& [flag, is_given] : flags) {
    if (is_given)
      detail::fail(flag, "is for {}, and {} is a {}", fmt::join(takers, " and "), recipe.model,
                   name_of_kind(recipe.kind));
  }
}

}  // namespace halftone::train
