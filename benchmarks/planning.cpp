// Prints the CPU time of recording and planning steps of two lengths, one ten times the other. Planning should be close
// to linear in the launches: each ratio at most about 15. No launch is run, so it needs no GPU.
#include <fmt/core.h>
#include <halftone/halftone.h>

#include <algorithm>
#include <cmath>
#include <ctime>

namespace ht = halftone;

namespace {

template <class Step>
double seconds_to_plan(const ht::Tensor& input, const Step& step) {
  double best = INFINITY;
  for (int trial = 0; trial < 3; ++trial) {
    const std::clock_t start = std::clock();
    ht::capture(step).memory(input);
    best = std::min(best, static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
  }
  return best;
}

double recurrence(int steps, bool returns_each_step) {
  ht::Linear cell(64, 64);
  ht::SGD optimizer(cell.parameters(), {.lr = 0.1});
  return seconds_to_plan(ht::empty({8, 64}), [&](ht::Tensor state) {
    std::vector<ht::Tensor> outputs;
    for (int step = 0; step < steps; ++step) {
      state = tanh(cell(state));
      if (returns_each_step) outputs.push_back(state * 2);
    }
    sum(state).backward();
    optimizer.step();
    return outputs;
  });
}

struct Block : ht::Module {
  ht::Sequential& branch =
      add("branch", ht::Sequential(ht::Conv2d(16, 16, 3, {.padding = 1}), ht::BatchNorm2d(16), ht::ReLU(),
                                   ht::Conv2d(16, 16, 3, {.padding = 1}), ht::BatchNorm2d(16)));
  ht::Tensor forward(const ht::Tensor& x) override { return relu(branch(x) + x); }
};

double residual_network(int blocks, ht::MemoryMode mode, bool checkpointed) {
  ht::set_memory_mode(mode);
  ht::Sequential model;
  for (int block = 0; block < blocks; ++block) model.append(Block()).set_checkpointed(checkpointed);
  ht::Adam optimizer(model.parameters());
  return seconds_to_plan(ht::empty({8, 16, 16, 16}), [&](const ht::Tensor& images) {
    sum(model(images)).backward();
    optimizer.step();
  });
}

void report(std::string_view name, int size, const std::function<double(int)>& seconds) {
  const double small = seconds(size);
  const double large = seconds(10 * size);
  fmt::print("{:<28}{:>6}: {:.4f} s {:>7}: {:.4f} s   ratio {:.1f}\n", name, size, small, 10 * size, large,
             large / small);
}

}  // namespace

int main() try {
  report("unrolled steps", 1000, [](int steps) { return recurrence(steps, false); });
  report("steps with an output each", 1000, [](int steps) { return recurrence(steps, true); });
  report("blocks", 100, [](int blocks) { return residual_network(blocks, ht::MemoryMode::Fast, false); });
  report("checkpointed blocks", 100, [](int blocks) { return residual_network(blocks, ht::MemoryMode::Fast, true); });
  report("blocks in lean mode", 100, [](int blocks) { return residual_network(blocks, ht::MemoryMode::Lean, false); });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
