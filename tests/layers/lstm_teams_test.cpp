// The persistent kernel against the step-by-step route, which lstm_test.cpp holds to PyTorch: emulated, and on a GPU.
#include <list>
#include <random>

#include "layers/rnn/route.h"
#include "layers/rnn/sequence_block.h"
#include "layers/rnn/team_block.h"
#include "tests/support/compare.h"
#include "tests/support/emulated_gpu.h"

namespace halftone::test {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

LstmShape shape_of(int steps, int batch, int hidden, int directions, DType dtype, bool batch_first = false) {
  return {steps, batch, hidden, directions, batch_first ? 1 : batch, batch_first ? steps : 1, dtype};
}

/// The host memory of one pass. The same seed gives the same inputs, and results start as NaN.
class HostOperands {
 public:
  HostOperands(const LstmShape& shape, bool has_options) : shape_(shape), has_options_(has_options) {}

  void fill(LstmForward& pass) {
    fill_shared(pass);
    pass.projected = input(slots() * kGates, DType::Float32).as<float>();
    pass.output = result(slots(), shape_.dtype);
    pass.final_hidden = result(states(), shape_.dtype);
    pass.final_cell = result(states(), DType::Float32).as<float>();
    if (!has_options_) return;
    for (int each = 0; each < shape_.directions; ++each) {
      pass.biases[each][0] = input(kGates * shape_.hidden, DType::Float32);
      pass.biases[each][1] = input(kGates * shape_.hidden, shape_.dtype);
    }
    pass.initial = {input(states(), DType::Float32), input(states(), DType::BFloat16)};
    pass.gates = result(slots() * kGates, shape_.dtype);
    pass.earlier_hidden = result(slots(), shape_.dtype);
    pass.earlier_cell = result(slots(), DType::Float32).as<float>();
  }

  void fill(LstmBackward& pass) {
    fill_shared(pass);
    pass.gates = input(slots() * kGates, shape_.dtype);
    pass.earlier_cell = input(slots(), DType::Float32).as<float>();
    pass.final_grad.hidden = input(states(), shape_.dtype);
    pass.gate_grads = result(slots() * kGates, shape_.dtype);
    pass.gate_grad_sums = sums_ = result(states() * kGates, DType::Float32).as<float>();
    pass.initial_hidden_grad = result(states(), DType::Float32).as<float>();
    pass.initial_cell_grad = result(states(), DType::Float32).as<float>();
    if (!has_options_) return;
    pass.output_grad = input(slots(), shape_.dtype);
    pass.final_grad.cell = input(states(), DType::Float32);
  }

  char* allocate(int64_t bytes) {
    std::vector<char>& memory = buffers_.emplace_back(bytes, static_cast<char>(0xFF));
    return memory.data();
  }
  std::vector<std::span<const char>> memory() const { return {buffers_.begin(), buffers_.end()}; }

  std::vector<Tensor> results() const {
    std::vector<Tensor> all;
    for (const auto& [output, count] : results_) {
      const Tensor values = from_memory(output.data, output.dtype, {count});
      all.push_back(output.data != sums_ ? values : sum(values.reshape({shape_.directions, shape_.batch, -1}), {1}));
    }
    return all;
  }

 private:
  int64_t states() const { return int64_t{shape_.directions} * shape_.batch * shape_.hidden; }
  int64_t slots() const { return states() * shape_.steps; }

  void fill_shared(LstmOperands& pass) {
    static_cast<LstmShape&>(pass) = shape_;
    for (int each = 0; each < shape_.directions; ++each) {
      pass.weights[each] = input(kGates * shape_.hidden * shape_.hidden, shape_.dtype, 2 / std::sqrt(shape_.hidden));
    }
    if (!has_options_) return;
    for (int i = 0; i < shape_.batch; ++i) lengths_.push_back(shape_.steps - i % (shape_.steps + 1));
    pass.lengths = lengths_.data();
  }

  Input input(int64_t count, DType dtype, double bound = 1) {
    const Output values{allocate(count * size_of(dtype)), dtype};
    std::uniform_real_distribution<float> draw(-1, 1);
    for (int64_t i = 0; i < count; ++i) values.set(i, bound * draw(random_));
    return values.input();
  }

  Output result(int64_t count, DType dtype) {
    return results_.emplace_back(Output{allocate(count * size_of(dtype)), dtype}, count).first;
  }

