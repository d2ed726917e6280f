// The files that tests/cli/export_test.py and scripts/check_onnx.sh run in ONNX Runtime.
#include <fstream>

#include "benchmarks/other_families/diffusion_unet.h"
#include "examples/own_networks/mobilenet_v2.h"
#include "examples/own_networks/unet.h"
#include "tests/export/onnx_files.h"
#include "tests/models/recorded.h"
#include "tests/ops/cases.h"
#include "train/tasks/task.h"

namespace halftone::test {
namespace {

/// Longer along each free dimension. The new entries repeat old ones, so that indices stay in range.
Tensors grown(Tensors inputs, const std::vector<Shape>& shapes) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (int64_t dim = 0; dim < inputs[i].dim(); ++dim) {
      const int64_t size = inputs[i].size(dim);
      if (shapes[i][dim] >= 0 || size == 0) continue;
      inputs[i] = cat({inputs[i], flip(inputs[i], dim).slice(dim, 0, 1 + (dim + size) % 3)}, dim);
    }
  }
  return inputs;
}

void write_op(const OpCase& op, const std::string& name, const StateDict& recorded, DType dtype) {
  Tensors inputs;
  for (std::size_t i = 0; recorded.contains("in" + std::to_string(i)); ++i) {
    const Tensor& given = recorded.at("in" + std::to_string(i));
    inputs.push_back(is_floating(given.dtype()) ? given.to(DType::Float32) : given);
  }
  Identity no_weights;
  OnnxFile file(
      name, no_weights, [&op](const Tensors& x) { return Tensors{op.function(x)}; }, inputs, dtype);
  file.expect(inputs, {recorded.at("out")});
  try {
    file.expect_own(grown(inputs, file.shapes));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the op takes only smaller sizes, or only multiples
  }
}

/// What networks do with their sizes, and with views and writes.
struct Habits : Module {
  Tensor forward(const Tensor& images) override {
    const int64_t count = images.size(0);
    const int64_t height = images.size(2);
    const int64_t width = images.size(3);
    // Windows, as in Swin.
    const Tensor whole = pad(conv(images), {0, (7 - width % 7) % 7, 0, (7 - height % 7) % 7});
    const Tensor windows = whole.reshape({count, 8, whole.size(2) / 7, 7, whole.size(3) / 7, 7})
                               .permute({0, 2, 4, 3, 5, 1})
                               .reshape({-1, 49, 8});
    Tensor x = attention(windows)
                   .reshape({count, whole.size(2) / 7, whole.size(3) / 7, 7, 7, 8})
                   .permute({0, 5, 1, 3, 2, 4})
                   .reshape(whole.shape())
                   .slice(2, 0, height)
                   .slice(3, 0, width)
                   .clone();
    // A skip connection that is padded to fit, as in most U-Nets.
    const Tensor coarse = up(max_pool2d(x, 4));
    const int64_t rows = height - coarse.size(2);
    const int64_t columns = width - coarse.size(3);
    x += pad(coarse, {columns / 2, columns - columns / 2, rows / 2, rows - rows / 2});
    const Tensor top = x.slice(2, 0, height / 3);
    x.index({Slice{}, Slice{2, 5}}) *= sigmoid(x.slice(1, 0, 1));
    x.index({Ellipsis{}, width - 1}) = 0.5;
    const Tensor energy = sum(x * x, {2, 3}, true) / (height * width) + mean(top) / std::sqrt(width);
    return interpolate(adaptive_avg_pool2d(x * energy, {3, 5}), {height / 2, (width + 1) / 2});
  }

  Conv2d& conv = add("conv", Conv2d(3, 8, 3, {.padding = 1}));
  MultiheadAttention& attention = add("attention", MultiheadAttention(8, 2, {.batch_first = true}));
  ConvTranspose2d& up = add("up", ConvTranspose2d(8, 8, 4, {.stride = 4}));
};

