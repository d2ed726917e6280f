// The program of docs/tutorial.md, and the module of docs/extending.md. It writes tutorial.safetensors.
#include <halftone/halftone.h>

#include <iostream>

#include "examples/own_networks/discs.h"

namespace ht = halftone;

class Block : public ht::Module {
 public:
  explicit Block(std::int64_t width)
      : conv_(add("conv", ht::Conv2d(width, width, 3, {.padding = 1, .bias = false}))),
        bn_(add("bn", ht::BatchNorm2d(width))) {}

  ht::Tensor forward(const ht::Tensor& x) override { return relu(bn_(conv_(x)) + x); }

 private:
  ht::Conv2d& conv_;
  ht::BatchNorm2d& bn_;
};

class Gate : public ht::Module {
 public:
  explicit Gate(std::int64_t width) : opening_(add_parameter("opening", ht::zeros({width, 1, 1}))) {}

  ht::Tensor operator()(const ht::Tensor& a, const ht::Tensor& b) const {
    const Scope scope(*this);
    return a + sigmoid(opening_) * b;
  }

 private:
  ht::Tensor opening_;
};

void show_tensors() {
  const ht::Tensor a = ht::tensor({1.0, 2.0, 3.0, 4.0}).reshape({2, 2});
  std::cout << matmul(a, a.transpose(0, 1)) + 1 << '\n';

  const ht::Tensor w = ht::ones({2}).set_requires_grad();
  sum(a * w).backward();
  std::cout << w.grad() << '\n';  // 4 and 6
}

int main() {
  show_tensors();
  std::cout << sum(Gate(1)(ht::ones({1, 1, 1, 1}), ht::ones({1, 1, 1, 1}))) << '\n';

  const ht::Dataset data = discs(600, 16, 3, false);  // or ht::open_dataset("cifar10").train
  ht::DataLoader loader(data, {.batch_size = 50, .shuffle = true, .normalization = ht::measure_normalization(data)});

  ht::Sequential model(ht::Conv2d(3, 16, 3), ht::BatchNorm2d(16), ht::ReLU(), Block(16), ht::AdaptiveAvgPool2d(1),
                       ht::Flatten(), ht::Linear(16, 3));

  constexpr int kEpochs = 4;
  ht::Adam adam(model.parameters(), {.lr = 1e-2});
  adam.set_schedule(ht::Schedule::cosine(kEpochs * loader.size()));
  ht::Amp amp(model, adam, ht::Level::O2);
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    ht::Tensor loss = amp.backward(cross_entropy(model(images), labels));
    amp.step();
    return loss;
  });
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    ht::Tensor loss;
    for (const auto [images, labels] : loader) loss = step(images, labels);
    std::cout << "loss " << loss.item() << '\n';
  }

  model.eval();
  const ht::NoGrad no_grad;
  const auto [images, labels] = loader.batch(0, 0);
  const float accuracy = mean((argmax(model(images), 1) == labels).to(ht::DType::Float32)).item();
  ht::save_safetensors("tutorial.safetensors", model.state_dict());

  std::cout << "accuracy " << accuracy << '\n';
  return accuracy > 0.9 ? 0 : 1;
}
