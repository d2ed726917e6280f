#include <halftone/halftone.h>

#include <iostream>

namespace ht = halftone;

struct Residual : ht::Module {
  ht::Conv2d& conv = add("conv", ht::Conv2d(32, 32, 3, {.padding = 1, .bias = false}));
  ht::BatchNorm2d& bn = add("bn", ht::BatchNorm2d(32));
  ht::Tensor forward(const ht::Tensor& x) override { return relu(bn(conv(x)) + x); }
};

int main() {
  ht::Sequential model(ht::Conv2d(3, 32, 3), ht::BatchNorm2d(32), ht::ReLU(), Residual(), ht::AdaptiveAvgPool2d(1),
                       ht::Flatten(), ht::Linear(32, 3));
  ht::Adam adam(model.parameters(), {.lr = 1e-2});
  ht::Amp amp(model, adam, ht::Level::O2);  // The one setting.

  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    ht::Tensor loss = ht::cross_entropy(model(images), labels);
    amp.backward(loss);
    amp.step();  // Unscale, check, clip, update, clear the gradients.
    return loss;
  });

  ht::Tensor loss;
  for (int i = 0; i < 100; ++i) {  // Learn which colour is the brightest.
    const ht::Tensor images = ht::randn({32, 3, 8, 8}) + ht::randn({32, 3, 1, 1});
    loss = step(images, argmax(mean(images, {2, 3}), 1));
  }
  std::cout << "loss " << loss.item() << '\n';
  return loss.item() < 0.5 ? 0 : 1;
}
