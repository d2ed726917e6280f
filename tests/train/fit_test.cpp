#include <halftone/train/trainer.h>

#include "tests/support/compare.h"
#include "tests/support/warnings.h"

namespace halftone::test {
namespace {

Sequential fitted_net(int64_t outputs) {
  manual_seed(1);
  return Sequential(Linear(4, 8), Tanh(), Linear(8, outputs));
}

struct FitData {
  FitData() {
    manual_seed(0);
    inputs = randn({48, 4});
    labels = argmax(inputs.slice(1, 0, 3), 1);
    splits = {.train = Dataset(inputs, labels, 3).with_class_names({"a", "b", "c"})};
    splits.test = splits.train.subset({0, 1, 2, 3, 4, 5, 6});
  }

  FitOptions options(const std::string& run) const {
    return {.epochs = 4, .batch_size = 8, .level = Level::O0, .out = folder.file(run), .quiet = true};
  }

  TemporaryFolder folder;
  Tensor inputs;
  Tensor labels;
  DataSplits splits;
};

TEST_CASE("fit trains as a loop written by hand does", "[train][device]") {
  const FitData data;
  Sequential expected = fitted_net(3);
  SGD by_hand(expected.parameters(), {.lr = 0.1, .momentum = 0.9});
  by_hand.set_schedule(Schedule::cosine(24, 2));
  DataLoader loader(data.splits.train, {.batch_size = 8, .shuffle = true, .seed = 5});
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (const auto& [inputs, labels] : loader) {
      cross_entropy(expected(inputs), labels).backward();
      by_hand.step();
    }
  }

  Sequential model = fitted_net(3);
  SGD sgd(model.parameters(), {.lr = 0.1, .momentum = 0.9});
  FitOptions options = data.options("run");
  options.schedule = "cosine";
  options.seed = 5;
  const Result result = fit(model, sgd, data.splits, options);
  require_close(model.state_dict(), expected.state_dict(), 1e-4);
  require_equal(load_safetensors(data.folder.file("run/model.safetensors")), model.state_dict());

  const Tensor logits = expected(data.inputs.slice(0, 0, 7));
  const Tensor labels = data.labels.slice(0, 0, 7);
  CHECK(result.scores.at("loss") == Approx(cross_entropy(logits, labels).item()).margin(1e-4));
  std::vector<std::vector<int64_t>> confusion(3, std::vector<int64_t>(3));
  for (int64_t i = 0; i < 7; ++i)
    ++confusion[labels.select(0, i).item<int64_t>()][argmax(logits, 1).select(0, i).item<int64_t>()];
  CHECK(result.confusion == confusion);
  CHECK(result.class_accuracy.size() == 3);
  CHECK((result.finished && result.epochs.size() == 4));

  options.out = data.folder.file("again");
  throws_with([&] { fit(model, sgd, data.splits, options); }, {"schedule", "24 steps"});
}

TEST_CASE("fit augments and transforms its training batches, and scores at the centre", "[train][device]") {
  const FitData data;
  const Dataset images((255 * rand({48, 1, 5, 6})).to(DType::UInt8), data.labels, 3);
  const auto net = [] {
    manual_seed(1);
    return Sequential(Flatten(), Linear(4, 3));
  };
  const AugmentOptions augment{.height = 2, .width = 2, .min_area = 0.5, .center_crop = 0.5, .mixup = 1};
  const Normalization normalization = measure_normalization(images);
  Sequential expected = net();
  SGD by_hand(expected.parameters(), {.lr = 0.1});
  DataLoader loader(images, {.batch_size = 8, .shuffle = true, .normalization = normalization, .augment = augment});
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (const auto& [inputs, labels] : loader) {
      cross_entropy(expected(-inputs), labels).backward();
      by_hand.step();
    }
  }

  Sequential model = net();
  SGD sgd(model.parameters(), {.lr = 0.1});
  FitOptions options = data.options("run");
  options.augment = augment;
  options.transform = [](std::vector<Tensor> batch) {
    batch[0] = -batch[0];
    return batch;
  };
  const Result result = fit(model, sgd, {.train = images, .test = images}, options);
  require_close(model.state_dict(), expected.state_dict(), 1e-4);
  const AugmentOptions centre{.height = 2, .width = 2, .center_crop = 0.5};
  const Batch scored =
      DataLoader(images, {.batch_size = 48, .normalization = normalization, .augment = centre}).batch(0, 0);
  CHECK(result.scores.at("loss") == Approx(cross_entropy(expected(scored.images), scored.labels).item()).margin(1e-4));

  options.resume = true;
  options.augment.min_area = 0.6;
  throws_with([&] { fit(model, sgd, images, options); }, {"was started with augment", "0.6"});
  options = data.options("other");
  options.transform = [](const std::vector<Tensor>& batch) { return std::vector{batch[0]}; };
  Sequential plain = fitted_net(3);
  SGD fresh(plain.parameters(), {.lr = 0.1});
  throws_with([&] { fit(plain, fresh, data.splits, options); }, {"transform must return", "2 tensors"});
}

