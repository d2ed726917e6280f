// Trains on tensors that the program has made, and writes the run into the folder that is its argument. Under
// `halftone launch` it trains on several ranks.
#include <halftone/halftone.h>
#include <halftone/train/trainer.h>

#include <iostream>

namespace ht = halftone;

int main(int argc, char** argv) try {
  if (argc != 2) throw ht::Error("usage: fit RUN");
  ht::manual_seed(0);
  const ht::Tensor spectra = ht::randn({512, 13});
  const ht::Dataset data(spectra, argmax(spectra.slice(1, 0, 3), 1), 3);

  ht::Sequential model(ht::Linear(13, 32), ht::ReLU(), ht::Linear(32, 3));
  ht::AdamW optimizer(model.parameters(), {.lr = 0.01});
  const ht::Result result =
      ht::fit(model, optimizer, data,
              {.epochs = 10, .schedule = "cosine", .val_fraction = 0.2, .out = argv[1], .resume = true});
  if (ht::rank() == 0) std::cout << "accuracy " << result.scores.at("val_accuracy") << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
