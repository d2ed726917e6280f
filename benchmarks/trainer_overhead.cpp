// What fit() costs beside the bare captured steps of the same network, which is not one of Halftone's models.
//
//     trainer_overhead RUN [IMAGES [BATCH [WIDTH]]]
//
// The data has CIFAR-10's shape. A bare epoch replays the step on one batch that is already on the device. A trainer's
// epoch is the time between two callbacks, so it includes loading, flips, logs, progress, checkpoints and the copy of
// the best weights. Scoring a fifth as many images is work that the bare steps do not do, and is given separately.
#include <halftone/halftone.h>
#include <halftone/train/trainer.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

namespace ht = halftone;
using std::int64_t;

constexpr int64_t kEpochs = 15;
constexpr int64_t kClasses = 10;

ht::Sequential stage(int64_t from, int64_t to) {
  const auto conv = [](int64_t in, int64_t out) { return ht::Conv2d(in, out, 3, {.padding = 1, .bias = false}); };
  return ht::Sequential(conv(from, to), ht::BatchNorm2d(to), ht::ReLU(), conv(to, to), ht::BatchNorm2d(to), ht::ReLU(),
                        ht::MaxPool2d(2));
}

ht::Sequential network(int64_t width) {
  return ht::Sequential(stage(3, width), stage(width, 2 * width), stage(2 * width, 4 * width), ht::AdaptiveAvgPool2d(1),
                        ht::Flatten(), ht::Linear(4 * width, kClasses));
}

ht::Dataset noise(int64_t count) {
  return {ht::randint(0, 256, {count, 3, 32, 32}).to(ht::DType::UInt8), ht::randint(0, kClasses, {count}), kClasses};
}

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

/// Without the first epoch, which pays for capture and autotuning.
double median_after_first(std::vector<double> seconds) {
  std::sort(seconds.begin() + 1, seconds.end());
  return seconds[(seconds.size() + 1) / 2];
}

double bare_epoch(const ht::Dataset& train, int64_t batch_size, int64_t width, ht::Level level) {
  ht::Sequential model = network(width);
  ht::Adam adam(model.parameters());
  ht::Amp amp(model, adam, level);
  const ht::Batch batch = ht::DataLoader(train, {.batch_size = batch_size}).batch(0, 0);
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    amp.backward(ht::cross_entropy(model(images), labels));
    amp.step();
  });
  std::vector<double> seconds;
  for (int64_t epoch = 0; epoch < kEpochs; ++epoch) {
    const double start = now();
    for (int64_t i = 0; i < train.size() / batch_size; ++i) step(batch.images, batch.labels);
    ht::synchronize();
    seconds.push_back(now() - start);
  }
  return median_after_first(seconds);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw ht::Error("usage: trainer_overhead RUN [IMAGES [BATCH [WIDTH]]]");
  const auto argument = [&](int place, int64_t usual) { return argc > place ? std::stoll(argv[place]) : usual; };
  const int64_t images = argument(2, 50'000);
  const int64_t batch_size = argument(3, 512);
  const int64_t width = argument(4, 64);
  const ht::Level level = ht::default_device() == ht::Device::CUDA ? ht::Level::O2 : ht::Level::O0;
  ht::DataSplits data{.train = noise(images)};
  // The score on training images keeps rising, so that most epochs pay for keeping their weights as the best.
  data.test = data.train.subset(ht::arange(images / 5).to_vector<int64_t>());
  const double bare = bare_epoch(data.train, batch_size, width, level);

  std::vector<double> training;
  std::vector<double> scoring;
  double start = now();
  const auto time_epoch = [&](const ht::Epoch& epoch) {
    scoring.push_back(epoch.scores.at("eval_seconds"));
    const double end = now();
    training.push_back(end - std::exchange(start, end) - scoring.back());
  };
  ht::Sequential model = network(width);
  ht::Adam adam(model.parameters());
  ht::fit(model, adam, data,
          {.epochs = kEpochs,
           .batch_size = batch_size,
           .level = level,
           .callback = time_epoch,
           .flip = true,
           .out = argv[1]});
  const double trainer = median_after_first(training);
  std::printf("{\"bare_seconds\": %.4f, \"trainer_seconds\": %.4f, \"ratio\": %.4f, \"scoring_seconds\": %.4f}\n", bare,
              trainer, trainer / bare, median_after_first(scoring));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
