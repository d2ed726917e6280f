// Runs a trained network on the tensor `inputs` of one safetensors file, and writes its results to another.
//
//     serve RUN INPUTS OUTPUTS [detect]
#include <halftone/halftone.h>
#include <halftone/train/inference.h>

#include <iostream>

namespace ht = halftone;

int main(int argc, char** argv) try {
  if (argc != 4 && argc != 5) throw ht::Error("usage: serve RUN INPUTS OUTPUTS [detect]");
  const std::string run = argv[1];
  const ht::Tensor images = ht::load_safetensors(argv[2]).at("inputs");
  const ht::Inference model(run);
  if (argc == 4) {
    const ht::Tensor logits = model(images);
    ht::save_safetensors(argv[3], {{"logits", logits}});
    return 0;
  }
  const ht::models::Detections found = model.detect(images);
  ht::StateDict results{
      {"boxes", found.boxes}, {"scores", found.scores}, {"labels", found.labels}, {"counts", found.counts}};
  if (found.masks.defined()) results["masks"] = found.masks;
  ht::save_safetensors(argv[3], results);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
