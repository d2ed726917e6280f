#include "cli/bench/workload.h"

#include <halftone/core/ops.h>
#include <halftone/data/dataset.h>
#include <halftone/layers/loss.h>

#include "core/comm/collective.h"

namespace halftone::train {
namespace {

Optimizer baseline_sgd(const Module& model) {
  return SGD(model.parameters(), {.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4});
}
Optimizer baseline_adam(const Module& model) { return Adam(model.parameters(), {.lr = 1e-4}); }
Optimizer baseline_adamw(const Module& model) { return AdamW(model.parameters(), {.lr = 1e-4, .weight_decay = 0.05}); }

decltype(Workload::Definition::optimizer) optimizer_of(const Recipe& recipe) {
  switch (recipe.method) {
    case Method::Sgd: return baseline_sgd;
    case Method::Adam: return recipe.decouples_decay ? baseline_adamw : baseline_adam;
    case Method::Muon: return [&recipe](const Module& model) { return recipe.optimizer_for(model); };
  }
  __builtin_unreachable();
}

Tensor empty_images(std::int64_t batch_size, std::int64_t height, std::int64_t width) {
  const auto [first, end] = detail::share_of(batch_size);
  return empty({end - first, height, width, 3}).permute({0, 3, 1, 2});
}

}  // namespace

Workload::Definition Workload::define(const std::string& model) {
  constexpr std::int64_t kStreetClasses = 19;
  const Recipe& recipe = recipe_for(model);
  const auto build = [&recipe](const models::ClassifierOptions& options) -> std::unique_ptr<Module> {
    if (recipe.segments()) return recipe.build_segmenter({.classes = options.classes});
    std::unique_ptr<Module> built = recipe.build(options);
    if (recipe.speedrun) built->at("whiten").freeze();
    return built;
  };
  // These have the sizes of the PyTorch baseline, where those are not their recipes'.
  if (model == "segformer_b0") return {build, optimizer_of(recipe), kStreetClasses, 8, 512, 1024, true};
  if (model == "convnext_tiny" || model == "vit_small") return {build, optimizer_of(recipe), 1000, 128, 224, 224};
  if (recipe.segments()) {
    const std::int64_t batch_size = model == "densenet121_seg" ? 2 : recipe.batch_size;
    return {build, optimizer_of(recipe), kStreetClasses, batch_size, 512, 512, true, 0.1};
  }
  const std::int64_t size = recipe.image_size > 0 ? recipe.image_size : 32;
  return {build, optimizer_of(recipe), recipe.image_size > 0 ? 1000 : 10, recipe.batch_size, size, size};
}

Workload::Workload(const std::string& model_name, const Execution& execution, std::optional<std::int64_t> batch_size,
                   std::optional<std::int64_t> image_size)
    : definition(define(model_name)),
      whole_batch(batch_size.value_or(definition.batch_size)),
      images(empty_images(whole_batch, image_size.value_or(definition.height), image_size.value_or(definition.width))),
      labels(empty(
          definition.labels_pixels ? Shape{images.size(0), images.size(2), images.size(3)} : Shape{images.size(0)},
          {.dtype = DType::Int64})),
      model(definition.build({definition.classes, images.size(1), images.size(2), images.size(3)})),
      optimizer(definition.optimizer(*model)),
      amp(*model, optimizer, execution.level, execution.amp_options(256)),
      step([this](const Tensor& x, const Tensor& y) { return train_on(x, y); }) {
  execution.sharing.apply_to(*model);
}

Tensor Workload::train_on(const Tensor& x, const Tensor& y) {
  Tensor loss = cross_entropy((*model)(x), y, {.ignore_index = definition.labels_pixels ? kIgnoredLabel : -1});
  amp.backward(loss);
  amp.step();
  return loss;
}

void Workload::fill_inputs() {
  images = randn({images.size(0), images.size(2), images.size(3), images.size(1)}).permute({0, 3, 1, 2});
  labels = randint(0, definition.classes, labels.shape());
  if (definition.ignored_share > 0)
    labels = where(rand(labels.shape()) < definition.ignored_share, kIgnoredLabel, labels);
}

}  // namespace halftone::train