  LstmShape shape_;
  bool has_options_;
  std::minstd_rand random_;
  std::list<std::vector<char>> buffers_;
  std::vector<std::pair<Output, int64_t>> results_;
  std::vector<int> lengths_;
  float* sums_ = nullptr;
};

template <class Pass>
std::vector<Tensor> step_by_step(const LstmShape& shape, bool has_options) {
  HostOperands operands(shape, has_options);
  Recurrence<Pass> recurrence;
  operands.fill(recurrence.pass);
  const GemmProblem& product = recurrence.product.problem = step_product(shape, Pass::kIsBackward);
  recurrence.scratch = operands.allocate(step_scratch_bytes(product));
  recurrence.cpu();
  return operands.results();
}

template <class Pass>
std::vector<Tensor> emulated(const LstmShape& shape, bool has_options, const Teams& teams) {
  HostOperands operands(shape, has_options);
  TeamLaunch<Pass> launch{{}, teams, 0, operands.allocate(teams.workspace_bytes())};
  operands.fill(launch.pass);
  if (teams.scope == TeamScope::Grid) std::fill_n(launch.workspace, teams.boards_offset(0), 0);
  if (teams.scope == TeamScope::Sequence) {
    visit_sequence_variant(shape.dtype, teams.units, [&]<class T>(T* /*type*/, auto units) {
      EmulatedGpu::run({teams.count, kGates * teams.units, 1, teams.shared_bytes, operands.memory(), 1},
                       [&] { SequenceBlock<EmulatedGpu, T, decltype(units)::value>(launch.pass).run(launch.pass); });
    });
    return operands.results();
  }
  for (; launch.first_team < teams.count; launch.first_team += teams.per_launch) {
    const EmulatedLaunch grid{teams.blocks_from(launch.first_team),
                              kTeamThreads,
                              teams.scope == TeamScope::Cluster ? teams.blocks : 1,
                              teams.shared_bytes,
                              operands.memory(),
                              static_cast<unsigned>(teams.shared_bytes)};
    visit_team_variant(launch, [&]<class T>(T* /*type*/, auto tiles, auto columns) {
      EmulatedGpu::run(grid, [&] {
        run_team_block<EmulatedGpu, Pass, T, decltype(tiles)::value, decltype(columns)::value>(launch);
      });
    });
  }
  return operands.results();
}

/// Of every way whose name starts with `wanted`.
template <class Pass>
void check_emulated(const LstmShape& shape, bool has_options, const Card& card, const std::string& wanted) {
  const std::vector<Tensor> expected = step_by_step<Pass>(shape, has_options);
  int ways = 0;
  for (const NamedTeams& way : ways_to_divide(shape, Pass::kIsBackward, card)) {
    if (!way.name.starts_with(wanted)) continue;
    ++ways;
    const std::vector<Tensor> results = emulated<Pass>(shape, has_options, way.teams);
    for (std::size_t index = 0; index < results.size(); ++index) {
      INFO((Pass::kIsBackward ? "backward, " : "forward, ")
           << way.name << ", hidden " << shape.hidden << ", result " << index);
      require_close(results[index], expected[index], 2 * rounding_error(shape.dtype));
    }
  }
  REQUIRE(ways > 0);
}

void check_both_passes(const LstmShape& shape, bool has_options, const std::string& wanted,
                       const Card& card = kAbsentH100) {
  check_emulated<LstmForward>(shape, has_options, card, wanted);
  check_emulated<LstmBackward>(shape, has_options, card, wanted);
}

/// A layer with lengths and a state, from inputs that are drawn on the CPU.
StateDict results_on(Device device, const LstmShape& shape) {
  std::vector<Tensor> leaves;
  const auto leaf = [&](const Shape& sizes, double deviation = 1) {
    const Tensor values = randn(sizes, {.device = Device::CPU}) * deviation;
    return leaves.emplace_back(values.to(shape.dtype).to(device).set_requires_grad());
  };
  manual_seed(5);
  const int64_t units = shape.hidden;
  std::vector<LSTMWeights> weights;
  for (int each = 0; each < shape.directions; ++each) {
    weights.push_back({leaf({4 * units, 8}, 0.3), leaf({4 * units, units}, 1 / std::sqrt(units)), leaf({4 * units})});
  }
  const Tensor x = leaf({shape.steps, shape.batch, 8});
  const LSTMState initial{leaf({shape.directions, shape.batch, units}), leaf({shape.directions, shape.batch, units})};
  const Tensor lengths = clamp(randint(0, 2 * shape.steps, {shape.batch}, {.device = Device::CPU}), 1, shape.steps);
  const LSTMResult result =
      lstm(x, weights, initial, lengths.to(DType::Int64), {.bidirectional = shape.directions == 2});
  (sum(sin(3 * result.output)) + sum(result.state.hidden * result.state.cell)).backward();
  StateDict results{{"output", result.output}, {"hidden", result.state.hidden}, {"cell", result.state.cell}};
  for (std::size_t index = 0; index < leaves.size(); ++index)
    results["gradient " + std::to_string(index)] = leaves[index].grad();
  return results;
}

/// In FP64, from the layer's own hidden values and its own gates' gradients. The latter are the gradient of a weight_ih
/// that is fed a one-hot row for each step and sequence.
void check_hidden_weight_gradient(const LstmShape& shape) {
  const int64_t units = shape.hidden;
  const int64_t slots = int64_t{shape.steps} * shape.batch;
  const auto values = [&](const Shape& sizes, double deviation) { return (randn(sizes) * deviation).to(shape.dtype); };
  const LSTMWeights weights{values({4 * units, slots}, 1).set_requires_grad(),
                            values({4 * units, units}, 1 / std::sqrt(units)).set_requires_grad()};
  const Tensor x = (arange(slots).reshape({shape.steps, shape.batch, 1}) == arange(slots)).to(shape.dtype);
  const LSTMState initial{values({1, shape.batch, units}, 1), values({1, shape.batch, units}, 1)};
  const Tensor output = lstm(x, {weights}, initial).output;
  sum(sin(3 * output)).backward();

  const auto earlier = cat({initial.hidden, output.detach()}).to_vector<double>();
  const auto gate_grads = weights.weight_ih.grad().to_vector<double>();
  std::vector<double> expected;
  for (int64_t row = 0; row < 4 * units; ++row) {
    double* const sums = &*expected.insert(expected.end(), units, 0);
    for (int64_t slot = 0; slot < slots; ++slot) {
      const double grad = gate_grads[row * slots + slot];
      const double* const hidden = &earlier[slot * units];
      for (int64_t unit = 0; unit < units; ++unit) sums[unit] += grad * hidden[unit];
    }
  }
  require_values(weights.weight_hh.grad(), expected, rounding_error(shape.dtype));
}

std::set<std::string> route_names(const LstmShape& shape, bool with_library) {
  std::set<std::string> names;
  if (with_library) names.insert("steps");
  for (const bool is_backward : {false, true}) {
    for (const NamedTeams& way : ways_to_divide(shape, is_backward, *target_card(Device::CUDA))) names.insert(way.name);
  }
  return names;
}

void check_routes_on_gpu(const LstmShape& shape, bool with_library, const std::string& checked_apart = {}) {
  const StateDict expected = results_on(Device::CPU, shape);
  for (const std::string& name : route_names(shape, with_library)) {
    const ScopedValue forced(settings().lstm_route, name);
    const StateDict results = results_on(Device::CUDA, shape);
    for (const auto& [role, values] : results) {
      INFO(name << ", hidden " << shape.hidden << ", " << name_of(shape.dtype) << ", " << role);
      if (role != checked_apart) require_close(values, expected.at(role), 6 * rounding_error(shape.dtype));
    }
    require_equal(results_on(Device::CUDA, shape), results);
  }
}

}  // namespace

