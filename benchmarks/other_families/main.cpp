// Times a training step at O2 of two networks that are written as a user would write them, as `halftone bench` does.
// benchmarks/torch_other_families.py has PyTorch's side.
//
//   other_families language_model|diffusion_unet
#include <algorithm>
#include <chrono>
#include <iostream>

#include "benchmarks/other_families/diffusion_unet.h"
#include "benchmarks/other_families/language_model.h"

namespace ht = halftone;

namespace {

double milliseconds_for(int steps, const std::function<void()>& step) {
  ht::synchronize();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < steps; ++i) step();
  ht::synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / steps;
}

void measure(ht::Module& model, const std::function<ht::Tensor()>& loss_of) {
  ht::AdamW optimizer(model.parameters(), {.lr = 1e-4, .weight_decay = 0.05});
  ht::Amp amp(model, optimizer, ht::Level::O2, {.initial_scale = 256});
  auto captured = ht::capture([&] {
    ht::Tensor loss = amp.backward(loss_of());
    amp.step();
    return loss;
  });
  ht::Tensor loss;
  const auto step = [&] { loss = captured(); };
  std::cout << "first step " << milliseconds_for(1, step) / 1000 << " s, loss " << loss.item() << '\n';
  milliseconds_for(10, step);
  std::array<double, 7> rounds{};
  for (double& round : rounds) round = milliseconds_for(5, step);
  std::ranges::sort(rounds);
  std::cout << rounds[rounds.size() / 2] << " ms a step, " << (captured.last_plan().memory.peak_bytes >> 20)
            << " MiB, loss " << loss.item() << ", " << amp.status().skipped_steps << " steps skipped\n\n"
            << to_string(ht::profile(step));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string name = argc == 2 ? argv[1] : "";
  if (name == "language_model") {
    using language_model::kTokens;
    ht::Sequential model = language_model::network();
    const ht::Tensor text = ht::randint(0, language_model::kVocabulary, {16, kTokens + 1});
    measure(model, [&] {
      return cross_entropy(model(text.slice(1, 0, kTokens)).flatten(0, 1), text.slice(1, 1, kTokens + 1).flatten());
    });
  } else if (name == "diffusion_unet") {
    diffusion_unet::Network model;
    const ht::Tensor images = ht::randn({128, 3, 32, 32});
    const ht::Tensor noise = ht::randn(images.shape());
    const ht::Tensor steps = 1000 * ht::rand({images.size(0)});
    measure(model, [&] { return mse_loss(model(images + noise, steps), noise); });
  } else {
    std::cerr << "usage: other_families language_model|diffusion_unet\n";
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
