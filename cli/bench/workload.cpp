#include "cli/bench/workload.h"

#include <halftone/core/ops.h>
#include <halftone/data/dataset.h>
#include <halftone/layers/loss.h>

#include "core/comm/collective.h"

namespace halftone::train {
namespace {

Workload::Definition define(const std::string& model) {
  const Recipe& recipe = recipe_for(model);
  constexpr std::int64_t kStreetClasses = 19;
  if (recipe.segments()) return {true, kStreetClasses, model == "densenet121_seg" ? 2 : recipe.batch_size, 512};
  if (recipe.image_size > 0) return {false, 1000, recipe.batch_size, recipe.image_size};
  return {false, 10, recipe.batch_size, 32};
}

std::unique_ptr<Module> build(const Recipe& recipe, std::int64_t classes, const Tensor& images) {
  if (recipe.segments()) return recipe.build_segmenter({.classes = classes});
  std::unique_ptr<Module> model = recipe.build({classes, images.size(1), images.size(2), images.size(3)});
  if (recipe.speedrun) model->at("whiten").freeze();
  return model;
}

Optimizer optimizer_for(const Recipe& recipe, const Module& model) {
  switch (recipe.method) {
    case Method::Sgd: return SGD(model.parameters(), {.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4});
    case Method::Adam: return Adam(model.parameters(), {.lr = 1e-4});
    case Method::Muon: return recipe.optimizer_for(model);
  }
  __builtin_unreachable();
}

Tensor empty_images(std::int64_t batch_size, std::int64_t size) {
  const auto [first, end] = detail::share_of(batch_size);
  return empty({end - first, size, size, 3}).permute({0, 3, 1, 2});
}

}  // namespace

Workload::Workload(const std::string& model_name, const Execution& execution, std::optional<std::int64_t> batch_size,
                   std::optional<std::int64_t> image_size)
    : definition(define(model_name)),
      whole_batch(batch_size.value_or(definition.batch_size)),
      images(empty_images(whole_batch, image_size.value_or(definition.image_size))),
      labels(empty(
          definition.labels_pixels ? Shape{images.size(0), images.size(2), images.size(3)} : Shape{images.size(0)},
          {.dtype = DType::Int64})),
      model(build(recipe_for(model_name), definition.classes, images)),
      optimizer(optimizer_for(recipe_for(model_name), *model)),
      amp(*model, optimizer, execution.level, {.half = execution.half, .initial_scale = 256}),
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
  if (definition.labels_pixels) labels = where(rand(labels.shape()) < 0.1, kIgnoredLabel, labels);
}

}  // namespace halftone::train