TEST_CASE("The emulated persistent kernel agrees with the step-by-step route", "[layers][lstm][host]") {
  SECTION("teams of one block") {
    check_both_passes(shape_of(4, 11, 24, 2, DType::Float16), true, "block");
    check_both_passes(shape_of(1, 1, 8, 1, DType::BFloat16), false, "block");
  }
  SECTION("a block for each sequence") {
    check_both_passes(shape_of(10, 11, 24, 2, DType::Float16), true, "sequence");
    check_both_passes(shape_of(5, 3, 64, 2, DType::Float16, true), true, "sequence");
    check_both_passes(shape_of(1, 1, 40, 1, DType::BFloat16), false, "sequence");
  }
  SECTION("every way for a size that fills no block") {
    check_both_passes(shape_of(5, 10, 72, 1, DType::Float16, true), true, "");
  }
  SECTION("two directions, in several launches on a small card") {
    check_both_passes(shape_of(3, 17, 40, 2, DType::BFloat16), true, "grid", {80, 4, 64 << 10, false, false, true});
  }
  SECTION("weights in shared memory") {
    const LstmShape shape = shape_of(3, 2, 296, 1, DType::Float16);
    for (const NamedTeams& way : ways_to_divide(shape, false, kAbsentH100)) {
      if (way.teams.units == 64) REQUIRE(way.teams.slice_chunks * way.teams.tiles > kHeldTiles);
    }
    check_both_passes(shape, false, "cluster 64");
  }
}

