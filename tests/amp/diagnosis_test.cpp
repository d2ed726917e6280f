// Finding out why steps are not finite, and the numerics report.
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using Kind = AmpEvent::Kind;

/// Runs until the diagnosis is thrown. A GPU is waited for now and then, as any logging would.
std::optional<NotFinite> failure_within(int steps, const std::function<void()>& step) {
  try {
    for (int i = 0; i < steps; ++i) {
      step();
      if (i % 4 == 3) synchronize();
    }
  } catch (const NotFinite& failure) {
    return failure;
  }
  return std::nullopt;
}

NotFinite require_failure(int steps, const std::function<void()>& step) {
  const std::optional<NotFinite> failure = failure_within(steps, step);
  REQUIRE(failure.has_value());
  return failure.value_or(NotFinite("", "", "", false));
}

bool mentions(const Error& error, const std::string& text) {
  return std::string(error.what()).find(text) != std::string::npos;
}

/// A layer, followed by factors on its output and on that output's gradient.
template <class Layer>
struct Faulty : Layer {
  explicit Faulty(Layer layer) : Layer(std::move(layer)) {}

  Tensor forward(const Tensor& x) override {
    Tensor y = Layer::forward(x);
    if (*fault == "forward") return y / 0;
    if (*fault != "backward") return y;
    return with_backward("planted", y.detach(), {y}, {},
                         [](const Backward& context) { return std::vector{context.grad / 0}; });
  }
  std::shared_ptr<std::string> fault = std::make_shared<std::string>();
};

struct FaultyNetwork {
  FaultyNetwork() {
    add(model, Conv2d(3, 8, 3, {.padding = 1}));
    add(model, BatchNorm2d(8));
    add(model, ReLU());
    Sequential& inner = model.append(Sequential());
    add(inner, Conv2d(8, 8, 3, {.bias = false}), "3.");
    add(inner, BatchNorm2d(8), "3.");
    add(inner, GELU(), "3.");
    add(model, MaxPool2d(2));
    add(model, Dropout(0.1));
    add(model, Flatten());
    add(model, Linear(72, 4));
  }

  template <class Layer>
  void add(Sequential& parent, Layer layer, const std::string& prefix = "") {
    const std::string path = prefix + std::to_string(parent.size());
    faults[path] = parent.append(Faulty<Layer>(std::move(layer))).fault;
  }

  Sequential model;
  std::map<std::string, std::shared_ptr<std::string>> faults;
};

}  // namespace

TEST_CASE("P6: NaN in every input harms nothing, and is traced to the first layer", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    FaultyNetwork network;
    Rig rig(setup, network.model, AdamOptions(), setup.options());
    const Tensor labels = randint(0, 4, {6});
    rig.classify(randn({6, 3, 8, 8}), labels);
    const StateDict weights = network.model.state_dict();
    const StateDict moments = rig.optimizer.state_dict();
    const double scale = rig.amp.status().loss_scale;

    const Tensor images = randn({6, 3, 8, 8});
    images.select(0, 2).select(0, 1).select(0, 3).select(0, 4).fill_(std::nan(""));
    const NotFinite failure = require_failure(16, [&] { rig.classify(images, labels); });
    INFO(failure.what());
    CHECK(failure.layer == "0");
    CHECK(!failure.in_backward);
    CHECK((mentions(failure, "The forward pass is at fault") && mentions(failure, "Check the data")));
    // A loop that catches the error and carries on is stopped again and again, and still harms nothing.
    for (int round = 0; round < 2; ++round) require_failure(100, [&] { rig.classify(images, labels); });
    require_equal(network.model.state_dict(), weights);
    require_equal(rig.optimizer.state_dict(), moments);
    CHECK(rig.amp.status().loss_scale == scale);
    rig.classify(randn({6, 3, 8, 8}), labels);
    CHECK(!rig.amp.status().last_step_skipped);
  });
}

