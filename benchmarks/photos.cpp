// The loader on a folder of photographs in class folders. HALFTONE_NVJPEG=off leaves the decoding to libjpeg-turbo.
//
//     photos FOLDER            the rate of the ImageNet recipe's batches alone, and the most host memory on the way
//     photos FOLDER WEIGHTS    the accuracy of a ResNet-50 on the centre crops, which torch_photos.py gives for PyTorch
#include <halftone/halftone.h>
#include <sys/resource.h>

#include <chrono>
#include <cstdio>

namespace {

namespace ht = halftone;
using std::int64_t;

const ht::Normalization kImageNet{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void time_loading(const ht::Dataset& set) {
  constexpr int64_t kBatchSize = 256;
  constexpr int64_t kBatches = 32;
  ht::DataLoader loader(set, {.batch_size = kBatchSize,
                              .shuffle = true,
                              .drop_last = true,
                              .normalization = kImageNet,
                              .flip = true,
                              .augment = {.min_area = 0.08}});
  // The first round also starts the threads and sizes the buffers.
  for (int64_t round = 0; round < 4; ++round) {
    const double start = now();
    for (int64_t step = round * kBatches; step < (round + 1) * kBatches; ++step)
      loader.batch(step / loader.size(), step % loader.size());
    ht::synchronize();
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    std::printf("{\"images_per_s\": %.0f, \"host_mib\": %ld}\n", kBatchSize * kBatches / (now() - start),
                usage.ru_maxrss >> 10);
  }
}

void score(const ht::Dataset& set, const std::string& weights) {
  const std::unique_ptr<ht::Module> model = ht::models::resnet50({.classes = 1000});
  model->load_state_dict(ht::load_safetensors(weights));
  model->eval();
  const ht::NoGrad no_grad;
  ht::DataLoader loader(set, {.batch_size = 50, .normalization = kImageNet, .augment = {.center_crop = 0.875}});
  double right = 0;
  for (const auto [images, labels] : loader) right += sum(argmax((*model)(images), 1) == labels).item();
  std::printf("{\"accuracy\": %.2f}\n", 100 * right / static_cast<double>(set.size()));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 && argc != 3) throw ht::Error("usage: photos FOLDER [WEIGHTS]");
  const ht::Dataset set = ht::open_dataset(argv[1], {.image_size = 224}).train;
  argc == 2 ? time_loading(set) : score(set, argv[2]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
