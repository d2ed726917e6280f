// Runs each check on every case of the table. `halftone_tests "[ops]" -c conv2d.padded` runs one case.
// scripts/fixtures/table.py describes the fixture.
#include <halftone/halftone.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "core/base/check.h"
#include "core/device/settings.h"
#include "core/module/master.h"
#include "tests/ops/cases.h"
#include "tests/support/catch.h"
#include "tests/support/compare.h"

namespace halftone::test {
namespace {

/// How a tensor lies in memory. Whatever lies around and between its elements spoils a result that reads it.
struct Layout {
  enum class Order : std::uint8_t { RowMajor, ChannelsLast, Reversed };

  const char* name = "contiguous";
  Order order = Order::RowMajor;
  std::int64_t offset = 0;   ///< Of the first element. An odd one defeats vector loads.
  std::int64_t step = 1;     ///< In the innermost dimension.
  std::int64_t row_gap = 0;  ///< After each run of the innermost dimension.
};

constexpr std::array<Layout, 6> kOtherLayouts = {{
    {.name = "misaligned", .offset = 1},
    {.name = "every second element", .offset = 3, .step = 2, .row_gap = 1},
    {.name = "transposed", .order = Layout::Order::Reversed},
    {.name = "channels-last", .order = Layout::Order::ChannelsLast},
    {.name = "misaligned channels-last", .order = Layout::Order::ChannelsLast, .offset = 1},
    {.name = "some channels of a wider tensor", .order = Layout::Order::ChannelsLast, .offset = 8, .row_gap = 8},
}};

Tensor laid_out(const Tensor& values, DType dtype, const Layout& layout) {
  const Shape shape = values.dim() > 0 ? values.shape() : Shape{1};
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (layout.order == Layout::Order::Reversed) std::reverse(order.begin(), order.end());
  if (layout.order == Layout::Order::ChannelsLast && order.size() > 2) {
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  Shape stored(shape.size());
  Shape inverse(shape.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    stored[i] = shape[order[i]];
    inverse[order[i]] = static_cast<std::int64_t>(i);
  }
  const std::int64_t row = stored.back() * layout.step;
  stored.back() = row + layout.row_gap;
  const std::int64_t count = std::accumulate(stored.begin(), stored.end(), std::int64_t{1}, std::multiplies<>());

  const double filler = is_floating(dtype) ? std::nan("") : 113;
  const Tensor view = full({count + 2 * layout.offset}, filler, {.dtype = dtype})
                          .slice(0, layout.offset, layout.offset + count)
                          .reshape(stored)
                          .slice(-1, 0, row, layout.step)
                          .permute(inverse);
  return (values.dim() > 0 ? view : view.select(0, 0)).copy_(values);
}

/// One variant of a case in one type. Its results go by the fixture's names: "out", "grad0", "after1" and so on.
class Trial {
 public:
  Trial(const OpCase& op, StateDict recorded, DType dtype) : op_(op), recorded_(std::move(recorded)), dtype_(dtype) {}

  const OpCase& op() const { return op_; }
  DType dtype() const { return dtype_; }
  bool has(const std::string& role, std::size_t input) const { return recorded_.contains(key(role, input)); }
  const Tensor& recorded(const std::string& name) const { return recorded_.at(name); }
  bool differentiable() const { return recorded_.contains("upstream"); }
  static std::string key(const std::string& role, std::size_t input) { return role + std::to_string(input); }

  DType result_type() const {
    if (!is_floating(recorded("out").dtype())) return recorded("out").dtype();
    return op_.is(kFloatResult) ? DType::Float32 : dtype_;
  }

  std::vector<Tensor> inputs(const Layout& layout = {}) const {
    std::vector<Tensor> made;
    for (std::size_t i = 0; has("in", i); ++i) {
      const Tensor& values = recorded(key("in", i));
      made.push_back(laid_out(values, values.dtype() == DType::BFloat16 ? dtype_ : values.dtype(), layout));
      if (has("grad", i)) made.back().set_requires_grad();
    }
    return made;
  }

  /// Any tensor will do for a case without gradients.
  Tensor upstream(const Layout& layout = {}) const {
    return differentiable() ? laid_out(recorded("upstream"), result_type(), layout) : ones({});
  }

  StateDict run(Inputs given, const Tensor& gradient) const {
    StateDict results = {{"out", op_.function(given)}};
    if (differentiable()) results["out"].backward(gradient);
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (has("after", i)) results[key("after", i)] = given[i].clone();
      if (!has("grad", i)) continue;
      results[key("grad", i)] = given[i].grad();
      given[i].clear_grad();
    }
    return results;
  }
  StateDict run(const Layout& layout = {}) const { return run(inputs(layout), upstream(layout)); }

  /// Two computed results may each be off by the whole tolerance, so they are compared with a `slack` of 2.
  void require_agreement(const StateDict& actual, const StateDict& expected, double slack) const {
    for (const auto& entry : actual) {
      INFO("result " << entry.first);
      require_close(entry.second, expected.at(entry.first), tolerance(entry.first, slack));
    }
  }

  void require_pytorchs_results(const Layout& layout = {}) const {
    const std::vector<Tensor> given = inputs(layout);
    const StateDict results = run(given, upstream(layout));
    const Tensor& output = results.at("out");
    REQUIRE(std::string(name_of(output.dtype())) == name_of(result_type()));
    REQUIRE(output.device() == default_device());
    require_agreement(results, recorded_, 1);
    for (std::size_t i = 0; i < given.size(); ++i) {
      INFO("input " << i);
      if (has("grad", i)) REQUIRE(results.at(key("grad", i)).dtype() == DType::Float32);
      if (!has("after", i)) require_equal(given[i], recorded(key("in", i)));
    }
  }

 private:
  Tolerance tolerance(const std::string& result, double slack) const {
    constexpr double kFloatArithmetic = 1e-5;
    constexpr double kSmallestFloat16 = 0x1p-24;
    if (!is_floating(result_type())) return {};
    const bool is_gradient = result.starts_with("grad");
    // Inputs are exact, so a single op's FP32 results, such as losses and running statistics, owe nothing to half.
    const bool is_float = result == "out" ? result_type() == DType::Float32 : !is_gradient;
    const DType rounded_to = is_float && !op_.is(kChain) ? DType::Float32 : dtype_;
    const double roundings = (is_gradient ? 3 : 1.5) * (op_.is(kChain) ? 2 : 1) * slack;
    return {roundings * (rounding_error(rounded_to) + kFloatArithmetic),
            rounded_to == DType::Float16 ? kSmallestFloat16 : 1e-9};
  }

  OpCase op_;
  StateDict recorded_;
  DType dtype_;
};

void for_each_trial(void (*check)(const Trial&)) {
  for (const OpCase& op : all_cases()) {
    DYNAMIC_SECTION(op.name) {
      for (int variant = 0;; ++variant) {
        const StateDict recorded = with_prefix(fixture("ops"), op.name + ("/" + std::to_string(variant)) + "/");
        if (recorded.empty()) break;
        for (const DType dtype : kFloatTypes) {
          INFO("variant " << variant << " in " << name_of(dtype) << ", whose first input has the shape "
                          << Catch::Detail::stringify(recorded.at("in0").shape()));
          check(Trial(op, recorded, dtype));
        }
      }
    }
  }
}

void check_replays(const Trial& trial) {
  const Tensor upstream = trial.upstream();
  const Tensor other_upstream = -upstream;
  const StateDict eager = trial.run();
  const StateDict other_eager = trial.run(trial.inputs(), other_upstream);

  const std::vector<Tensor> inputs = trial.inputs();
  auto step = capture([&](const Tensor& gradient) {
    std::vector<Tensor> results;
    for (const auto& entry : trial.run(inputs, gradient)) results.push_back(entry.second);
    return results;
  });
  const auto replay = [&](const Tensor& gradient) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (trial.has("after", i)) inputs[i].copy_(trial.recorded(Trial::key("in", i)));
    }
    const std::vector<Tensor> results = step(gradient);
    StateDict named;
    std::size_t next = 0;
    for (const auto& entry : eager) named[entry.first] = results.at(next++);
    return named;
  };
  const StateDict first = replay(other_upstream);
  const StateDict second = replay(upstream);
  REQUIRE(step.recordings() == 1);
  trial.require_agreement(first, other_eager, 1);
  trial.require_agreement(second, eager, 1);
}

