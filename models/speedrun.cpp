// After "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (Jordan, 2024).
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/conv.h>
#include <halftone/layers/init.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/norm.h>
#include <halftone/layers/pool.h>
#include <halftone/models/classifiers.h>

namespace halftone::models {
namespace {

using std::int64_t;

constexpr int64_t kFeatures = 256;

/// The first filters are initialised to the identity, and the rest at random.
Conv2d convolution(int64_t in, int64_t out) {
  Conv2d layer(in, out, 3, {.padding = 1, .bias = false});
  init::dirac_(layer.weight().detach().slice(0, 0, std::min(in, out)));
  return layer;
}

/// The weights change so quickly that the running statistics must too.
BatchNorm2d norm(int64_t channels) {
  BatchNorm2d layer(channels, {.momentum = 0.4});
  layer.weight().set_requires_grad(false);
  return layer;
}

class Stage : public Module {
 public:
  Stage(int64_t in, int64_t out)
      : conv1_(add("conv1", convolution(in, out))),
        norm1_(add("norm1", norm(out))),
        conv2_(add("conv2", convolution(out, out))),
        norm2_(add("norm2", norm(out))) {}

 protected:
  Tensor forward(const Tensor& x) override { return gelu(norm2_(conv2_(gelu(norm1_(max_pool2d(conv1_(x), 2)))))); }

 private:
  Conv2d& conv1_;
  BatchNorm2d& norm1_;
  Conv2d& conv2_;
  BatchNorm2d& norm2_;
};

class Speedrun : public Module {
 public:
  explicit Speedrun(const ClassifierOptions& options)
      : whiten_(add("whiten", Conv2d(options.channels, 8 * options.channels, 2))),
        stages_(add("stages",
                    Sequential(Stage(8 * options.channels, 64), Stage(64, kFeatures), Stage(kFeatures, kFeatures)))),
        head_(add("head", Linear(kFeatures, options.classes, {.bias = false}))) {
    whiten_.weight().set_requires_grad(false);
    // Bounds of sqrt(3) give a variance of 1.
    init::uniform_(head_.weight(), -1.732, 1.732);
  }

 protected:
  Tensor forward(const Tensor& images) override {
    return head_(adaptive_max_pool2d(stages_(gelu(whiten_(images))), 1).flatten(1)) / kFeatures;
  }

 private:
  Conv2d& whiten_;
  Sequential& stages_;
  Linear& head_;
};

}  // namespace

std::unique_ptr<Module> speedrun(const ClassifierOptions& options) {
  if (std::min(options.height, options.width) < 9) {
    throw Error("speedrun: images must be at least 9x9, but are " + std::to_string(options.height) + "x" +
                std::to_string(options.width));
  }
  return std::make_unique<Speedrun>(options);
}

}  // namespace halftone::models
