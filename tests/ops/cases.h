// The table of op cases. Each has a twin of the same name in scripts/fixtures/, which chooses its inputs and records
// PyTorch's answers. ops_test.cpp runs every check on every case.
#pragma once

#include <halftone/layers/norm.h>

#include <vector>

namespace halftone::test {

using Inputs = const std::vector<Tensor>&;

/// A floating result is FP32 whatever the type under test.
constexpr unsigned kFloatResult = 1;
/// Some input lies on or near a kink, or the gradient is cut, so finite differences do not apply.
constexpr unsigned kKinked = 2;
/// Several ops, each of which may round.
constexpr unsigned kChain = 4;

struct OpCase {
  const char* name;
  Tensor (*function)(Inputs);
  unsigned traits = 0;

  bool is(unsigned trait) const { return (traits & trait) != 0; }
};

std::vector<OpCase> tensor_cases();
std::vector<OpCase> layer_cases();
std::vector<OpCase> dense_cases();
std::vector<OpCase> vector_cases();
std::vector<OpCase> region_cases();
std::vector<OpCase> composite_cases();
std::vector<OpCase> attention_cases();

inline const std::vector<OpCase>& all_cases() {
  static const std::vector<OpCase> cases = [] {
    std::vector<OpCase> joined = tensor_cases();
    for (const OpCase& op : layer_cases()) joined.push_back(op);
    for (const OpCase& op : dense_cases()) joined.push_back(op);
    for (const OpCase& op : vector_cases()) joined.push_back(op);
    for (const OpCase& op : region_cases()) joined.push_back(op);
    for (const OpCase& op : composite_cases()) joined.push_back(op);
    for (const OpCase& op : attention_cases()) joined.push_back(op);
    return joined;
  }();
  return cases;
}

inline Tensor optional_input(Inputs x, std::size_t index) { return index < x.size() ? x[index] : Tensor(); }

/// A norm's running mean, running variance, weight and bias are the four inputs from `first` on.
inline Tensor train_norm(const Tensor& input, Inputs x, std::size_t first) {
  return batch_norm(input, x[first], x[first + 1], x[first + 2], x[first + 3], true);
}

}  // namespace halftone::test
