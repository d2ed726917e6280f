// What FP8 costs a network that was trained in 16 bits, before any further training.
//
//     fp8_pretrained FOLDER WEIGHTS [SEED]
//
// It scores a ResNet-50 on the centre crops of a folder of class folders, in FP16 and then in FP8. FP8 applies only to
// a forward pass that is trained through, so both go through training steps with frozen norms and a rate of 0. SEED
// picks the batch that calibrates. Kernels are chosen by rule, so that no layer stays in FP16 merely for speed.
#include <halftone/halftone.h>

#include <algorithm>
#include <cstdio>

namespace {

namespace ht = halftone;

void score(const ht::Dataset& set, const std::string& weights, bool fp8, std::uint64_t seed) {
  const std::unique_ptr<ht::Module> model = ht::models::resnet50({.classes = 1000});
  model->load_state_dict(ht::load_safetensors(weights));
  model->eval();
  ht::SGD optimizer(model->parameters(), {.lr = 0});
  ht::Amp amp(*model, optimizer, ht::Level::O2, {.loss_scale = 256, .fp8 = fp8});
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    const ht::Tensor logits = (*model)(images);
    amp.backward(cross_entropy(logits, labels));
    amp.step();
    return sum(argmax(logits, 1) == labels);
  });
  ht::DataLoader loader(set, {.batch_size = 50,
                              .shuffle = true,
                              .normalization = {{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}},
                              .seed = seed,
                              .augment = {.center_crop = 0.875}});
  const ht::Batch first = loader.batch(0, 0);
  step(first.images, first.labels);
  double right = 0;
  for (const auto [images, labels] : loader) right += step(images, labels).item();
  const auto layers = amp.inspect([] {}).fp8_layers;
  std::printf(
      "{\"dtype\": \"%s\", \"accuracy\": %.1f, \"fp8_layers\": %td, \"fp8_share\": %.3f}\n", fp8 ? "fp8" : "fp16",
      100 * right / static_cast<double>(set.size()),
      std::ranges::count(layers, ht::NumericsReport::Fp8Layer::Choice::Fp8, &ht::NumericsReport::Fp8Layer::choice),
      step.last_plan().memory.fp8_share);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) throw ht::Error("usage: fp8_pretrained FOLDER WEIGHTS [SEED]");
  ht::set_deterministic(true);
  const ht::Dataset set = ht::open_dataset(argv[1], {.image_size = 224}).train;
  for (const bool fp8 : {false, true}) score(set, argv[2], fp8, argc == 4 ? std::stoull(argv[3]) : 0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
