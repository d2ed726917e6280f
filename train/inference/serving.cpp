#include "train/inference/serving.h"

#include <halftone/core/ops.h>
#include <halftone/train/export.h>

#include "train/tasks/task.h"

namespace halftone::train {
namespace {

/// Where a run has no one size, any will do that its model takes.
Tensor example_for(const RunDescription& run) {
  constexpr std::int64_t kSide = 256;
  const DataShape data = run.shape();
  if (run.takes_images()) {
    const bool has_size = data.height > 0 && !run.detector;
    return empty({1, run.channels, has_size ? data.height : kSide, has_size ? data.width : kSide});
  }
  Shape shape = data.input;
  shape.insert(shape.begin(), 1);
  const DType dtype = run.fields.front().dtype;
  return empty(shape, {.dtype = is_floating(dtype) ? DType::Float32 : dtype});
}

/// What a program needs in order to prepare an image as the run did, and to name its results.
std::map<std::string, std::string> metadata_of(const RunDescription& run) {
  std::map<std::string, std::string> metadata{{"model", run.model}, {"classes", to_text(run.class_names)}};
  const DataShape data = run.shape();
  if (run.detector) {
    metadata["min_size"] = to_text(run.detector->min_size);
    metadata["max_size"] = to_text(run.detector->max_size);
  } else if (run.takes_images() && data.height > 0 && !recipe_for(run.model).segments()) {
    metadata["image_size"] = to_text(Shape{data.height, data.width});
    metadata["center_crop"] = to_text(run.framing.center_crop);
    metadata["interpolation"] = run.framing.bicubic ? "bicubic" : "bilinear";
  }
  return metadata;
}

}  // namespace

std::function<std::vector<Tensor>(const Tensor&)> serving_forward(const Trained& trained) {
  const RunDescription& run = trained.run;
  if (run.few_shot)
    detail::fail(run.model, "takes episodes, and not images, so only `predict` and its own class serve it");
  const auto by_channel = [](const std::vector<double>& values) {
    return values.empty() ? Tensor() : tensor(values).reshape({-1, 1, 1});
  };
  return [&trained, mean = by_channel(run.normalization.mean),
          deviation = by_channel(run.normalization.std)](const Tensor& inputs) {
    Tensor x = inputs;
    if (mean.defined()) x = x - mean;
    if (deviation.defined()) x = x / deviation;
    return trained.recipe->task->outputs(*trained.model, x);
  };
}

Record export_run(const ExportRunOptions& options) {
  const Execution execution{.level = options.dtype == DType::Float32 ? Level::O0 : Level::O2};
  execution.activate();
  Trained trained(options.trained, execution,
                  options.threshold ? std::optional(*options.threshold / 100) : std::nullopt);
  refuse_unless({ModelKind::Detector}, *trained.recipe, {{"--threshold", options.threshold.has_value()}});
  const RunDescription& run = trained.run;
  const auto forward = serving_forward(trained);
  const std::string input = run.takes_images() ? "images" : "input";
  const std::vector<std::string> outputs = trained.recipe->task->output_names(run);
  const Shape shape = export_onnx(*trained.model, [&](const std::vector<Tensor>& inputs) { return forward(inputs[0]); },
                                  {example_for(run)}, options.out, {options.dtype, {input}, outputs, metadata_of(run)})
                          .front();
  return {{"model", run.model}, {"file", options.out},  {"dtype", halftone::name_of(options.dtype)},
          {"input", input},     {"input_shape", shape}, {"outputs", outputs}};
}

}  // namespace halftone::train
