// A program with every command of halftone, and with a small model for each kind of task:
//
//     own_tasks train regressor --data FOLDER
//
// All but the segmenter read a folder of tensors or a table of images, as docs/data.md describes them.
#include <halftone/halftone.h>
#include <halftone/train/trainer.h>

namespace ht = halftone;

namespace {

ht::Sequential mlp(const ht::DataShape& data) {
  return ht::Sequential(ht::Flatten(), ht::Linear(data.channels * data.height * data.width, 32), ht::ReLU(),
                        ht::Linear(32, data.classes));
}

ht::Sequential smooth_cnn(const ht::DataShape& data) {
  return ht::Sequential(ht::Conv2d(data.channels, 16, 3, {.padding = 1, .bias = false}), ht::BatchNorm2d(16),
                        ht::SiLU(), ht::Conv2d(16, 32, 3, {.stride = 2, .padding = 1, .bias = false}),
                        ht::BatchNorm2d(32), ht::SiLU(), ht::AdaptiveAvgPool2d(1), ht::Flatten(),
                        ht::Linear(32, data.classes));
}

ht::Sequential pixel_net(const ht::DataShape& data) {
  return ht::Sequential(ht::Conv2d(data.channels, 8, 3, {.padding = 1}), ht::ReLU(), ht::Conv2d(8, data.classes, 1));
}

}  // namespace

int main(int argc, char** argv) {
  ht::register_classifier("classifier", mlp, {.lr = 0.01, .batch_size = 16});
  ht::register_classifier("smooth_cnn", smooth_cnn, {.optimizer = "sgd"});
  ht::register_segmenter("segmenter", pixel_net, {.lr = 0.03, .batch_size = 4});
  ht::register_model("tagger", mlp, {.kind = ht::TaskKind::MultiLabel}, {.lr = 0.01, .batch_size = 16});
  ht::register_model("regressor", mlp, {.kind = ht::TaskKind::Regression}, {.lr = 0.01, .batch_size = 16});

  // Predicts a value that nine in ten targets stay below.
  const auto pinball = [](const ht::Tensor& output, const ht::Tensor& target) {
    return maximum(0.9 * (target - output), 0.1 * (output - target));
  };
  const auto covered = [](const ht::Tensor& output, const ht::Tensor& target) { return target <= output; };
  ht::register_model("quantile", mlp,
                     {.loss = pinball, .metrics = {{"pinball", pinball, false}, {"covered", covered}}});
  return ht::main(argc, argv);
}
