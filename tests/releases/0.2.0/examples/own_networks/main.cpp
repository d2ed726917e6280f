// Trains a network that is not among Halftone's, at O2, on data of its own.
//
//   own_networks unet|mobilenet_v2 CHECKPOINT STEPS [BATCH SIDE]
//
// It goes on from CHECKPOINT if that exists, and saves there after step STEPS or a Ctrl-C. It then times its step.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>

#include "discs.h"
#include "mobilenet_v2.h"
#include "unet.h"

namespace {

struct Job {
  std::string checkpoint;
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t side;
};

double median_milliseconds(const std::function<void()>& step) {
  constexpr int kRounds = 7;
  constexpr int kSteps = 5;
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    ht::synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kSteps; ++i) step();
    ht::synchronize();
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[kRounds / 2] / kSteps;
}

void train(ht::Module& model, ht::Optimizer& optimizer, const ht::Dataset& data, const Job& job) {
  ht::Amp amp(model, optimizer, ht::Level::O2, {.initial_scale = 256});
  ht::DataLoader loader(
      data, {.batch_size = job.batch, .shuffle = true, .normalization = ht::measure_normalization(data), .flip = true});
  if (std::filesystem::exists(job.checkpoint)) {
    const ht::Checkpoint saved = ht::load_checkpoint(job.checkpoint);
    model.load_state_dict(saved.at("model"));
    optimizer.load_state_dict(saved.at("optimizer"));
    amp.load_state_dict(saved.at("amp"));
    ht::load_random_state_dict(saved.at("random"));
  }
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    ht::Tensor loss = amp.backward(ht::cross_entropy(model(images), labels));
    amp.step();
    return loss;
  });

  const ht::StopSignal stop;
  for (std::int64_t done = amp.status().steps + amp.status().skipped_steps; done < job.steps && stop.received() == 0;) {
    const auto [images, labels] = loader.batch(done / loader.size(), done % loader.size());
    const ht::Tensor loss = step(images, labels);
    if (++done % 50 == 0 || done == job.steps) std::cout << "step " << done << ", loss " << loss.item() << '\n';
  }
  ht::save_checkpoint(job.checkpoint, {{"model", model.state_dict()},
                                       {"optimizer", optimizer.state_dict()},
                                       {"amp", amp.state_dict()},
                                       {"random", ht::random_state_dict()}});

  if (ht::default_device() == ht::Device::CPU || stop.received() != 0) return;
  const ht::Batch batch = loader.batch(0, 0);
  std::cout << median_milliseconds([&] { step(batch.images, batch.labels); }) << " ms a step, "
            << (step.last_plan().memory.peak_bytes >> 20) << " MiB\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv, argv + argc);
  if ((argc != 4 && argc != 6) || (arguments[1] != "unet" && arguments[1] != "mobilenet_v2")) {
    std::cerr << "usage: own_networks unet|mobilenet_v2 CHECKPOINT STEPS [BATCH SIDE]\n";
    return 2;
  }
  const bool is_unet = arguments[1] == "unet";
  Job job{arguments[2], std::stoll(arguments[3]), is_unet ? 8 : 256, is_unet ? 256 : 224};
  if (argc == 6) {
    job.batch = std::stoll(arguments[4]);
    job.side = std::max(std::stoll(arguments[5]), 2LL);
  }
  if (is_unet) {
    ht::Sequential model = unet(4);
    ht::Adam adam(model.parameters(), {.lr = 1e-4});
    train(model, adam, discs(8 * job.batch, job.side, 4, true), job);
  } else {
    MobileNetV2 model(1000);
    ht::SGD sgd(model.parameters(), {.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4});
    train(model, sgd, discs(8 * job.batch, job.side, 1000, false), job);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