struct Tagger : Module {
  Tensors operator()(const Tensor& tokens, const Tensor& lengths) {
    const Scope scope(*this);
    const Tensor start = first.expand({-1, tokens.size(0), -1});
    const auto [output, state] = lstm(embed(tokens), {start, start * 2}, lengths);
    return {head(output), state.hidden, state.cell};
  }

  Tensor first = add_parameter("first", randn({4, 1, 6}));
  Embedding& embed = add("embed", Embedding(11, 5));
  LSTM& lstm = add("lstm", LSTM(5, 6, {.num_layers = 2, .batch_first = true, .bidirectional = true}));
  Linear& head = add("head", Linear(12, 3));
};

/// Sizes that stay the same for a long way around the example's, and then do not.
Tensors of_long_signals(const Tensors& inputs) {
  const Tensor& x = inputs[0];
  const int64_t length = x.size(1);
  const int64_t frames = length / 160;
  const int64_t side = std::min(length, x.size(0));
  const Tensor pooled = max_pool1d(x.unsqueeze(1), 40, {.stride = 441});
  return {mean(x.slice(1, 0, frames * 160).reshape({x.size(0), frames, 160}), {2}),
          pooled.select(2, pooled.size(2) - 1),
          amax(pad(x, {0, (1000 - length % 1000) % 1000}).reshape({x.size(0), -1, 1000}), {2}),
          topk(x, std::min<int64_t>(700, length)).values,
          topk(x, std::max<int64_t>(1, (length + 3) / 300)).values,
          x.slice(1, std::max<int64_t>(0, length - 5000), length),
          x.slice(1, (length - side) / 2, (length - side) / 2 + side),
          roll(x, {-500}, {1})};
}

Tensor softsign(const Tensor& x) {
  const Tensor dense = x.detach().contiguous();
  const Tensor y = empty(x.shape());
  launch("softsign", {dense}, {y}, [count = x.numel()](const LaunchContext& context) {
    for (int64_t i = 0; i < count; ++i) {
      const float value = static_cast<const float*>(context.reads[0])[i];
      static_cast<float*>(context.writes[0])[i] = value > 0.25F ? value / (1 + value) : 0;
    }
  });
  return with_onnx(y, {"Softsign", {with_onnx(empty(x.shape()), {"ThresholdedRelu", {x}, {{"alpha", 0.25}}})}});
}

void write_network(const std::string& name, Module& model, const std::vector<Shape>& inputs, const Shape& free) {
  CAPTURE(name);
  vary_statistics(model);
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    OnnxFile file(name, model, calling(model), {empty(inputs.front())}, dtype);
    REQUIRE(file.shapes.front() == free);
    for (const Shape& shape : inputs) file.expect_own({randn(shape)});
  }
}

}  // namespace

TEST_CASE("Each op is written for ONNX Runtime", "[.][onnx-ops]") {
  set_warning_handler([](const std::string& /*warning*/) {});
  std::ofstream refused(detail::environment_variable("HALFTONE_ONNX_FILES") + "/refused.txt");
  for (const OpCase& op : all_cases()) {
    for (int variant = 0;; ++variant) {
      const StateDict recorded = with_prefix(fixture("ops"), op.name + ("/" + std::to_string(variant)) + "/");
      if (recorded.empty()) break;
      try {
        write_op(op, op.name + ("-" + std::to_string(variant)), recorded, DType::Float32);
      } catch (const Error& problem) {
        refused << op.name << '\t' << problem.what() << '\n';
      }
    }
  }
  REQUIRE(refused.good());
}