TEST_CASE("A fault planted in any layer is located there, forward and backward", "[amp][device]") {
  const std::string pass = GENERATE("forward", "backward");
  for_each_setup([&](const Setup& setup) {
    for (const auto& entry : FaultyNetwork().faults) {
      const std::string& path = entry.first;
      FaultyNetwork network;
      *network.faults[path] = pass;
      Rig rig(setup, network.model, {}, {.initial_scale = 4, .min_scale = 1, .diagnose_after = 2});
      const NotFinite failure = require_failure(12, [&] { rig.classify(randn({6, 3, 8, 8}), randint(0, 4, {6})); });
      CAPTURE(pass, path, failure.what());
      CHECK(failure.layer == path);
      CHECK(failure.in_backward == (pass == "backward"));
      CHECK(failure.op == "div");
    }
  });
}

TEST_CASE("A weight that overflows its own layer is found there, and one that is NaN is named", "[amp][device]") {
  const Setup setup{Level::O2, DType::Float16, GENERATE(false, true)};
  for (const std::string name : {"0.weight", "1.weight", "3.0.weight", "3.1.weight", "7.weight"}) {
    for (const double value : {6e4, std::nan("")}) {
      manual_seed(0);
      FaultyNetwork network;
      Rig rig(setup, network.model, {}, setup.options());
      StateDict state = network.model.state_dict();
      state[name].fill_(value);
      network.model.load_state_dict(state);
      const NotFinite failure = require_failure(16, [&] { rig.classify(randn({6, 3, 8, 8}), randint(0, 4, {6})); });
      CAPTURE(name, value, failure.what());
      CHECK(failure.layer + ".weight" == name);
      CHECK(mentions(failure, std::isnan(value) ? name + " was not finite" : "outgrew FP16"));
    }
  }
}

TEST_CASE("An infinity that does no harm is not blamed", "[amp][device]") {
  struct Masked : Module {
    Linear& scores = add("scores", Linear(4, 4));
    Faulty<Identity>& last = add("last", Faulty<Identity>({}));
    Tensor forward(const Tensor& x) override { return last(softmax(where(x > -1, scores(x), -INFINITY), 1)); }
  } model;
  *model.last.fault = "forward";
  // Fine-tuning often runs in eval mode.
  model.train(GENERATE(true, false));
  Rig rig({Level::O1, DType::Float16, true}, model);
  CHECK(require_failure(16, [&] { rig.descend(row({1, 2, -3, 4}), scalar(1)); }).layer == "last");
}

TEST_CASE("Bad batches now and then are skipped and logged, and cost no diagnosis", "[amp][device]") {
  Rig rig({Level::O2}, dot_product({1}), {}, {.initial_scale = 1024, .growth_interval = 2, .diagnose_after = 2});
  auto step = capture(
      [&](const Tensor& x, const Tensor& factor) { take_step(rig.amp, amplify_gradient(sum(rig.model(x)), factor)); });
  for (const auto& [input, factor] : {std::pair{1.0, 1.0},
                                      {std::nan(""), 1.0},
                                      {1.0, HUGE_VAL},
                                      {1.0, 1.0},
                                      {1.0, 1.0},
                                      {HUGE_VAL, 1.0},
                                      {1.0, 1.0}}) {
    step(row({input}), scalar(factor));
  }
  std::vector<std::tuple<std::int64_t, Kind, double>> events;
  for (const AmpEvent& event : rig.amp.take_events()) events.emplace_back(event.step, event.kind, event.loss_scale);
  CHECK(events == decltype(events){{2, Kind::BadLoss, 1024},
                                   {3, Kind::Overflow, 512},
                                   {5, Kind::ScaleRaised, 1024},
                                   {6, Kind::BadLoss, 1024}});
  CHECK(rig.amp.take_events().empty());
  CHECK(step.recordings() == 1);
}

