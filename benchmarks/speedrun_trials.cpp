// Tries recipes for `speedrun` on a held-out tenth of a training set, at O2. The test images are never looked at.
//
//     speedrun_trials DATA < RECIPES
//
// Each line of RECIPES is a JSON object with `seeds`, and with `steps` or any of the keys in change() to alter the
// usual recipe. `growth` is a list of pairs, as in Speedrun::Stage.
#include <halftone/halftone.h>

#include <iostream>

#include "train/base/stopwatch.h"
#include "train/loop/learner.h"

namespace {

namespace ht = halftone;
using ht::train::Record;
using std::int64_t;

ht::Dataset part_of(const ht::Dataset& whole, bool held_out) {
  std::vector<int64_t> chosen;
  for (int64_t index = 0; index < whole.size(); ++index) {
    if ((index % 10 == 0) == held_out) chosen.push_back(index);
  }
  return whole.subset(chosen);
}

void change(ht::train::Recipe& recipe, const Record& given) {
  const auto take = [&](const char* key, auto& value) { value = given.value(key, value); };
  take("lr", recipe.lr);
  take("batch_size", recipe.batch_size);
  take("epochs", recipe.epochs);
  take("shift", recipe.shift);
  take("label_smoothing", recipe.label_smoothing);
  ht::train::Speedrun more = recipe.speedrun.value_or(ht::train::Speedrun());
  take("filter_momentum", more.filter_momentum);
  take("bias_lr", more.bias_lr);
  take("head_lr", more.head_lr);
  take("decay", more.decay);
  take("momentum", more.momentum);
  take("jitter", more.jitter);
  take("whitening_steps", more.whitening_steps);
  if (given.contains("growth")) more.growth.clear();
  for (const Record& stage : given.value("growth", Record::array())) more.growth.push_back({stage.at(0), stage.at(1)});
  recipe.speedrun = more;
}

/// Adds the mean accuracy, its standard error, and the mean time of the steps.
Record try_recipe(Record given, ht::train::TrainOptions options, ht::train::RunConfig config) {
  change(config.recipe, given);
  config.steps_per_epoch = config.data.train.size() / config.recipe.batch_size;
  config.steps = given.value("steps", config.recipe.epochs * config.steps_per_epoch);
  const auto seeds = given.at("seeds").get<std::uint64_t>();
  const ht::train::Scoring scoring{1000, ht::train::scan_for(config.recipe, config.run)};
  std::vector<double> accuracies;
  double seconds = 0;
  for (options.seed = 0; options.seed < seeds; ++options.seed) {
    ht::train::Learner learner(options, config, {});
    learner.warm_up([] {});
    const ht::train::Stopwatch stopwatch;
    while (learner.steps_done() < config.steps) learner.step();
    ht::synchronize();
    seconds += stopwatch.seconds() / static_cast<double>(seeds);
    accuracies.push_back(
        config.recipe.task->evaluator(learner.model(), config.data.test, config.run, scoring)->run().at("accuracy"));
  }
  const ht::Tensor all = ht::tensor(accuracies);
  given.update({{"accuracy", ht::train::rounded(mean(all).item(), 2)},
                {"error", ht::train::rounded(sqrt(var(all) / seeds).item(), 2)},
                {"seconds", ht::train::rounded(seconds, 3)}});
  return given;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw ht::Error("usage: speedrun_trials DATA < RECIPES");
  ht::train::TrainOptions options;
  options.model = "speedrun";
  options.data = argv[1];
  options.execution = {.device = ht::default_device(), .level = ht::Level::O2};
  ht::train::RunConfig usual(options, [](const std::string& warning) { std::cerr << warning << '\n'; });
  usual.data.test = part_of(usual.data.train, true);
  usual.data.train = part_of(usual.data.train, false);
  for (std::string line; std::getline(std::cin, line);) {
    const Record result = try_recipe(ht::train::parse_record("RECIPES", line), options, usual);
    std::cout << ht::train::to_text(result) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
