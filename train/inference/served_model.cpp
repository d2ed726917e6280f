// halftone::Inference.
#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/train/inference.h>

#include "core/launch/constants.h"
#include "core/tensor/tensor_impl.h"
#include "train/inference/serving.h"
#include "train/tasks/task.h"

namespace halftone {

struct Inference::State {
  void prepare(Module& network, const InferenceOptions& options, const std::vector<std::string>& float_layers) {
    model = &network;
    network.to(device);
    network.eval();
    network.freeze();
    network.zero_grad();
    const Level level = options.level.value_or(device == Device::CUDA ? Level::O2 : Level::O0);
    set_precision(network, level, {.half = options.half, .master_weights = false, .float_layers = float_layers});
  }

  bool detects() const { return dynamic_cast<const models::Detector*>(model) != nullptr; }
  bool takes_images() const { return trained && trained->run.takes_images(); }

  void check(const Tensor& inputs) const {
    detail::require_defined("Inference", "input", inputs);
    if (!trained || !takes_images()) return;
    const bool has_type = is_floating(inputs.dtype()) || inputs.dtype() == DType::UInt8;
    if (!has_type || inputs.dim() != 4 || inputs.size(1) != trained->run.channels) {
      detail::fail("Inference", "the images must be [N, {}, H, W], floating from 0 to 1 or uint8, but are {}",
                   trained->run.channels, detail::text_of(inputs));
    }
  }

  std::vector<Tensor> run(const Tensor& inputs) {
    check(inputs);
    const NoGrad no_grad;
    const detail::ScopedValue folding(detail::folds_constants(), true);
    return plans.run({inputs.detach().to(device)}, [this](const std::vector<Tensor>& given) {
      const Tensor& x = given[0];
      std::vector<Tensor> outputs = forward(!takes_images()             ? x
                                            : x.dtype() == DType::UInt8 ? x / 255
                                                                        : x.to(DType::Float32));
      for (Tensor& output : outputs) {
        if (output.defined() && is_floating(output.dtype())) output = output.to(DType::Float32);
      }
      return outputs;
    });
  }

  Device device = default_device();
  // One of these two owns the model.
  std::optional<train::Trained> trained;
  std::unique_ptr<Module> given_model;
  Module* model = nullptr;
  std::function<std::vector<Tensor>(const Tensor&)> forward;
  std::vector<std::string> classes;
  detail::PlanCache plans;
};

Inference::Inference(const std::string& run, const InferenceOptions& options) : state_(std::make_shared<State>()) {
  // The built-in models register themselves at the first look, which two threads must not take at once.
  [[maybe_unused]] static const bool has_models = !train::recipes().empty();
  train::TrainedOptions which;
  which.run = run;
  which.best = options.best;
  const train::Trained& trained = state_->trained.emplace(which, train::Execution());
  state_->forward = train::serving_forward(trained);
  state_->classes = trained.run.class_names;
  state_->prepare(*trained.model, options, trained.run.float_layers);
}

Inference::Inference(std::unique_ptr<Module> model, const InferenceOptions& options)
    : state_(std::make_shared<State>()) {
  if (model == nullptr) detail::fail("Inference", "the model is null");
  if (options.best) detail::fail("Inference", "`best` picks among a run's weights, and this is a model");
  state_->given_model = std::move(model);
  state_->prepare(*state_->given_model, options, {});
  state_->forward = [task = state_->detects() ? train::detection() : train::classification(),
                     &own = *state_->model](const Tensor& inputs) { return task->outputs(own, inputs); };
}

Tensor Inference::operator()(const Tensor& inputs) const {
  if (state_->detects()) detail::fail("Inference", "this model finds objects, so call detect()");
  return state_->run(inputs).at(0);
}

models::Detections Inference::detect(const Tensor& images) const {
  if (!state_->detects()) detail::fail("Inference", "detect() is for detectors. Call this model with its inputs");
  std::vector<Tensor> found = state_->run(images);
  found.resize(5);
  return {found[0], found[1], found[2], found[3], found[4]};
}

const std::vector<std::string>& Inference::classes() const { return state_->classes; }

}  // namespace halftone
