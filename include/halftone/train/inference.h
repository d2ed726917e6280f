// Serving a trained network. Link to halftone::trainer.
//
//     const ht::Inference model("runs/mine");
//     const ht::Tensor logits = model(images);  // from any number of threads
#pragma once

#include <halftone/amp/amp.h>
#include <halftone/models/detectors.h>

namespace halftone {

struct InferenceOptions {
  std::optional<Level> level{};  ///< If unset, O2 on a GPU and O0 on a CPU.
  DType half = DType::Float16;
  bool best = false;  ///< Takes a run's best weights, and not its latest.
};

/// A network whose weights no longer change, on the default device. Each shape of input gets a captured plan at its
/// first call. What follows from the weights alone, such as a batch norm's scale and shift, is computed only then.
/// Copies share the network and its plans.
class Inference {
 public:
  /// Loads a run's folder. Its model must be built in, or registered in this program.
  explicit Inference(const std::string& run, const InferenceOptions& options = {});
  /// The inputs reach this model as they are.
  explicit Inference(std::unique_ptr<Module> model, const InferenceOptions& options = {});

  /// A run on images takes them as [N, C, H, W], floating from 0 to 1 or UInt8, and normalises them itself. They may be
  /// on either device. Returns the model's first output, in FP32 if it is floating.
  Tensor operator()(const Tensor& inputs) const;
  /// The same for a detector. The boxes are in the pixels of `images`.
  models::Detections detect(const Tensor& images) const;

  /// By index. Empty without a run.
  const std::vector<std::string>& classes() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace halftone
