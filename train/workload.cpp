#include "train/workload.h"

#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/collective.h"

namespace halftone::train {
namespace {

Tensor empty_images(std::int64_t batch_size, std::int64_t size) {
  const auto [first, end] = detail::share_of(batch_size);
  return empty({end - first, size, size, 3}).permute({0, 3, 1, 2});
}

}  // namespace

Workload::Workload(const std::string& model_name, const Execution& execution, std::optional<std::int64_t> batch_size,
                   std::optional<std::int64_t> image_size)
    : recipe(recipe_for(model_name)),
      classes(recipe.image_size > 0 ? 1000 : 10),
      whole_batch(batch_size.value_or(recipe.batch_size)),
      images(empty_images(whole_batch, image_size.value_or(recipe.image_size > 0 ? recipe.image_size : 32))),
      labels(empty({images.size(0)}, {.dtype = DType::Int64})),
      model(recipe.build({classes, images.size(1), images.size(2), images.size(3)})),
      optimizer(recipe.uses_adam
                    ? Optimizer(Adam(model->parameters(), {.lr = 1e-4}))
                    : Optimizer(SGD(model->parameters(), {.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4}))),
      amp(*model, optimizer, execution.level, {.half = execution.half, .initial_scale = 256}),
      step([this](const Tensor& x, const Tensor& y) {
        Tensor loss = cross_entropy((*model)(x), y);
        amp.backward(loss);
        amp.step();
        return loss;
      }) {
  execution.sharing.apply_to(*model);
}

void Workload::fill_inputs() {
  images = randn({images.size(0), images.size(2), images.size(3), images.size(1)}).permute({0, 3, 1, 2});
  labels = randint(0, classes, labels.shape());
}

}  // namespace halftone::train
