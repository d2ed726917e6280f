#include "tests/support/steps.h"

namespace halftone::test {
namespace {

/// The cases of scripts/fixtures/lstm.py.
const std::map<std::string, LSTMOptions> kRecordedCases = {
    {"plain", {}},
    {"smallest", {}},
    {"odd", {}},
    {"no_bias", {.bias = false}},
    {"layers", {.num_layers = 3}},
    {"batch_first", {.batch_first = true}},
    {"bidirectional", {.bidirectional = true}},
    {"lengths", {}},
    {"everything", {.num_layers = 2, .batch_first = true, .bidirectional = true}}};

Tensor optional(const StateDict& tensors, const std::string& name) {
  return tensors.contains(name) ? tensors.at(name) : Tensor();
}

StateDict named(const LSTMResult& result) {
  return {{"output", result.output}, {"hidden", result.state.hidden}, {"cell", result.state.cell}};
}

/// A case's inputs and weights as leaves, and the checks of what is computed from them.
class Recorded {
 public:
  explicit Recorded(const std::string& name) : tensors_(with_prefix(fixture("lstm"), name + "/")) {}

  StateDict group(const std::string& role) const { return with_prefix(tensors_, role + "/"); }
  Tensor lengths() const { return optional(tensors_, "lengths"); }
  LSTMState state() const { return {optional(leaves, "hidden"), optional(leaves, "cell")}; }

  void take(const std::string& role, const std::function<DType(const std::string&)>& dtype_of) {
    for (const auto& [name, values] : group(role)) leaves[name] = copy_of(values, dtype_of(name)).set_requires_grad();
  }
  void take_parameters(Module& module) {
    module.load_state_dict(group("weights"));
    for (const auto& [name, parameter] : module.named_parameters()) leaves[name] = parameter;
  }

  std::vector<LSTMWeights> weights() const {
    std::vector<LSTMWeights> all;
    for (const auto& [suffix, unused] : with_prefix(leaves, "weight_ih")) {
      all.push_back({leaves.at("weight_ih" + suffix), leaves.at("weight_hh" + suffix),
                     optional(leaves, "bias_ih" + suffix), optional(leaves, "bias_hh" + suffix)});
    }
    return all;
  }

  /// `rounding` is that of the coarsest type on the way.
  void check(const StateDict& results, double rounding) const {
    Tensor loss = zeros({});
    for (const auto& [name, upstream] : group("upstream"))
      loss = loss + sum(results.at(name) * copy_of(upstream, DType::Float32));
    loss.backward();
    const double tolerance = std::max(6 * rounding, 4e-6);
    for (const auto& [name, expected] : group("out")) {
      INFO("result " << name);
      require_close(results.at(name), expected, tolerance);
    }
    REQUIRE(group("grad").size() == leaves.size());
    for (const auto& [name, expected] : group("grad")) {
      INFO("gradient of " << name);
      require_close(leaves.at(name).grad(), expected, tolerance);
    }
  }

  StateDict leaves;