TEST_CASE("A layer that overflows is pinned to FP32, and stays so after resuming", "[amp][device]") {
  const Setup setup{GENERATE(Level::O1, Level::O2, Level::O3), DType::Float16, GENERATE(false, true)};
  const auto build = [] {
    manual_seed(0);
    Sequential model(Linear(4, 8), Linear(8, 8), BatchNorm1d(8), Linear(8, 2));
    StateDict state = model.state_dict();
    state["1.weight"].mul_(5000);
    model.load_state_dict(state);
    return model;
  };
  // FP16 could not hold this layer's variance either.
  const AmpOptions options{.float_norms = true, .initial_scale = 1024, .pin_overflows = true};
  Rig rig(setup, build(), {.lr = 0.1}, options);
  const Tensor x = 100 * randn({32, 4});
  const Tensor labels = (x.select(1, 0) > 0).to(DType::Int64);
  REQUIRE(!failure_within(60, [&] { rig.classify(x, labels); }));
  CHECK(rig.classify(x, labels).item() < 0.5);
  std::vector<std::string> pinned;
  for (const AmpEvent& event : rig.amp.take_events()) {
    if (event.kind == Kind::Pinned) pinned.push_back(event.layer);
  }
  CHECK(pinned == std::vector<std::string>{"1"});

  Sequential later = build();
  Rig(setup, later, {}, options).amp.load_state_dict(rig.amp.state_dict());
  CHECK(later[1](later[0](x)).dtype() == DType::Float32);
  CHECK(later[0](x).dtype() == DType::Float16);
}

TEST_CASE("Parts of a model take their own precision", "[amp][device]") {
  Rig rig({Level::O2, DType::Float16, true},
          Sequential(Linear(4, 4), Sequential(Linear(4, 4), ReLU()), Linear(4, 4), Linear(4, 2)), {.lr = 0.1},
          {.float_layers = {"1"}, .initial_scale = 8});
  set_precision(rig.model.at("2"), Level::O1, {.half = DType::BFloat16});
  std::vector<DType> types;
  for (const auto& op : rig.amp.inspect([&] { rig.descend(randn({5, 4}), scalar(1)); }).ops) {
    if (op.name == "linear" || op.name == "relu") types.push_back(op.dtype);
  }
  CHECK(types == std::vector{DType::Float16, DType::Float32, DType::Float32, DType::BFloat16, DType::Float16});
  throws_with([&] { Amp(rig.model, rig.optimizer, Level::O2, {.float_layers = {"1.7"}}); }, {"1.7", "no such layer"});
}

TEST_CASE("The numerics report gives ranges, underflow and idle parameters", "[amp][device]") {
  struct Network : Module {
    Linear& used = add("used", dot_product({2, 0}));
    Linear& unused = add("unused", Linear(1, 1, {.bias = false}));
    Linear& forgotten = add("forgotten", dot_product({1}));
    Tensor forward(const Tensor& x) override { return forgotten(used(x)); }
  } model;
  SGD optimizer({model.used.weight(), model.unused.weight()}, {.lr = 0.1});
  Amp amp(model, optimizer, Level::O0);
  // Several chunks of the measuring kernel. A quarter of the gradients each: zero, underflowing, subnormal and normal.
  constexpr std::int64_t kRows = 10000;
  const Tensor factors = (zeros({kRows, 4}) + tensor({0.0, 1e-9, -1e-6, 1.0})).reshape({-1, 1});
  const Tensor x = (arange(4 * kRows) - 100).unsqueeze(1) * ones({1, 2});
  auto step = capture([&] { take_step(amp, sum(model(x) * factors)); });
  const NumericsReport report = amp.inspect([&] { step(); });

  const NumericsReport::Op& first = report.ops.at(0);
  CHECK((first.layer == "used" && first.name == "linear" && first.dtype == DType::Float32));
  CHECK((first.output.lowest == -200 && first.output.highest == 2 * (4 * kRows - 101) && first.output.zeros == 1));
  const ValueRange& gradient = first.gradient;
  CHECK(std::vector{gradient.count, gradient.zeros, gradient.subnormal, gradient.underflowing} ==
        std::vector{4 * kRows, kRows, 2 * kRows, kRows});
  REQUIRE(report.parameters.size() == 3);
  CHECK(report.parameters[0].changed == true);
  const std::string text = to_string(report);
  CHECK_THAT(text, Catch::Matchers::Contains("unused.weight got no gradient") &&
                       Catch::Matchers::Contains("forgotten.weight never changed"));
  CHECK(text.find("\nused.weight") == std::string::npos);
}

