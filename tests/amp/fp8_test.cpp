// Training in FP8: its gradients against FP32, its calibration, and its scales through everything that a loop can do.
#include "core/device/card.h"
#include "layers/conv/moments/choice.h"
#include "tests/support/steps.h"
#include "tests/support/warnings.h"

namespace halftone::test::fp8 {
namespace {

using Choice = NumericsReport::Fp8Layer::Choice;

/// A stem, a bottleneck with a shortcut, a basic block, a convolution with a bias and no norm, and an MLP.
struct Net : Module {
  Conv2d& conv(const std::string& name, int64_t inputs, int64_t outputs, int64_t side, int64_t stride = 1) {
    return add(name, Conv2d(inputs, outputs, side,
                            {.stride = stride, .padding = side / 2, .bias = name == "c2" || name == "plain"}));
  }

  Conv2d &stem = conv("stem", 3, 32, 3), &c1 = conv("c1", 32, 32, 1), &c2 = conv("c2", 32, 32, 3, 2),
         &c3 = conv("c3", 32, 64, 1), &shortcut = conv("shortcut", 32, 64, 1, 2), &c4 = conv("c4", 64, 64, 3),
         &c5 = conv("c5", 64, 64, 3), &plain = conv("plain", 64, 48, 3);
  BatchNorm2d &n0 = add("n0", BatchNorm2d(32)), &n1 = add("n1", BatchNorm2d(32)), &n2 = add("n2", BatchNorm2d(32)),
              &n3 = add("n3", BatchNorm2d(64)), &ns = add("ns", BatchNorm2d(64)), &n4 = add("n4", BatchNorm2d(64)),
              &n5 = add("n5", BatchNorm2d(64));
  Linear &widen = add("widen", Linear(48, 96)), &narrow = add("narrow", Linear(96, 48)),
         &head = add("head", Linear(48, 10));
  /// Sees the first block's output after a convolution has read it.
  std::function<void(const Tensor&)> look;

  Tensor forward(const Tensor& images) override {
    const Tensor x = relu(n0(stem(images)));
    const Tensor y = relu(n3(c3(relu(n2(c2(relu(n1(c1(x)))))))) + ns(shortcut(x)));
    const Tensor inner = relu(n4(c4(y)));
    if (look) look(y);
    const Tensor tokens = relu(plain(relu(n5(c5(inner)) + y))).permute({0, 2, 3, 1});
    return head(mean(tokens + narrow(gelu(widen(tokens))), {1, 2}));
  }
};

/// Where nothing is timed, every layer that is accurate runs in FP8.
struct Training {
  explicit Training(const AmpOptions& options = {.initial_scale = 1024, .fp8 = true}, bool captured = false,
                    double lr = 0.005, Level level = Level::O2)
      : optimizer(net.parameters(), {.lr = lr, .momentum = 0.9}),
        amp(net, optimizer, level, options),
        step(maybe_captured(captured, [this](const Tensor& x, const Tensor& y) {
          const Tensor loss = amp.backward(cross_entropy(net(x), y));
          amp.step();
          return loss;
        })) {}

  /// Each class has a colour of its own.
  static std::pair<Tensor, Tensor> batch(int64_t number) {
    manual_seed(100);
    const Tensor colours = 2 * randn({10, 3, 1, 1});
    manual_seed(200 + number);
    const Tensor labels = randint(0, 10, {16});
    return {randn({16, 3, 12, 12}) + index_select(colours, 0, labels), labels};
  }
  /// Returns the mean loss.
  double run(int64_t first, int64_t end) {
    double loss = 0;
    for (int64_t number = first; number < end; ++number) loss += std::apply(step, batch(number)).item();
    return loss / static_cast<double>(end - first);
  }
  Tensor loss_of(int64_t number) {
    const auto [images, labels] = batch(number);
    return cross_entropy(net(images), labels);
  }
  std::map<std::string, Choice> choices() {
    std::map<std::string, Choice> all;
    for (const auto& layer : amp.inspect([] {}).fp8_layers) all[layer.name] = layer.choice;
    return all;
  }
  void load(const Training& other) {
    amp.load_state_dict(other.amp.state_dict());
    net.load_state_dict(other.net.state_dict());
    optimizer.load_state_dict(other.optimizer.state_dict());
  }

