#include "train/prediction.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/core/safetensors.h>
#include <halftone/data/loader.h>

#include "data/image_file.h"
#include "data/resize.h"
#include "train/run_folder.h"

namespace halftone::train {
namespace {

using detail::fail;

struct Classifier {
  RunDescription run;
  std::unique_ptr<Module> model;
};

Classifier from_run(const std::string& path) {
  const RunFolder folder(path);
  const RunDescription run = folder.description();
  return {run, folder.load_model(run)};
}

/// Bare weights are taken to be trained as torchvision's and timm's are.
Classifier from_weights(const std::string& model, const std::string& path) {
  const Recipe& recipe = recipe_for(model);
  if (recipe.image_size == 0)
    fail(model, "bare weights do not say how its images were prepared. Give the run's folder instead");
  const StateDict weights = load_safetensors(path);
  if (!weights.contains("fc.bias")) fail(path, "has no fc.bias, so it holds no whole {}", model);
  RunDescription run{model,
                     {},
                     3,
                     recipe.image_size,
                     recipe.image_size,
                     recipe.image_size,
                     {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}}};
  for (std::int64_t index = 0; index < weights.at("fc.bias").numel(); ++index)
    run.class_names.push_back(std::to_string(index));
  Classifier classifier{run, recipe.build(run.classifier())};
  StateDict complete = weights;
  for (const auto& [name, buffer] : classifier.model->named_buffers()) {
    if (!is_floating(buffer.dtype())) complete.emplace(name, buffer);
  }
  try {
    classifier.model->load_state_dict(complete);
  } catch (const Error& problem) {
    fail(path, "does not fit {}: {}", model, problem.what());
  }
  return classifier;
}

/// One normalised image, brought to the run's size and channels.
Tensor read_input(const std::string& path, const RunDescription& run) {
  detail::Image image = detail::read_image(path, detail::Reading::Pixels);
  if (image.shape.height != run.height || image.shape.width != run.width) {
    if (run.height != run.width)
      fail(path, "is {}, but the run takes {}x{} pixels", image.shape.text(), run.height, run.width);
    image = detail::resize_and_crop(image, run.height);
  }
  const TensorOptions on_host{.device = Device::CPU};
  Tensor pixels =
      from_memory(image.pixels.data(), DType::UInt8, {1, run.height, run.width, image.shape.channels}, on_host);
  if (image.shape.channels == 3 && run.channels == 1) {
    // Luma, by ITU-R BT.601.
    pixels = (sum(pixels * tensor({0.299, 0.587, 0.114}, on_host), {3}, true) + 0.5).to(DType::UInt8);
  }
  const Dataset single(pixels.expand({1, run.height, run.width, run.channels}).permute({0, 3, 1, 2}),
                       tensor({0}, on_host), 1);
  return DataLoader(single, {.normalization = run.normalization}).batch(0, 0).images;
}

}  // namespace

void predict(const PredictOptions& options, const std::function<void(const Record&)>& each) {
  options.execution.activate();
  const auto [run, model] =
      options.weights.empty() ? from_run(options.run) : from_weights(options.run, options.weights);
  set_precision(*model, options.execution.level, {.half = options.execution.half, .float_layers = run.float_layers});
  model->eval();
  const NoGrad no_grad;
  for (const std::string& path : options.images) {
    Tensor input;
    try {
      input = read_input(path, run);
    } catch (const Error& problem) {
      each({{"image", path}, {"error", problem.what()}});
      continue;
    }
    const Tensor logits = (*model)(input).flatten();
    if (sum(isfinite(logits)).item<std::int64_t>() != logits.numel()) {
      each({{"image", path}, {"error", path + ": the scores are not finite. Try --amp O0 or --dtype bf16"}});
      continue;
    }
    const TopK best = topk(softmax(logits, 0), std::min(options.top, logits.numel()));
    const std::vector<double> shares = best.values.to_vector<double>();
    Record classes = Record::array();
    for (const std::int64_t index : best.indices.to_vector<std::int64_t>()) {
      classes.push_back(
          {{"class", run.class_names[index]}, {"index", index}, {"score", rounded(100 * shares[classes.size()], 4)}});
    }
    Record record{{"image", path}, {"classes", classes}};
    if (options.logits) record["logits"] = logits.to_vector<double>();
    each(record);
  }
}

}  // namespace halftone::train