 private:
  StateDict tensors_;
};

DType fp32(const std::string& /*name*/) { return DType::Float32; }

LSTMWeights random_weights(std::int64_t features, std::int64_t hidden) {
  const auto draw = [hidden](const Shape& shape) {
    return ((2 * rand(shape) - 1) / std::sqrt(hidden)).to(DType::Float16).to(DType::Float32).set_requires_grad();
  };
  return {draw({4 * hidden, features}), draw({4 * hidden, hidden}), draw({4 * hidden}), draw({4 * hidden})};
}

/// The outputs for one sequence [steps, 1, features], from the definition.
std::vector<double> outputs_in_fp64(const Tensor& input, const LSTMWeights& weights) {
  const auto x = input.to_vector<double>();
  const auto ih = weights.weight_ih.to_vector<double>();
  const auto hh = weights.weight_hh.to_vector<double>();
  const auto first_bias = weights.bias_ih.to_vector<double>();
  const auto second_bias = weights.bias_hh.to_vector<double>();
  const std::int64_t features = input.size(2);
  const std::int64_t units = weights.weight_hh.size(1);
  std::vector<double> hidden(units);
  std::vector<double> cell(units);
  std::vector<double> outputs;
  for (std::int64_t step = 0; step < input.size(0); ++step) {
    std::vector<double> gates = first_bias;
    for (std::int64_t row = 0; row < 4 * units; ++row) {
      gates[row] += second_bias[row];
      for (std::int64_t i = 0; i < features; ++i) gates[row] += ih[row * features + i] * x[step * features + i];
      for (std::int64_t i = 0; i < units; ++i) gates[row] += hh[row * units + i] * hidden[i];
    }
    for (std::int64_t i = 0; i < units; ++i) {
      const auto open = [&](int gate) { return 1 / (1 + std::exp(-gates[gate * units + i])); };
      cell[i] = open(1) * cell[i] + open(0) * std::tanh(gates[2 * units + i]);
      hidden[i] = open(3) * std::tanh(cell[i]);
    }
    outputs.insert(outputs.end(), hidden.begin(), hidden.end());
  }
  return outputs;
}

}  // namespace

TEST_CASE("An LSTM gives PyTorch's results and gradients for any mix of types", "[layers][lstm][device]") {
  for (const auto& [name, options] : kRecordedCases) {
    for (std::size_t mix = 0; mix < 27; ++mix) {
      const DType weight_type = kFloatTypes[mix % 3];
      const DType input_type = kFloatTypes[mix / 3 % 3];
      const DType state_type = kFloatTypes[mix / 9];
      if (name != "everything" && mix % 13 != 0) continue;
      INFO(name << ": weights " << name_of(weight_type) << ", input " << name_of(input_type) << ", state "
                << name_of(state_type));
      Recorded given(name);
      given.take("weights", [&](const std::string&) { return weight_type; });
      given.take("in", [&](const std::string& role) { return role == "input" ? input_type : state_type; });
      const LSTMResult result = lstm(given.leaves["input"], given.weights(), given.state(), given.lengths(), options);
      REQUIRE(result.output.dtype() == weight_type);
      REQUIRE(result.state.hidden.dtype() == weight_type);
      REQUIRE(result.state.cell.dtype() == DType::Float32);
      // A gradient passes through its tensor's type on the way.
      given.check(named(result),
                  std::max({rounding_error(weight_type), rounding_error(input_type), rounding_error(state_type)}));
    }
  }
}

TEST_CASE("The LSTM modules take PyTorch's parameters at every level", "[layers][lstm][device]") {
  const Level level = GENERATE(Level::O0, Level::O1, Level::O2, Level::O3);
  const DType computed = level == Level::O0 ? DType::Float32 : DType::Float16;
  SECTION("LSTM") {
    Recorded given("everything");
    Rig rig({level}, LSTM(3, 7, kRecordedCases.at("everything")), {.lr = 0.1});
    given.take_parameters(rig.model);
    given.take("in", fp32);
    const LSTMResult result = rig.model(given.leaves["input"], given.state(), given.lengths());
    REQUIRE(result.output.dtype() == computed);
    given.check(named(result), rounding_error(computed));
  }
  SECTION("LSTMCell") {
    Recorded given("cell");
    Rig rig({level}, LSTMCell(5, 11), {.lr = 0.1});
    given.take_parameters(rig.model);
    given.take("in", fp32);
    LSTMState state;
    for (int step = 0; step < 3; ++step) state = rig.model(given.leaves["input"].select(0, step), state);
    REQUIRE(state.hidden.dtype() == computed);
    given.check({{"hidden", state.hidden}, {"cell", state.cell}}, rounding_error(computed));
  }
}

TEST_CASE("L4: half input with an FP32 state, and gradients in eval mode", "[layers][lstm][device]") {
  const Level level = GENERATE(Level::O0, Level::O1, Level::O2, Level::O3);
  LSTM module(1, 1, {.bias = false});
  module.load_state_dict({{"weight_ih_l0", full({4, 1}, 0.5)}, {"weight_hh_l0", full({4, 1}, 0.5)}});
  const Rig rig({level}, module, {.lr = 0.1});
  module.eval();
  const Tensor x = ones({2, 1, 1}, {.dtype = DType::Float16, .requires_grad = true});
  const LSTMResult result = module(x, {zeros({1, 1, 1}), zeros({1, 1, 1})});
  const Tolerance tolerance(0, level == Level::O0 ? 1e-5 : 2e-4);
  require_values(result.output, {0.17427, 0.30906}, tolerance);
  require_values(result.state.cell, {0.52412}, tolerance);
  sum(result.output.select(0, 0)).backward();
  require_values(x.grad(), {0.20446, 0}, {0, 2e-4});
}

TEST_CASE("An LSTM ignores what lies past a sequence's length", "[layers][lstm][device]") {
  const DType dtype = GENERATE(from_range(kFloatTypes));
  Recorded given("lengths");
  given.take("weights", [&](const std::string&) { return dtype; });
  given.take("in", fp32);
  const Tensor lengths = copy_of(given.lengths(), DType::Int32);
  const Tensor x = where((arange(6).unsqueeze(1) < lengths).unsqueeze(2), given.leaves["input"], NAN);
  given.check(named(lstm(x, given.weights(), given.state(), lengths)), rounding_error(dtype));

  const LSTMResult none = lstm(x, given.weights(), given.state(), zeros_like(lengths));
  require_equal(none.output, zeros({6, 4, 8}));
  require_equal(none.state.hidden, given.leaves["hidden"]);
  require_equal(none.state.cell, given.leaves["cell"]);
}

TEST_CASE("An LSTM takes no steps, no sequences, and scattered tensors", "[layers][lstm][device]") {
  const DType dtype = GENERATE(DType::Float32, DType::Float16);
  Recorded given("bidirectional");
  given.take("weights", [&](const std::string&) { return dtype; });
  given.take("in", [&](const std::string&) { return dtype; });
  const LSTMOptions& options = kRecordedCases.at("bidirectional");
  SECTION("no steps") {
    const LSTMResult result = lstm(randn({0, 3, 9}), given.weights(), given.state(), {}, options);
    REQUIRE(result.output.shape() == Shape{0, 3, 16});
    require_equal(result.state.cell, given.leaves["cell"]);
    sum(2 * result.state.hidden).backward();
    require_equal(given.leaves["hidden"].grad(), full({2, 3, 8}, 2));
    require_equal(given.leaves["bias_hh_l0"].grad(), zeros({32}));
  }
  SECTION("no sequences") {
    const LSTMResult result = lstm(randn({7, 0, 9}), given.weights(), {}, {}, options);
    REQUIRE(result.output.shape() == Shape{7, 0, 16});
    sum(result.output).backward();
    require_equal(given.leaves["weight_hh_l0_reverse"].grad(), zeros({32, 8}));
    require_equal(given.leaves["bias_ih_l0"].grad(), zeros({32}));
  }
  SECTION("misaligned or strided") {
    const bool is_strided = GENERATE(false, true);
    Recorded moved = given;
    for (auto& [name, leaf] : moved.leaves) {
      const Tensor flat = cat({full({1}, NAN, {.dtype = dtype}), leaf.flatten()});
      leaf = is_strided ? stack({leaf.detach() * NAN, leaf}, -1).select(-1, 1)
                        : flat.slice(0, 1, flat.numel()).reshape(leaf.shape());
    }
    const auto results = named(lstm(moved.leaves["input"], moved.weights(), moved.state(), {}, options));
    given.check(results, rounding_error(dtype));
  }
}

TEST_CASE("A carried state continues a sequence, and detaching it ends backpropagation", "[layers][lstm][device]") {
  Recorded given("layers");
  given.take("in", fp32);
  LSTM module(5, 6, kRecordedCases.at("layers"));
  given.take_parameters(module);
  const Tensor& x = given.leaves["input"];
  const LSTMResult first = module(x.slice(0, 0, 3), given.state());
  SECTION("attached") {
    const LSTMResult second = module(x.slice(0, 3, 4), first.state);
    given.check(named({cat({first.output, second.output}), second.state}), 0);
  }
  SECTION("detached") {
    const LSTMResult second = module(x.slice(0, 3, 4), first.state.detach());
    require_close(second.state.cell, given.group("out").at("cell"), 4e-6);
    sum(second.output).backward();
    require_equal(x.grad().slice(0, 0, 3), zeros({3, 3, 5}));
    REQUIRE(amin(abs(x.grad().select(0, 3))).item() > 0);
    REQUIRE_FALSE(given.leaves["cell"].grad().defined());
    throws_with([&] { sum(second.state.cell).backward(); }, {"lstm", "second time"});
  }
}

TEST_CASE("An LSTM's dropout acts between layers, in training", "[layers][lstm][device]") {
  manual_seed(1);
  const std::vector weights{random_weights(4, 6), random_weights(6, 6)};
  const Tensor x = randn({5, 3, 4}, {.requires_grad = true});
  const auto output_and_grad = [&](const std::function<Tensor()>& run) {
    manual_seed(2);
    x.clear_grad();
    const Tensor output = run();
    sum(output * output).backward();
    return StateDict{{"output", output}, {"grad", x.grad()}};
  };
  for (const bool training : {true, false}) {
    require_equal(
        output_and_grad([&] { return lstm(x, weights, {}, {}, {.num_layers = 2, .dropout = 0.5}, training).output; }),
        output_and_grad(
            [&] { return lstm(dropout(lstm(x, {weights[0]}).output, 0.5, training), {weights[1]}).output; }));
  }
  LSTM module(4, 6, {.num_layers = 2, .dropout = 0.5});
  REQUIRE(amax(abs(module(x).output - module(x).output)).item() > 0);
  module.eval();
  require_equal(module(x).output, module(x).output);
}

TEST_CASE("FP16's error does not grow over 1,000 steps of long memory", "[layers][lstm][device]") {
  constexpr std::int64_t kUnits = 32;
  manual_seed(3);
  LSTMWeights weights = random_weights(16, kUnits);
  // Forget gates near 0.998, and input gates to match, with which a cell stored in FP16 would stall.
  weights.bias_ih = cat({full({kUnits}, -3), full({kUnits}, 6), zeros({2 * kUnits})});
  const Tensor x = randn({1000, 1, 16}).to(DType::Float16);
  const Tensor exact = tensor(outputs_in_fp64(x, weights)).reshape({1000, 1, kUnits});
  const LSTMWeights halves{weights.weight_ih.to(DType::Float16), weights.weight_hh, weights.bias_ih, weights.bias_hh};
  const Tensor output = lstm(x, {halves}).output;
  REQUIRE(output.dtype() == DType::Float16);
  // Rounding the exact outputs alone gives about 0.4 of this.
  require_close_in_norm(output.slice(0, 900, 1000), exact.slice(0, 900, 1000), rounding_error(DType::Float16));
}

TEST_CASE("A captured LSTM step trains as an eager one does, with new lengths each time", "[layers][lstm][device]") {
  const bool is_checkpointed = GENERATE(false, true);
  const auto train = [&](bool is_captured) {
    manual_seed(4);
    LSTM module(5, 12, {.num_layers = 2, .dropout = 0.2, .bidirectional = true});
    module.set_checkpointed(is_checkpointed);
    Rig rig({Level::O2}, module, AdamOptions{.lr = 0.01}, {.initial_scale = 1024});
    const auto body = [&](const Tensor& x, const Tensor& lengths, const Tensor& cell) {
      const LSTMResult result = module(x, {.cell = cell}, lengths);
      take_step(rig.amp, mse_loss(result.output, full({6, 3, 24}, 0.25)));
      return result.state.cell.detach();
    };
    auto captured = capture(body);
    Tensor cell = randn({4, 3, 12});
    for (int step = 0; step < 4; ++step) {
      const Tensor x = randn({6, 3, 5});
      const Tensor lengths = randint(0, 7, {3});
      cell = is_captured ? captured(x, lengths, cell) : body(x, lengths, cell);
    }
    REQUIRE(rig.amp.status().skipped_steps == 0);
    StateDict state = module.state_dict();
    state["cell"] = cell;
    return state;
  };
  require_equal(train(true), train(false));
}

TEST_CASE("A misused LSTM says what is wrong", "[layers][lstm][device]") {
  LSTM module(4, 6, {.bidirectional = true});
  const Tensor x = randn({5, 3, 4});
  throws_with([&] { module(randn({5, 4})); }, {"lstm", "[steps, batch, features]", "[5, 4]"});
  throws_with([&] { module(randn({5, 3, 7})); }, {"weight_ih_l0", "[24, 4]", "[5, 3, 7]"});
  throws_with([&] { module(x, {randn({1, 3, 6})}); }, {"hidden state", "[1, 3, 6]", "[2, 3, 6]"});
  throws_with([&] { module(x, {.cell = randint(0, 2, {2, 3, 6})}); }, {"cell state", "floating"});
  throws_with([&] { module(x, {}, tensor({1, 2})); }, {"lengths", "[2]", "3 sequence"});
  throws_with([&] { module(x, {}, ones({3})); }, {"lengths", "integer"});
  throws_with([&] { module(x, {}, tensor({1, 6, 2})).output.to_vector(); }, {"length is 6", "5 steps"});
  throws_with([&] { module(x, {}, tensor({1, -1, 2})).output.to_vector(); }, {"length is -1"});
  throws_with([&] { module(randint(0, 2, {5, 3, 4})); }, {"lstm", "input"});
  throws_with([&] { lstm(x, {random_weights(4, 6)}, {}, {}, {.num_layers = 2}); }, {"2 layer", "1 set"});
  throws_with([] { LSTM(4, 0); }, {"LSTM", "positive"});
  throws_with([] { LSTM(4, 4, {.num_layers = 0}); }, {"LSTM", "layers"});
  throws_with([] { LSTM(4, 4, {.dropout = 1.5}); }, {"LSTM", "1.5"});
  LSTMCell cell(4, 6);
  throws_with([&] { cell(x); }, {"LSTMCell", "[batch, 4]", "[5, 3, 4]"});
  throws_with([&] { cell(randn({3, 4}), {randn({2, 6})}); }, {"LSTMCell", "[2, 6]", "[3, 6]"});
}

}  // namespace halftone::test