struct Projection {
  double value = 0;
  double scale = 0;  ///< The norm of its terms.
};

Projection project(const Tensor& tensor, const std::vector<double>& direction) {
  const std::vector<double> values = tensor.to_vector<double>();
  Projection projection;
  for (std::size_t i = 0; i < values.size(); ++i) {
    projection.value += values[i] * direction[i];
    projection.scale = std::hypot(projection.scale, values[i] * direction[i]);
  }
  return projection;
}

/// Moves one input at a time along a random direction, which involves all its elements in two evaluations.
void check_finite_differences(const Trial& trial) {
  constexpr double kStep = 0x1p-8;
  if (trial.dtype() != DType::Float32 || trial.op().is(kKinked) || !trial.differentiable()) return;
  const StateDict analytic = trial.run();
  const std::vector<double> upstream = trial.recorded("upstream").to_vector<double>();
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp): the test must repeat.
  for (std::size_t i = 0; trial.has("in", i); ++i) {
    if (!trial.has("grad", i)) continue;
    const Tensor& gradient = analytic.at(Trial::key("grad", i));
    std::vector<double> direction(gradient.numel());
    for (double& sign : direction) sign = random() % 2 == 0 ? 1 : -1;
    const auto moved_by = [&](double distance) {
      const NoGrad no_grad;
      const std::vector<Tensor> inputs = trial.inputs();
      inputs[i].add_(tensor(direction).reshape(gradient.shape()) * distance);
      return project(trial.op().function(inputs), upstream);
    };
    const Projection above = moved_by(kStep);
    const Projection below = moved_by(-kStep);
    const Projection slope = project(gradient, direction);
    const double rounding_noise = 16 * rounding_error(DType::Float32) * above.scale / kStep;
    INFO("input " << i);
    REQUIRE(slope.value ==
            Approx((above.value - below.value) / (2 * kStep)).margin(0.01 * slope.scale + rounding_noise));
  }
}

