#include "train/evaluation.h"

#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/loss.h>

#include "core/collective.h"
#include "train/data_source.h"
#include "train/run_folder.h"

namespace halftone::train {

Evaluator::Evaluator(Module& model, const Dataset& dataset, const Normalization& normalization, std::int64_t batch_size)
    : model_(model),
      loader_(dataset, {.batch_size = batch_size, .normalization = normalization}),
      samples_(dataset.size()),
      score_batch_(capture([&model](const Tensor& images, const Tensor& labels) {
        const NoGrad no_grad;
        const Tensor logits = model(images);
        return stack({cross_entropy(logits, labels, {.reduction = Reduction::Sum}), sum(argmax(logits, 1) == labels)});
      })) {}

Record Evaluator::run() {
  const bool was_training = model_.is_training();
  model_.eval();
  // The ranks take whole batches in turn, so the sums are the same whatever their number.
  const Tensor table = zeros({loader_.size(), 2});
  for (std::int64_t index = detail::joined_rank(); index < loader_.size(); index += detail::joined_size()) {
    const auto [images, labels] = loader_.batch(0, index);
    table.select(0, index).copy_(score_batch_(images, labels));
  }
  model_.train(was_training);
  if (detail::world() != nullptr) detail::sum_over(*detail::world(), "the scores", table, table);

  // Added on the host, where doubles count any number of samples exactly.
  const std::vector<double> sums = table.to_vector<double>();
  double loss = 0;
  double correct = 0;
  for (std::size_t i = 0; i < sums.size(); i += 2) {
    loss += sums[i];
    correct += sums[i + 1];
  }
  const auto samples = static_cast<double>(samples_);
  return {
      {"samples", samples_}, {"loss", rounded(loss / samples, 6)}, {"accuracy", rounded(100 * correct / samples, 4)}};
}

Record evaluate_run(const EvalOptions& options, const std::function<void(const std::string&)>& warn) {
  options.execution.activate();
  const RunFolder folder(options.run);
  const RunDescription run = folder.description();
  const Recipe& recipe = recipe_for(run.model);
  const DataSplits data = open_data(options.data, run.image_size);
  for (const std::string& warning : data.warnings) warn(warning);
  const auto [split, scored] = scored_split(data);
  run.require_same_kind(scored, options.data);
  if (to_text(scored.class_names()) != to_text(run.class_names)) {
    warn("the data's class names differ from the run's: classes are matched by their order");
  }

  const std::unique_ptr<Module> model = folder.load_model(run);
  set_precision(*model, options.execution.level, {.half = options.execution.half, .float_layers = run.float_layers});
  Record result = result_heading(run.model, options.execution);
  result["split"] = split;
  result.update(Evaluator(*model, scored, run.normalization, options.batch_size.value_or(recipe.batch_size)).run());
  return result;
}

}  // namespace halftone::train