TEST_CASE("a callback that stops or throws leaves a run that resumes", "[train][device]") {
  const FitData data;
  const auto train = [&](const std::string& run, const std::function<void(Epoch&)>& callback) {
    Sequential model = fitted_net(3);
    Adam adam(model.parameters(), {.lr = 0.01});
    FitOptions options = data.options(run);
    options.level = Level::O2;
    options.callback = callback;
    options.resume = true;
    const Result result = fit(model, adam, data.splits, options);
    return std::pair(result, model.state_dict());
  };
  const StateDict whole = train("whole", {}).second;
  const Result stopped = train("parts", [](Epoch& epoch) { epoch.stop = true; }).first;
  CHECK((!stopped.finished && stopped.epochs.size() == 1));
  throws_with([&] { train("parts", [](Epoch& /*epoch*/) { throw Error("from the callback"); }); },
              {"from the callback"});
  std::vector<int64_t> numbers;
  require_close(train("parts", [&](Epoch& epoch) { numbers.push_back(epoch.number); }).second, whole, 1e-6);
  CHECK(numbers == std::vector<int64_t>{3, 4});
}

TEST_CASE("fit takes several targets, a loss and a metric of one's own", "[train][device]") {
  const FitData data;
  const Tensor first = data.inputs.slice(1, 0, 1);
  const Tensor weights = rand({48, 1});
  const Dataset set(data.inputs, {first, weights});
  const auto loss = [](const Criterion::Tensors& outputs, const Criterion::Tensors& targets) {
    return targets[1] * abs(outputs[0] - targets[0]);
  };
  const auto bias = [](const Tensor& output, const Tensor& target) { return output - target; };

  Sequential model = fitted_net(1);
  Adam adam(model.parameters(), {.lr = 0.03});
  FitOptions options = data.options("run");
  options.batch_size = 10;  // The last batch that is scored is short.
  const Warnings warnings;
  throws_with([&] { fit(model, adam, set, options); }, {"needs a loss"});
  options.task = {.loss = loss, .metrics = {{"seconds", bias}}};
  throws_with([&] { fit(model, adam, set, options); }, {"'seconds'"});
  options.task.metrics[0].name = "bias";
  const Result result = fit(model, adam, set, options);
  const Tensor errors = model(data.inputs) - first;
  CHECK(result.scores.at("loss") == Approx(mean(weights * abs(errors)).item()).margin(1e-5));
  CHECK(result.scores.at("bias") == Approx(mean(errors).item()).margin(1e-5));
  CHECK(result.scores.at("loss") < 0.6 * result.epochs.front().scores.at("train_loss"));
}

TEST_CASE("a resumed fit keeps its rate and its goal", "[train][device]") {
  const FitData data;
  FitOptions options = data.options("run");
  const auto train = [&](double lr) {
    Sequential model = fitted_net(3);
    SGD sgd(model.parameters(), {.lr = lr});
    return fit(model, sgd, data.splits, options);
  };
  options.epochs = 1;
  train(0.25);
  throws_with([&] { train(0.25); }, {"FitOptions::resume"});
  options.resume = true;
  options.epochs = 2;
  const Warnings warnings;
  CHECK(train(0.5).scores.at("peak_lr") == 0.25);
  warnings.require_one("its own rate of 0.25");

  options.task.metrics = {{"top", [](const Tensor& output, const Tensor& /*target*/) { return amax(output, {1}); }}};
  throws_with([&] { train(0.25); }, {"highest accuracy", "highest top"});
  options.overwrite = true;
  throws_with([&] { train(0.25); }, {"resume", "overwrite"});
}

TEST_CASE("fit names what is wrong with its model or its data", "[train][device]") {
  const FitData data;
  FitOptions options = data.options("run");
  options.overwrite = true;
  const auto train = [&](int64_t outputs, const Dataset& set) {
    Sequential model = fitted_net(outputs);
    SGD sgd(model.parameters(), {.lr = 0.1});
    fit(model, sgd, DataSplits{.train = set, .test = set}, options);
  };
  throws_with([&] { train(2, data.splits.train); }, {"[8, 2]", "must give [8, 3]"});
  throws_with([&] { train(3, Dataset(data.inputs, {data.labels})); }, {"Dataset(inputs, labels, classes)"});
  const auto gap = [](const Tensor& output, const Tensor& target) { return mean(abs(output - target)); };
  options.task = {.kind = TaskKind::Regression, .metrics = {{"gap", gap, false}}};
  throws_with([&] { train(1, Dataset(data.inputs, {data.inputs.select(1, 0)})); }, {"[8, 1]", "broadcast"});
  options.task = {};
  options.accumulate = 7;
  throws_with([&] { train(3, data.splits.train); }, {"FitOptions::accumulate"});
}

}  // namespace
}  // namespace halftone::test
