// What export_onnx promises without a runtime, and Inference.
#include <halftone/train/inference.h>

#include <future>

#include "core/base/files.h"
#include "core/launch/constants.h"
#include "tests/data/sample_files.h"
#include "tests/export/onnx_files.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

Tensor by_own_kernel(const Tensor& x) {
  const Tensor y = empty(x.shape());
  launch("my_kernel", {x}, {y}, [](const LaunchContext& /*context*/) {});
  return y;
}

/// Exports `forward`, and returns its input's shape and any warnings.
std::pair<Shape, std::string> exported(const std::function<Tensor(const Tensor&)>& forward, const Shape& shape) {
  const samples::Scratch folder;
  Identity no_weights;
  std::string warnings;
  set_warning_handler([&](const std::string& text) { warnings += text; });
  const std::vector<Shape> shapes = export_onnx(
      no_weights, [&](const Tensors& x) { return Tensors{forward(x[0])}; }, {empty(shape)}, folder.path() + "/a.onnx");
  set_warning_handler({});
  return {shapes.front(), warnings};
}

}  // namespace

TEST_CASE("An op without an ONNX form is refused with its layer, if an output needs it", "[export][device]") {
  const samples::Scratch folder;
  const std::string path = folder.path() + "/a.onnx";
  Sequential model(Linear(4, 4), Sequential(ReLU(), Apply<by_own_kernel>()));
  throws_with([&] { export_onnx(model, empty({2, 4}), path); }, {"my_kernel", "layer 1.1", "with_onnx"});
  REQUIRE(!std::filesystem::exists(path));
  REQUIRE(model.is_training());

  REQUIRE(exported([](const Tensor& x) { return by_own_kernel(x), relu(x); }, {2, 4}).first == Shape{-1, -1});
  const auto overwrites_a_view = [](const Tensor& x) {
    const Tensor y = relu(x);
    launch("my_write", {}, {y.select(1, 0)}, [](const LaunchContext& /*context*/) {});
    return y;
  };
  throws_with([&] { exported(overwrites_a_view, {2, 4}); }, {"my_write"});
  const Tensor state = zeros({4});
  throws_with(
      [&] {
        exported([&](const Tensor& x) { return state.add_(mean(x, {0})); }, {2, 4});
      },
      {"outlives the call"});
  throws_with([&] { exported([](const Tensor& x) { return x * sum(x).item(); }, {2, 4}); }, {"reading the value"});
}

TEST_CASE("A size that the graph cannot follow stays fixed, with the reason", "[export][device]") {
  const auto by_logarithm = [](const Tensor& x) { return x * std::log(static_cast<double>(x.size(1))); };
  const auto [shape, warning] = exported(by_logarithm, {2, 4});
  REQUIRE(shape == Shape{-1, 4});
  REQUIRE(warning.find("mul") != std::string::npos);

  const auto row_by_row = [](const Tensor& x) { return stack(unbind(x)); };
  const auto [rows, rows_warning] = exported(row_by_row, {2, 4});
  REQUIRE(rows == Shape{2, -1});
  REQUIRE(rows_warning.find("only batches of 2") != std::string::npos);

  const auto in_blocks = [](const Tensor& x) { return cat(split(x, 100, 1), 1); };
  const auto [blocks, blocks_warning] = exported(in_blocks, {2, 150});
  REQUIRE(blocks == Shape{-1, -1});
  REQUIRE(blocks_warning.find("only a size of 101 to 200 in dimension 1") != std::string::npos);

  const auto from_host = [](const Tensor& x) { return x + tensor({static_cast<double>(x.size(1))}); };
  REQUIRE(exported(from_host, {2, 4}).first == Shape{-1, 4});
}

TEST_CASE("Exporting changes nothing, and takes the master weights", "[export][device]") {
  const samples::Scratch folder;
  const std::unique_ptr<Module> model = models::resnet8();
  vary_statistics(*model);
  model->at("layer1").eval();
  const auto file = [&] {
    export_onnx(*model, empty({1, 3, 8, 8}), folder.path() + "/a.onnx");
    return detail::read_file(folder.path() + "/a.onnx");
  };
  const StateDict before = model->state_dict();
  const std::string plain = file();
  set_precision(*model, Level::O2);
  REQUIRE((file() == plain));
  for (const auto& [name, value] : model->state_dict()) require_equal(value, before.at(name));
  REQUIRE((model->at("layer2").is_training() && !model->at("layer1.0").is_training()));
}

TEST_CASE("Inference gives the model's results in many threads and at any batch size", "[export][device]") {
  const Level level = GENERATE(Level::O0, Level::O2);
  const std::unique_ptr<Module> model = models::resnet8();
  vary_statistics(*model);
  std::unique_ptr<Module> copy = models::resnet8();
  copy->load_state_dict(model->state_dict());
  const Inference served(std::move(copy), {.level = level});
  const Tensor images = randn({6, 3, 12, 12});
  std::vector<std::future<Tensor>> answers;
  answers.reserve(12);
  for (int i = 0; i < 12; ++i) answers.push_back(std::async(std::launch::async, served, images.slice(0, i % 3, 6)));
  model->eval();
  const NoGrad no_grad;
  for (int i = 0; i < 12; ++i) {
    const Tensor logits = answers[i].get();
    REQUIRE(logits.dtype() == DType::Float32);
    require_close_in_norm(logits, (*model)(images).slice(0, i % 3, 6), level == Level::O0 ? 1e-5 : 1e-2);
  }
  throws_with([&] { served.detect(images); }, {"detectors"});
}

TEST_CASE("Folding constants leaves no launch for a norm's coefficients", "[export][device]") {
  const std::unique_ptr<Module> model = models::resnet8();
  vary_statistics(*model);
  model->eval();
  const NoGrad no_grad;
  const Tensor images = randn({2, 3, 12, 12});
  const auto run = [&](bool folds) {
    const detail::ScopedValue folding(detail::folds_constants(), folds);
    auto step = capture([&](const Tensor& x) { return (*model)(x); });
    step(-images);
    const Tensor logits = step(images);
    return std::pair{logits, std::ranges::count(step.last_plan().launches, "finish_norm")};
  };
  const auto [plain, plain_count] = run(false);
  const auto [folded, folded_count] = run(true);
  REQUIRE(plain_count == 9);
  REQUIRE(folded_count == 0);
  require_equal(folded, plain);
}

}  // namespace halftone::test
