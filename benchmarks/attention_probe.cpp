// Halftone's side of attention_beside_pytorch.py. Each line of the standard input is a case, as JSON, and gets a line
// with the microseconds of forward, of forward plus backward, and of each launch.
#include <halftone/halftone.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <iostream>

#include "train/base/stopwatch.h"

namespace ht = halftone;

namespace {

/// Of one call, in a graph of many.
double median_microseconds(const std::function<void()>& body) {
  constexpr int kCalls = 20;
  auto step = ht::capture([&] {
    for (int i = 0; i < kCalls; ++i) body();
  });
  step();
  std::vector<double> rounds(5);
  for (double& each : rounds) {
    ht::synchronize();
    const ht::train::Stopwatch stopwatch;
    step();
    ht::synchronize();
    each = 1e6 * stopwatch.seconds() / kCalls;
  }
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

nlohmann::json time_case(const nlohmann::json& given) {
  const std::int64_t batch = given["batch"];
  const std::int64_t heads = given["heads"];
  const std::int64_t queries = given["queries"];
  const std::int64_t keys = given["keys"];
  const ht::TensorOptions options{.dtype = given["half"] ? ht::DType::Float16 : ht::DType::Float32,
                                  .requires_grad = true};
  const auto tokens = [&](std::int64_t count) {
    return ht::randn({batch, count, heads, given["features"]}, options).detach().transpose(1, 2).set_requires_grad();
  };
  std::vector<ht::Tensor> leaves{tokens(queries), tokens(keys), tokens(keys)};
  const ht::Tensor upstream = tokens(queries).detach();
  ht::Tensor mask;
  if (given["mask"] == "bias") mask = leaves.emplace_back(ht::randn({1, heads, queries, keys}, options));
  if (given["mask"] == "padding") mask = ht::rand({batch, 1, 1, keys}) < 0.9;
  const auto forward = [&] {
    return scaled_dot_product_attention(leaves[0], leaves[1], leaves[2],
                                        {mask, given["dropout"], given["mask"] == "causal"});
  };
  const auto both = [&] {
    forward().backward(upstream);
    for (const ht::Tensor& leaf : leaves) leaf.clear_grad();
  };
  nlohmann::json result{{"forward", median_microseconds(forward)}, {"both", median_microseconds(both)}};
  for (const ht::Profile::Launch& launch : ht::profile(ht::capture(both)).launches) {
    result["launches"].push_back({launch.name, std::round(1000 * launch.milliseconds)});
  }
  return result;
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << time_case(nlohmann::json::parse(line)) << std::endl;  // NOLINT(performance-avoid-endl)
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