TEST_CASE("L5: softmax before cross-entropy gets a warning", "[amp][device]") {
  std::vector<std::string> warnings;
  set_warning_handler([&](const std::string& text) { warnings.push_back(text); });
  const Tensor logits = row({10, 0, 0, 0, 0});
  const Tensor label = tensor({0});
  require_values(cross_entropy(logits, label), {0.00018158}, 1e-3);
  nll_loss(log_softmax(logits, 1), label);
  CHECK(warnings.empty());
  for (int i = 0; i < 2; ++i) require_values(cross_entropy(softmax(logits, 1), label), {0.905}, 1e-3);
  set_warning_handler(nullptr);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], Catch::Matchers::Contains("softmax is applied twice"));
}

namespace {

/// Gives `attend` its input times 300.
struct Attending : Module {
  explicit Attending(std::function<Tensor(const Tensor&)> function) : attend(std::move(function)) {
    scale.load_state_dict({{"weight", 300 * (arange(8) == arange(8).unsqueeze(1)).to(DType::Float32)}});
  }
  Tensor forward(const Tensor& x) override { return attend(scale(x)); }

  Linear& scale = add("scale", Linear(8, 8, {.bias = false}));
  std::function<Tensor(const Tensor&)> attend;
};

}  // namespace

TEST_CASE("An inspected step fuses written-out attention, whose scores would overflow FP16", "[amp][device]") {
  const bool reads_scores = GENERATE(false, true);
  const auto attend = [=](const Tensor& q) {
    const Tensor scores = matmul(q, q.transpose(1, 2));
    return reads_scores ? tanh(scores) : matmul(softmax(scores, -1), q);
  };
  Rig rig({Level::O2}, Attending(attend), {.lr = 0}, {.loss_scale = 1});
  const Tensor x = randn({2, 3, 8}) * (reads_scores ? 1e-3 : 1);
  const auto step = [&] { return take_step(rig.amp, mean(rig.model(x))); };
  const Tensor usual = step();
  Tensor inspected;
  const NumericsReport report = rig.amp.inspect([&] { inspected = step(); });
  require_close(inspected, usual, 1e-3);
  CHECK(rig.amp.status().skipped_steps == 0);
  const auto product = std::ranges::find(report.ops, "matmul", &NumericsReport::Op::name);
  REQUIRE(product != report.ops.end());
  CHECK(product->output.count == (reads_scores ? 2 * 3 * 3 : 2 * 3 * 8));
  CHECK(product->output.not_finite == 0);
}

TEST_CASE("A mask's infinities are blamed only for a row that they fill", "[amp][device]") {
  const bool is_written_out = GENERATE(false, true);
  const bool overflows = !is_written_out || GENERATE(false, true);
  const Tensor visible = arange(3) < tensor({2, overflows ? 1 : 0}).reshape({2, 1, 1});
  const auto attend = [&](const Tensor& q) {
    if (!is_written_out) return scaled_dot_product_attention(q, q, q, {visible});
    return matmul(softmax(where(visible, matmul(q, q.transpose(1, 2)), -INFINITY), -1), q);
  };
  Rig rig({Level::O2}, Attending(attend), {.lr = 0}, {.loss_scale = 1});
  const Tensor x = (rand({2, 3, 8}) + 1) * (overflows ? 1e3 : 1e-3);
  const NotFinite failure = require_failure(30, [&] { rig.descend(x, scalar(1)); });
  INFO(failure.what());
  CHECK(mentions(failure, "outgrew FP16") == overflows);
  CHECK(mentions(failure, "in layer scale") == overflows);
  CHECK(mentions(failure, "masked entirely") == !overflows);
}

}  // namespace halftone::test
