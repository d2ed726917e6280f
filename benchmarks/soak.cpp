// Trains for 20,000 steps with a loader, a schedule and an eager evaluation after each epoch, and fails if the host's
// or the device's memory grows after the first tenth. The device's is the driver's count, so it needs the card to
// itself.
#include <fmt/core.h>
#include <halftone/halftone.h>
#include <unistd.h>

#include <fstream>

#include "core/device/gpu.h"

namespace ht = halftone;

namespace {

struct Usage {
  std::int64_t host = 0;
  std::int64_t device = 0;
};

Usage usage_now() {
  ht::synchronize();
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return {pages * sysconf(_SC_PAGESIZE), ht::detail::gpu::properties().memory_bytes - ht::detail::gpu::free_memory()};
}

}  // namespace

int main() try {
  constexpr std::int64_t kSteps = 20'000;
  constexpr std::int64_t kImages = 6400;
  const ht::Dataset data(ht::randint(0, 256, {kImages, 3, 32, 32}).to(ht::DType::UInt8), ht::randint(0, 10, {kImages}),
                         10);
  ht::DataLoader loader(data, {.batch_size = 64, .shuffle = true, .flip = true, .shift = 4});
  const auto model = ht::models::resnet8({.classes = 10});
  ht::Adam adam(model->parameters());
  adam.set_schedule(ht::Schedule::cosine(kSteps));
  ht::Amp amp(*model, adam, ht::Level::O2);
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    ht::Tensor loss = amp.backward(cross_entropy((*model)(images), labels));
    amp.step();
    return loss;
  });

  Usage settled;
  for (std::int64_t done = loader.size(); done <= kSteps; done += loader.size()) {
    model->train();
    for (const auto [images, labels] : loader) step(images, labels);
    model->eval();
    const ht::NoGrad no_grad;
    const ht::Batch batch = loader.batch(0, 0);
    const float loss = cross_entropy((*model)(batch.images), batch.labels).item();
    if (done % (kSteps / 10) != 0) continue;
    const Usage now = usage_now();
    fmt::print("step {}: loss {:.3f}, host {} KiB, device {} KiB\n", done, loss, now.host >> 10, now.device >> 10);
    if (done == kSteps / 10) settled = now;
  }
  // The allocator may touch a few more pages. Sixteen bytes a step would show.
  constexpr std::int64_t kHostSlack = 256 << 10;
  const Usage last = usage_now();
  return last.host <= settled.host + kHostSlack && last.device <= settled.device ? 0 : 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