// These take a minute, so they run only when asked for by their tag.
TEST_CASE("The emulated persistent kernel takes large layers", "[.][lstm-large][host]") {
  check_both_passes(shape_of(6, 19, 256, 2, DType::Float16), true, "");
  check_both_passes(shape_of(3, 16, 1024, 1, DType::Float16), true, "");
  check_both_passes(shape_of(2, 9, 2048, 1, DType::BFloat16), true, "grid 16x16");
}

TEST_CASE("An H100 holds the weights of up to 2,112 units on chip", "[layers][lstm][host]") {
  const auto nearest_reach = [](int hidden, bool is_backward) {
    const auto ways = ways_to_divide(shape_of(9, 64, hidden, 1, DType::Float16), is_backward, kAbsentH100);
    return ways.empty() ? "none" : ways.front().name.substr(0, ways.front().name.find(' '));
  };
  for (const bool is_backward : {false, true}) {
    CHECK(nearest_reach(64, is_backward) == "block");
    CHECK(nearest_reach(72, is_backward) == "cluster");
    CHECK(nearest_reach(448, is_backward) == "cluster");
    CHECK(nearest_reach(2112, is_backward) == "grid");
    CHECK(nearest_reach(2120, is_backward) == "none");
  }
}

TEST_CASE("Every LSTM route on the GPU agrees with the CPU, and repeats itself exactly", "[layers][lstm][gpu]") {
  check_routes_on_gpu(shape_of(26, 32, 32, 2, DType::Float16), true);
  check_routes_on_gpu(shape_of(27, 5, 50, 2, DType::BFloat16), true);
  check_routes_on_gpu(shape_of(40, 21, 70, 2, DType::BFloat16), true);
  check_routes_on_gpu(shape_of(33, 64, 256, 1, DType::Float16), true);
  check_routes_on_gpu(shape_of(9, 70, 1024, 2, DType::Float16), true);
  check_routes_on_gpu(shape_of(9, 70, 2048, 1, DType::Float16), true);
  // Over so few rows, the CPU is no reference for weight_hh's gradient: with the units in reverse order, its own result
  // moves by 12 roundings. The next test checks that gradient.
  check_routes_on_gpu(shape_of(5, 9, 2048, 1, DType::Float16), true, "gradient 1");
}

TEST_CASE("The gradient of a wide LSTM's weight_hh is its gates' gradients times its hidden values",
          "[layers][lstm][device]") {
  const LstmShape shape = shape_of(5, 9, 2048, 1, DType::Float16);
  if (default_device() == Device::CPU) return check_hidden_weight_gradient(shape);
  for (const std::string& name : route_names(shape, true)) {
    INFO(name);
    const ScopedValue forced(settings().lstm_route, name);
    check_hidden_weight_gradient(shape);
  }
}

TEST_CASE("The LSTM's sequences share memory safely", "[layers][lstm][gpu][shared-memory]") {
  for (const int hidden : {24, 64}) {
    const LstmShape shape = shape_of(6, 3, hidden, 2, DType::Float16);
    const ScopedValue<std::string> forced(settings().lstm_route, "sequence");
    require_close(results_on(Device::CUDA, shape), results_on(Device::CPU, shape), 6 * rounding_error(shape.dtype));
  }
}

TEST_CASE("The LSTM's teams share memory safely", "[layers][lstm][gpu][shared-memory]") {
  check_routes_on_gpu(shape_of(4, 11, 24, 2, DType::Float16), false);
  check_routes_on_gpu(shape_of(4, 10, 296, 1, DType::Float16), false);
}

}  // namespace halftone::test