TEST_CASE("Users' networks are written for ONNX Runtime", "[.][onnx-networks]") {
  manual_seed(0);
  Habits habits;
  write_network("habits", habits, {{1, 3, 28, 28}, {3, 3, 13, 50}, {2, 3, 131, 9}, {5, 3, 42, 23}}, {-1, 3, -1, -1});
  Sequential levels = unet(3);
  write_network("unet", levels, {{1, 3, 32, 32}, {2, 3, 16, 48}}, {-1, 3, -1, -1});
  MobileNetV2 mobilenet(5);
  write_network("mobilenet", mobilenet, {{1, 3, 64, 64}, {3, 3, 37, 70}}, {-1, 3, -1, -1});
  Sequential own_op(Linear(4, 6), Apply<softsign>());
  OnnxFile("own_op", own_op, calling(own_op), {empty({1, 4})}).expect_own({randn({5, 4})});

  Identity no_weights;
  OnnxFile signals("signals", no_weights, of_long_signals, {empty({1, 1600})});
  for (const int64_t length : {160, 296, 297, 499, 596, 597, 1000, 1001, 1599, 5001, 44'100, 100'003})
    signals.expect_own({randn({length % 3 + 1, length})});
  // tests/cli/export_test.py also gives this one a size that it must refuse.
  OnnxFile("blocks", no_weights, [](const Tensors& x) { return Tensors{cat(split(x[0], 100, 1), 0)}; },
           {empty({1, 100})})
      .expect_own({randn({2, 7})});

  Tagger tagger;
  for (const DType dtype : {DType::Float32, DType::Float16}) {
    const TensorOptions integers{DType::Int64};
    OnnxFile file(
        "tagger", tagger, [&](const Tensors& x) { return tagger(x[0], x[1]); },
        {empty({2, 9}, integers), empty({2}, integers)}, dtype);
    REQUIRE(file.shapes == std::vector<Shape>{{-1, -1}, {-1}});
    file.expect_own({randint(0, 11, {4, 5}), tensor({5, 0, 2, 1})});
    file.expect_own({randint(0, 11, {1, 30}), tensor({30})});
  }
}

TEST_CASE("Every built-in model is written for ONNX Runtime", "[.][onnx-models]") {
  for (const train::Recipe& recipe : train::recipes()) {
    if (recipe.few_shot) continue;
    CAPTURE(recipe.model);
    manual_seed(0);
    const NoGrad no_grad;
    train::RunDescription run{recipe.model, detail::numbered_classes(5), 3, 64, 64};
    if (recipe.detector) run.detector = {.masks = recipe.detector->masks, .proposals = 20, .detections = 8};
    const std::unique_ptr<Module> model = recipe.model_for(run);
    if (recipe.model == "small_cnn" || recipe.model == "efficientnet_b0") {
      // With made-up statistics, nothing of the input would reach their outputs.
      for (int pass = 0; pass < 120; ++pass) (*model)(randn({4, 3, 64, 64}));
    } else {
      fill_parameters(*model, fixture("modern").at("pool"));
      vary_statistics(*model);
    }
    const auto forward = [&](const Tensors& x) { return recipe.task->outputs(*model, x[0]); };
    model->eval();
    const Tensor two = forward({randn({2, 3, 64, 64})}).front();
    CHECK(amax(abs(two.select(0, 0) - two.select(0, 1))).item() > 1e-3 * amax(abs(two)).item());
    // Half precision reorders a detector's close scores, which leaves nothing to compare.
    for (const DType dtype :
         recipe.detector ? std::vector{DType::Float32} : std::vector{DType::Float32, DType::Float16}) {
      OnnxFile file(recipe.model, *model, forward, {empty({1, 3, 64, 64})}, dtype);
      const bool has_one_size = recipe.model == "small_cnn" || recipe.model == "vit_small";
      CHECK(file.shapes.front() == (has_one_size ? Shape{-1, 3, 64, 64} : Shape{-1, 3, -1, -1}));
      file.expect_own({randn({1, 3, 64, 64})});
      file.expect_own({randn(has_one_size ? Shape{3, 3, 64, 64} : Shape{3, 3, 45, 99})});
    }
  }
  diffusion_unet::Network denoiser;
  OnnxFile("diffusion_unet", denoiser, [&](const Tensors& x) { return Tensors{denoiser(x[0], x[1])}; },
           {empty({1, 3, 32, 32}), empty({1})})
      .expect_own({randn({2, 3, 16, 24}), 10 * rand({2})});
}

}  // namespace halftone::test