TEST_CASE("The table and the fixture hold the same cases", "[ops][host]") {
  std::set<std::string> recorded;
  for (const auto& entry : fixture("ops")) recorded.insert(entry.first.substr(0, entry.first.find('/')));
  for (const OpCase& op : all_cases()) {
    INFO(op.name << " is missing from the fixture, or is in the table twice");
    CHECK(recorded.erase(op.name) == 1);
  }
  CHECK(recorded == std::set<std::string>{});
}

TEST_CASE("Ops give PyTorch's values and gradients", "[ops][device]") {
  for_each_trial([](const Trial& trial) { trial.require_pytorchs_results(); });
}

TEST_CASE("Ops take inputs of any layout", "[ops][device]") {
  for_each_trial([](const Trial& trial) {
    for (const Layout& layout : kOtherLayouts) {
      INFO("layout: " << layout.name);
      trial.require_pytorchs_results(layout);
    }
  });
}

TEST_CASE("Ops give the same results without fusion", "[ops][device]") {
  const detail::ScopedValue restore(detail::settings().fusion, true);
  set_fusion(false);
  for_each_trial([](const Trial& trial) { trial.require_pytorchs_results(); });
}

TEST_CASE("Ops give the same values without a tape", "[ops][device]") {
  for_each_trial([](const Trial& trial) {
    const std::vector<Tensor> inputs = trial.inputs();
    const NoGrad no_grad;
    trial.require_agreement({{"out", trial.op().function(inputs)}}, {{"out", trial.recorded("out")}}, 1);
  });
}

TEST_CASE("Ops give the same values from masters", "[ops][device]") {
  for_each_trial([](const Trial& trial) {
    if (trial.dtype() == DType::Float32) return;
    const NoGrad no_grad;
    std::vector<Tensor> inputs = trial.inputs();
    for (Tensor& input : inputs) {
      if (is_half(input.dtype())) input = detail::rounded_with_master(input.to(DType::Float32), input.dtype());
    }
    const Tensor output = trial.op().function(inputs);
    REQUIRE(output.dtype() == trial.result_type());
    trial.require_agreement({{"out", output}}, {{"out", trial.recorded("out")}}, 1);
  });
}

TEST_CASE("A retained tape gives each input's gradient again, when asked for it alone", "[ops][device]") {
  for_each_trial([](const Trial& trial) {
    if (trial.dtype() != DType::Float16) return;
    const std::vector<Tensor> inputs = trial.inputs();
    const Tensor output = trial.op().function(inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!trial.has("grad", i)) continue;
      const StateDict found{{Trial::key("grad", i), grad({output}, {inputs[i]}, {{trial.upstream()}, true})[0]}};
      trial.require_agreement(found, {{Trial::key("grad", i), trial.recorded(Trial::key("grad", i))}}, 1);
      REQUIRE_FALSE(inputs[i].grad().defined());
    }
  });
}

TEST_CASE("Replayed ops give the eager results", "[ops][device]") { for_each_trial(check_replays); }

TEST_CASE("Gradients agree with finite differences", "[ops][device]") { for_each_trial(check_finite_differences); }

TEST_CASE("The GPU gives the CPU's results", "[ops][gpu]") {
  for_each_trial([](const Trial& trial) {
    const StateDict on_gpu = trial.run();
    const ScopedDevice cpu(Device::CPU);
    trial.require_agreement(on_gpu, trial.run(), 2);
  });
}

}  // namespace
}  // namespace halftone::test
