// Halftone's side of lstm_beside_cudnn.py, at O2 in FP16.
#include <halftone/halftone.h>

#include <iostream>

#include "cli/bench/bench.h"

namespace ht = halftone;

namespace {

/// Reads lines of "steps batch hidden", and prints a result for each.
void time_sizes() {
  const ht::train::BenchOptions options{{.device = ht::default_device(), .level = ht::Level::O2}, {}};
  for (ht::train::LstmSizes sizes{}; std::cin >> sizes.steps >> sizes.batch >> sizes.hidden;) {
    sizes.features = sizes.hidden;
    std::cout << ht::train::to_text(ht::train::run_lstm_workload("lstm", sizes, options)) << '\n' << std::flush;
  }
}

/// From a file with a layer's weights, `input` and `output_grad`, writes `output` and each gradient under its name.
void compute(const std::string& given_path, const std::string& result_path) {
  const ht::StateDict given = ht::load_safetensors(given_path);
  const ht::Tensor input = given.at("input").to(ht::default_device()).set_requires_grad();
  ht::LSTM model(input.size(2), given.at("output_grad").size(2));
  ht::set_precision(model, ht::Level::O2);
  model.load_state_dict(given, false);
  const ht::Tensor output = model(input).output;
  output.backward(given.at("output_grad").to(ht::default_device()));
  ht::StateDict results{{"output", output.detach()}, {"input", input.grad()}};
  for (const auto& [name, parameter] : model.named_parameters()) results[name] = parameter.grad();
  ht::save_safetensors(result_path, results);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() == 1 && arguments[0] == "time") {
    time_sizes();
  } else if (arguments.size() == 3 && arguments[0] == "compute") {
    compute(arguments[1], arguments[2]);
  } else {
    std::cerr << "usage: lstm_probe time | lstm_probe compute GIVEN.safetensors RESULTS.safetensors\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