  detail::ScopedValue<detail::Atomic<bool>> deterministic{detail::settings().deterministic, true};
  bool is_seeded = (manual_seed(7), true);
  Net net;
  SGD optimizer;
  Amp amp;
  Step step;
};

StateDict fp8_entries(const Amp& amp) { return with_prefix(amp.state_dict(), "fp8."); }

}  // namespace

TEST_CASE("FP8 gives FP32's loss and gradients, up to its rounding", "[amp][fp8]") {
  const bool by_moments = GENERATE(false, true);
  const bool trains_norms = GENERATE(true, false);
  const Level level = GENERATE(Level::O1, Level::O2);
  CAPTURE(by_moments, trains_norms, static_cast<int>(level));
  const detail::ScopedValue<std::optional<bool>> forced(detail::forced_moments(), by_moments);
  Training wide({}, false, 0, Level::O0);
  Training narrow({.initial_scale = 1024, .fp8 = true}, false, 0, level);
  std::vector<Tensor> losses;
  for (Training* each : {&wide, &narrow}) {
    each->net.train(trains_norms);
    each->run(0, 2);
    losses.push_back(each->amp.backward(each->loss_of(2)));
    each->amp.unscale();
  }
  for (const auto& [name, choice] : narrow.choices()) REQUIRE(choice == Choice::Fp8);
  require_close(losses[1], losses[0], 0.005);
  // Rounding flips some ReLUs, which moves a gradient by more than the rounding itself.
  const std::vector<NamedTensor> expected = wide.net.named_parameters();
  for (std::size_t index = 0; const auto& [name, parameter] : narrow.net.named_parameters()) {
    INFO(name);
    const Tensor exact = expected[index++].tensor.grad();
    if (name != "c2.bias" || !trains_norms) require_close_in_norm(parameter.grad(), exact, 0.5);
  }
  const Tensor exact = all_gradients(wide.net);
  const Tensor found = all_gradients(narrow.net);
  REQUIRE((sum(found * exact) / sum(exact * exact)).item() == Approx(1).margin(0.06));
  REQUIRE((sum(pow(found - exact, 2)) / sum(exact * exact)).item() > 1e-4);
}

TEST_CASE("An FP8 step keeps its activations in 8 bits, and learns as FP16 does", "[amp][fp8]") {
  Training half({.initial_scale = 1024}, true);
  Training narrow({.initial_scale = 1024, .fp8 = true}, true);
  const double first = narrow.run(0, 1);
  REQUIRE(first == Approx(half.run(0, 1)).epsilon(1e-3));
  for (Training* each : {&half, &narrow}) each->run(1, 30);
  const double last = narrow.run(30, 45);
  REQUIRE(last < 0.7 * first);
  REQUIRE(last == Approx(half.run(30, 45)).margin(0.15));

  const PlanSummary plan = narrow.step.target<Captured<Step>>()->last_plan();
  REQUIRE(narrow.step.target<Captured<Step>>()->recordings() == 2);
  REQUIRE(plan.memory.fp8_share > 0.55);
  REQUIRE(std::ranges::count(plan.launches, "fp8_conv_norm_statistics") == 6);
  REQUIRE(std::ranges::count(plan.launches, "fp8_linear_weight_gradient") == 2);
  const detail::Card* card = detail::target_card(default_device());
  if (card == nullptr || card->runs_sm90a) REQUIRE(std::ranges::count(plan.launches, "dequantize") == 0);
}

TEST_CASE("Capture, recomputation and resuming change nothing in FP8", "[amp][fp8]") {
  const AmpOptions options{.initial_scale = 256, .growth_interval = 2, .accumulate = GENERATE(1, 2), .fp8 = true};
  const detail::ScopedValue<std::optional<bool>> forced(detail::forced_moments(), true);
  Training eager(options);
  eager.run(0, 8);
  Training captured(options, true);
  captured.run(0, 4);
  Training resumed(options, true);
  resumed.load(captured);
  captured.run(4, 8);
  resumed.run(4, 8);
  const detail::ScopedValue<detail::Atomic<MemoryMode>> mode(detail::settings().memory_mode, MemoryMode::Lean);
  Training lean(options, true);
  lean.run(0, 8);
  for (const Training* other : {&resumed, &lean}) {
    require_equal(other->net.state_dict(), captured.net.state_dict());
    require_equal(other->amp.state_dict(), captured.amp.state_dict());
  }
  // Generated kernels add in another order.
  require_close(eager.net.state_dict(), captured.net.state_dict(), 1e-5);
}

TEST_CASE("A checkpoint moves between FP8 and the other levels", "[amp][fp8]") {
  Training narrow;
  narrow.run(0, 3);
  Training half({.initial_scale = 1024});
  half.load(narrow);
  REQUIRE(fp8_entries(half.amp).empty());
  REQUIRE(half.run(3, 4) == Approx(narrow.run(3, 4)).epsilon(0.02));
  narrow.load(half);
  REQUIRE(narrow.choices().at("c4") == Choice::NotCalibrated);
  REQUIRE(narrow.run(4, 6) == Approx(half.run(4, 6)).epsilon(0.02));
  REQUIRE(narrow.choices().at("c4") == Choice::Fp8);

  StateDict damaged = narrow.amp.state_dict();
  damaged.at("fp8.c4.weight.amax").fill_(-1);
  throws_with([&] { narrow.amp.load_state_dict(damaged); }, {"fp8.c4.weight.amax", "-1"});
  damaged.erase("fp8.c4.weight.frame");
  throws_with([&] { narrow.amp.load_state_dict(damaged); }, {"no entry", "fp8.c4.weight.frame"});
}

TEST_CASE("FP8 passes an overflow on to the scaler, and a skipped step leaves its scales alone", "[amp][fp8]") {
  Training training({.initial_scale = 0x1p24, .growth_interval = 1000, .fp8 = true}, GENERATE(false, true));
  training.run(0, 1);
  REQUIRE(training.amp.status().last_step_skipped);
  REQUIRE(training.choices().at("c4") == Choice::NotCalibrated);
  training.run(1, 14);
  REQUIRE(training.choices().at("c4") == Choice::Fp8);

  const StateDict before = fp8_entries(training.amp);
  auto [images, labels] = Training::batch(0);
  training.step(images.clone().fill_(INFINITY), labels);
  REQUIRE(training.amp.status().last_step_skipped);
  const double scale = training.amp.status().loss_scale;
  training.amp.backward(training.loss_of(0) * 1e4);
  training.amp.step();
  REQUIRE(training.amp.status().loss_scale == scale / 2);
  require_equal(fp8_entries(training.amp), before);
}

TEST_CASE("Lasting saturation is reported with its layer", "[amp][fp8]") {
  const Warnings warnings;
  manual_seed(1);
  Sequential net;
  net.append(Linear(32, 32));
  SGD optimizer(net.parameters(), {.lr = 0});
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  Amp amp(net, optimizer, Level::O2, {.loss_scale = 1, .fp8 = true});
  const Tensor x = randn({8, 32});
  const auto step = [&](double size) {
    amp.backward(sum(net(x * size).to(DType::Float32)) * 1e-3 + 1);
    amp.step();
  };
  for (const double size : {1e-5, 1e-5, 1e-3, 1e-3, 1e-5}) step(size);
  REQUIRE(amp.take_events().empty());
  for (int i = 0; i < 12; ++i) step(1e-5);
  for (const double size : {4e-4, 8e-3, 0.16, 3.2, 64.0, 1280.0}) step(size);
  const std::vector<AmpEvent> events = amp.take_events();
  REQUIRE(events.size() == 1);
  REQUIRE((events[0].kind == AmpEvent::Kind::Saturated && events[0].layer == "0" && events[0].step > 20));
  warnings.require_one("layer 0");
}

TEST_CASE("The calibration keeps a layer in FP16 whose input has a large mean", "[amp][fp8]") {
  const double offset = GENERATE(0, 100);
  manual_seed(1);
  Sequential net;
  net.append(Conv2d(32, 32, 1));
  net.append(BatchNorm2d(32));
  SGD optimizer(net.parameters(), {.lr = 0.01});
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  Amp amp(net, optimizer, Level::O2, {.loss_scale = 64, .fp8 = true});
  amp.backward(mse_loss(net(randn({8, 32, 6, 6}) + offset), randn({8, 32, 6, 6})));
  amp.step();
  const NumericsReport::Fp8Layer layer = amp.inspect([] {}).fp8_layers.at(0);
  REQUIRE(layer.choice == (offset == 0 ? Choice::Fp8 : Choice::Inaccurate));
  REQUIRE((layer.output_error > 1) == (offset != 0));
}

TEST_CASE("FP8 adds up the gradients of many branches", "[amp][fp8]") {
  struct Pyramid : Module {
    ModuleList<Conv2d>& branches = add("branches", ModuleList<Conv2d>());
    Conv2d& first = add("first", Conv2d(32, 32, 1));

    Pyramid() {
      for (const int64_t dilation : {1, 2, 3})
        branches.append(Conv2d(32, 32, 3, {.padding = dilation, .dilation = dilation}));
    }
    Tensor forward(const Tensor& images) override {
      const Tensor x = relu(first(images));
      std::vector<Tensor> parts;
      for (Conv2d& branch : branches) parts.push_back(branch(x));
      parts.push_back(adaptive_avg_pool2d(x, 1).expand(x.shape()));
      return cat(parts, 1);
    }
  };
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  std::vector<Tensor> gradients;
  for (const bool fp8 : {false, true}) {
    manual_seed(4);
    Pyramid net;
    SGD optimizer(net.parameters(), {.lr = 0});
    Amp amp(net, optimizer, Level::O2, {.loss_scale = 1024, .fp8 = fp8});
    const Tensor images = randn({4, 32, 8, 8});
    auto pass = capture([&] {
      amp.backward(mean(pow(net(images) + 1, 2)));
      amp.unscale();
      const Tensor gradient = net.first.parameters().front().grad().clone();
      amp.step();
      return gradient;
    });
    for (int step = 0; step < 2; ++step) pass();
    gradients.push_back(pass());
    REQUIRE(std::ranges::count(pass.last_plan().launches, "fp8_conv_data_gradient_add") == (fp8 ? 2 : 0));
  }
  require_close_in_norm(gradients[1], gradients[0], 0.12);
}

TEST_CASE("An inspection gives each FP8 layer's errors", "[amp][fp8]") {
  Training training;
  training.run(0, 2);
  const NumericsReport report = training.amp.inspect([&] { training.run(2, 3); });
  REQUIRE(report.fp8_layers.size() == 9);
  for (const auto& layer : report.fp8_layers) {
    INFO(layer.name);
    // An operand's rounding has a relative deviation of 2.7% in E4M3, and of 5.3% in E5M2.
    REQUIRE(layer.output_error == Approx(0.055).margin(0.025));
    REQUIRE(layer.input_gradient_error == Approx(0.06).margin(0.02));
    REQUIRE((layer.weight_gradient_error > 0.005 && layer.weight_gradient_error < 0.15));
    REQUIRE((layer.loss_error > 0 && layer.saturated == 0 && layer.underflowing < 0.01));
  }
  REQUIRE_THAT(to_string(report), Contains("shortcut                   fp8"));
}

TEST_CASE("An activation in FP8 reads as FP16, and keeps its values after the step", "[amp][fp8]") {
  Training half({.initial_scale = 1024}, false, 0);
  Training narrow({.initial_scale = 1024, .fp8 = true}, false, 0);
  std::vector<Tensor> kept;
  for (Training* each : {&half, &narrow}) {
    each->run(0, 1);
    each->net.look = [&](const Tensor& y) { kept.push_back(y.detach()); };
    each->run(1, 2);
    each->net.look = nullptr;
  }
  // This moves every scale.
  for (const Tensor& parameter : narrow.net.parameters()) parameter.detach().mul_(parameter.dim() == 1 ? 20 : 1);
  narrow.run(2, 4);
  REQUIRE(kept[1].dtype() == DType::Float16);
  require_close_in_norm(kept[1], kept[0], 0.12);
  REQUIRE(sum(kept[1] != kept[0]).item() > 0);
}

TEST_CASE("Evaluation under FP8 runs in FP16", "[amp][fp8]") {
  Training narrow;
  narrow.run(0, 3);
  Training half({.initial_scale = 1024});
  half.load(narrow);
  const NoGrad no_grad;
  for (Training* each : {&half, &narrow}) each->net.eval();
  require_equal(narrow.loss_of(5), half.loss_of(5));
}

TEST_CASE("FP8 calibrates a layer when it is unfrozen, and serves a loop with its own update", "[amp][fp8]") {
  Training training({.initial_scale = 1024, .fp8 = true}, GENERATE(false, true));
  for (const char* name : {"stem", "n0", "c1"}) training.net.at(name).freeze();
  training.run(0, 2);
  REQUIRE((training.choices().at("c1") == Choice::NotCalibrated && training.choices().at("c2") == Choice::Fp8));
  training.net.c1.freeze(false);
  training.run(2, 4);
  REQUIRE(training.choices().at("c1") == Choice::Fp8);

  Training own;
  for (int64_t number = 0; number < 2; ++number) {
    own.amp.backward(own.loss_of(number));
    own.amp.unscale();
    own.net.zero_grad();
  }
  REQUIRE(own.choices().at("c4") == Choice::Fp8);
}

TEST_CASE("Gradients that lack the Amp's loss scale are right in FP8, and leave its scales alone", "[amp][fp8]") {
  const detail::ScopedValue<std::optional<bool>> forced(detail::forced_moments(), GENERATE(false, true));
  Training narrow({.initial_scale = 8192, .fp8 = true}, false, 0);
  Training undisturbed({.initial_scale = 8192, .fp8 = true}, false, 0);
  for (Training* each : {&narrow, &undisturbed}) {
    for (int64_t number = 0; number < 3; ++number) {
      auto [images, labels] = Training::batch(number);
      const Tensor loss = cross_entropy(each->net(images.set_requires_grad()), labels);
      const Tensor saliency = each == &narrow ? grad({loss}, {images}, {.retain_graph = true})[0] : Tensor();
      each->amp.backward(loss);
      each->amp.unscale();
      // Both passes share their ReLUs' signs, and differ only in how they round.
      if (saliency.defined()) require_close_in_norm(saliency, images.grad(), 0.25);
      each->amp.step();
    }
  }
  REQUIRE(narrow.choices().at("c4") == Choice::Fp8);
  require_equal(fp8_entries(narrow.amp), fp8_entries(undisturbed.amp));
}

TEST_CASE("FP8 serves a convolution whose inputs differ in size, and not one whose inputs lie far apart",
          "[amp][fp8]") {
  struct Shared : Module {
    Conv2d& conv = add("conv", Conv2d(32, 32, 3, {.bias = false}));
    BatchNorm2d &first = add("first", BatchNorm2d(32)), &second = add("second", BatchNorm2d(32));
  };
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  // Two calls in a step, or one in each of two steps.
  const auto [gain, offset, alternates] = GENERATE(std::tuple{100.0, 0.0, false}, std::tuple{0.01, 0.0, false},
                                                   std::tuple{100.0, 0.0, true}, std::tuple{1.0, 1.0, false});
  CAPTURE(gain, offset, alternates);
  std::vector<Tensor> gradients;
  for (const bool fp8 : {false, true}) {
    manual_seed(2);
    Shared net;
    // With these weights, an offset in the input moves the output far more than its deviation.
    net.conv.weight().detach().add_(offset * 0.05);
    SGD optimizer(net.parameters(), {.lr = 0});
    Amp amp(net, optimizer, Level::O2, {.loss_scale = 256, .fp8 = fp8});
    for (int step = 0; step < 7; ++step) {
      const Tensor x = offset == 0 ? relu(randn({8, 32, 8, 8})) : randn({8, 32, 8, 8});
      const Tensor other = x * gain + offset * 2;
      Tensor y = relu(net.first(net.conv(alternates && step % 2 == 1 ? other : x)));
      if (!alternates) y = y + relu(net.second(net.conv(other)));
      amp.backward(mse_loss(y, randn(y.shape())));
      amp.unscale();
      if (step == 6) gradients.push_back(net.conv.weight().grad().clone());
      amp.step();
    }
    if (fp8) REQUIRE(amp.inspect([] {}).fp8_layers.at(0).choice == (offset == 0 ? Choice::Fp8 : Choice::Inaccurate));
  }
  require_close_in_norm(gradients[1], gradients[0], 0.3);
}

TEST_CASE("FP8 calibrates after a batch of zeros, and for each optimizer of one captured step", "[amp][fp8]") {
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  manual_seed(3);
  Linear first(32, 32);
  Linear second(32, 32);
  SGD first_optimizer(first.parameters(), {.lr = 0.01});
  SGD second_optimizer(second.parameters(), {.lr = 0.01});
  Amp amp({first, second}, {first_optimizer, second_optimizer}, Level::O2, {.loss_scale = 64, .fp8 = true});
  auto step = capture([&](const Tensor& x) {
    amp.backward(mse_loss(first(x), x + 1));
    amp.step(first_optimizer);
    amp.backward(mse_loss(second(x), x + 1));
    amp.step(second_optimizer);
  });
  const auto count_in_fp8 = [&] {
    return std::ranges::count(amp.inspect([] {}).fp8_layers, Choice::Fp8, &NumericsReport::Fp8Layer::choice);
  };
  step(zeros({16, 32}));
  REQUIRE(count_in_fp8() == 0);
  for (int i = 0; i < 2; ++i) step(randn({16, 32}));
  REQUIRE(count_in_fp8() == 2);

  const Warnings warnings;
  const int64_t recordings = step.recordings();
  amp.load_state_dict(amp.state_dict());
  step(randn({16, 32}));
  REQUIRE(step.recordings() == recordings);
  set_precision(second, Level::O2);
  REQUIRE(count_in_fp8() == 1);
  set_precision(second, Level::O2, {.fp8 = true});
  warnings.require_one("only an Amp");
}

TEST_CASE("An inspection names a layer that the data has made too inaccurate, and FP8 calibrates again", "[amp][fp8]") {
  const detail::ScopedValue<detail::Atomic<bool>> deterministic(detail::settings().deterministic, true);
  manual_seed(1);
  Sequential net(Conv2d(32, 32, 1), BatchNorm2d(32));
  SGD optimizer(net.parameters(), {.lr = 0});
  Amp amp(net, optimizer, Level::O2, {.loss_scale = 64, .fp8 = true});
  const auto step = [&](double offset) {
    amp.backward(mse_loss(net(randn({8, 32, 6, 6}) + offset), randn({8, 32, 6, 6})));
    amp.step();
  };
  step(0);
  REQUIRE_THAT(to_string(amp.inspect([&] { step(0); })), !Contains("too inaccurate"));
  step(30);
  REQUIRE_THAT(to_string(amp.inspect([&] { step(30); })), Contains("0 has become too inaccurate"));
  StateDict state = amp.state_dict();
  std::erase_if(state, [](const auto& entry) { return entry.first.starts_with("fp8."); });
  amp.load_state_dict(state);
  step(30);
  REQUIRE(amp.inspect([] {}).fp8_layers.at(0).choice == Choice::Inaccurate);
}

TEST_CASE("FP8 refuses the levels and types that it cannot go with", "[amp][fp8]") {
  throws_with([] { Training({.fp8 = true}, false, 0, Level::O0); }, {"fp8", "O0"});
  throws_with([] { Training({.half = DType::BFloat16, .fp8 = true}); }, {"fp8", "bf16"});
}

}  // namespace halftone::test::fp8
