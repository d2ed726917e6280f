#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/dropout.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

namespace halftone::models {

std::unique_ptr<Module> small_cnn(const ClassifierOptions& options) {
  // Each unpadded convolution takes two pixels off.
  const std::int64_t height = (options.height - 8) / 2;
  const std::int64_t width = (options.width - 8) / 2;
  if (height < 1 || width < 1) {
    throw Error("small_cnn: images must be at least 10x10, but are " + std::to_string(options.height) + "x" +
                std::to_string(options.width));
  }
  auto model = std::make_unique<Sequential>();
  std::int64_t channels = options.channels;
  for (const std::int64_t wider : {32, 64, 128, 256}) {
    model->append(Conv2d(channels, wider, 3));
    model->append(ReLU());
    model->append(BatchNorm2d(wider));
    channels = wider;
  }
  model->append(MaxPool2d(2));
  model->append(Dropout(0.25));
  model->append(Flatten());
  model->append(Linear(height * width * channels, 128));
  model->append(ReLU());
  model->append(Dropout(0.5));
  model->append(Linear(128, options.classes));
  return model;
}

}  // namespace halftone::models
