// Tests tagged [two-ranks] or [any-ranks] run in every process of a job: see tests/cli/ranks_test.py.
#pragma once

#include "tests/support/steps.h"

namespace halftone::test {

template <class T>
T by_rank(const std::vector<T>& choices) {
  return choices.at(rank());
}

/// Bit for bit.
inline void require_same_on_all_ranks(const StateDict& state) {
  std::vector<Tensor> rows;
  for (const auto& [name, tensor] : state) rows.push_back(tensor.to(default_device()).to(DType::Float32).flatten());
  const Tensor own = cat(rows);
  const Tensor all = all_gather(own);
  for (int other = 0; other < world_size(); ++other) require_equal(all.select(0, other), own);
}

/// Has each order of convolution, norm, sum, concatenation and pool that fuses.
struct NormedNet : Module {
  Conv2d& conv1 = add("conv1", Conv2d(3, 8, 3, {.padding = 1, .bias = false}));
  BatchNorm2d& bn1 = add("bn1", BatchNorm2d(8));
  Conv2d& conv2 = add("conv2", Conv2d(8, 8, 3, {.padding = 1, .bias = false}));
  BatchNorm2d& bn2 = add("bn2", BatchNorm2d(8));
  BatchNorm2d& joined = add("joined", BatchNorm2d(16));
  Conv2d& conv3 = add("conv3", Conv2d(16, 19, 1));
  BatchNorm2d& bn3 = add("bn3", BatchNorm2d(19));
  Linear& fc = add("fc", Linear(19, 5));
  /// Rounding to a half type flips some ReLUs and maxima, and in a batch of three one flip can change a gradient by a
  /// tenth. Two half-precision runs can therefore be compared only without those.
  bool is_smooth = false;

  Tensor forward(const Tensor& images) override {
    const auto activate = [&](const Tensor& maps) { return is_smooth ? silu(maps) : relu(maps); };
    const Tensor x = activate(bn1(conv1(images)));
    const Tensor both = joined(cat({x, activate(bn2(conv2(x)) + x)}, 1));
    const Tensor y = bn3(activate(conv3(both)));
    return fc(adaptive_avg_pool2d(is_smooth ? silu(y) : max_pool2d(y, 2), 1).flatten(1));
  }
};

/// Has norms in a row, norms side by side, and after them a weight of 4 MiB, whose bucket is worth cutting.
struct BranchedNet : Module {
  static Sequential normed(std::int64_t in, std::int64_t out) {
    return Sequential(Conv2d(in, out, 1, {.bias = false}), BatchNorm2d(out), SiLU());
  }

  Sequential& stem = add("stem", Sequential(normed(3, 8), normed(8, 8), normed(8, 8)));
  Sequential& left = add("left", normed(8, 8));
  Sequential& middle = add("middle", normed(8, 16));
  Sequential& right = add("right", normed(8, 8));
  Sequential& joined = add("joined", normed(32, 1024));
  Sequential& head = add("head", Sequential(Linear(1024, 1024), SiLU(), Linear(1024, 5)));

  Tensor forward(const Tensor& images) override {
    const Tensor x = stem(images);
    return head(adaptive_avg_pool2d(joined(cat({left(x), middle(x), right(x)}, 1)), 1).flatten(1));
  }
};

/// Reads the channels of a 16x16 image as steps.
struct Reader : Module {
  LSTM& rows = add("rows", LSTM(256, 128, {.num_layers = 2, .batch_first = true}));

  Tensor forward(const Tensor& images) override { return rows(images.flatten(2)).output.select(1, -1); }
};

}  // namespace halftone::test
