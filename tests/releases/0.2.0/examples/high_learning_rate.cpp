// A set-up that gave NaN under Apex: small_cnn with log-softmax and NLL, Adam at a constant 1e-2, batch 1,024 and
// 5 epochs. Trains it at every level, and fails if a loss or a weight stops being finite.
//
//     high_learning_rate CIFAR_FOLDER
#include <halftone/halftone.h>

#include <iostream>

namespace ht = halftone;

namespace {

double accuracy(ht::Module& model, ht::DataLoader loader, std::int64_t samples) {
  const ht::NoGrad no_grad;
  model.eval();
  const ht::Tensor correct = ht::zeros({});
  for (const auto [images, labels] : loader) correct.add_(sum(argmax(model(images), 1) == labels));
  return 100 * correct.item<double>() / static_cast<double>(samples);
}

bool stays_finite(const ht::DataSplits& data, const ht::Normalization& normalization, ht::Level level) {
  ht::manual_seed(0);
  const ht::Dataset& set = data.train;
  const auto model = ht::models::small_cnn({std::ssize(set.class_names()), set.channels(), set.height(), set.width()});
  ht::Adam adam(model->parameters(), {.lr = 1e-2});
  ht::Amp amp(*model, adam, level);
  auto step = ht::capture([&](const ht::Tensor& images, const ht::Tensor& labels) {
    ht::Tensor loss = ht::nll_loss(log_softmax((*model)(images), 1), labels);
    amp.backward(loss);
    amp.step();
    return loss;
  });

  const ht::Tensor not_finite = ht::zeros({});
  ht::DataLoader loader(set, {.batch_size = 1024, .shuffle = true, .normalization = normalization});
  for (int epoch = 0; epoch < 5; ++epoch) {
    for (const auto [images, labels] : loader) not_finite.add_(logical_not(isfinite(step(images, labels))));
  }
  for (const auto& [name, tensor] : model->state_dict()) not_finite.add_(sum(logical_not(isfinite(tensor))));

  const ht::AmpStatus status = amp.status();
  std::cout << 'O' << static_cast<int>(level) << ": accuracy "
            << accuracy(*model, {data.test, {.batch_size = 1000, .normalization = normalization}}, data.test.size())
            << "%, " << not_finite.item() << " values not finite, " << status.skipped_steps
            << " steps skipped, loss scale " << status.loss_scale << '\n';
  return not_finite.item() == 0;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw ht::Error("usage: high_learning_rate CIFAR_FOLDER");
  const ht::DataSplits data = ht::open_dataset(argv[1]);
  const ht::Normalization normalization = ht::measure_normalization(data.train);
  bool finite = true;
  for (const ht::Level level : {ht::Level::O0, ht::Level::O1, ht::Level::O2, ht::Level::O3}) {
    finite &= stays_finite(data, normalization, level);
  }
  return finite ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
