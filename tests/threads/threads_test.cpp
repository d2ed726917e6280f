// Tensors, models and captured steps on several threads. Catch's assertions are not thread-safe, so threads only
// return results. The preset `threads` runs this file under ThreadSanitizer.
#include <halftone/halftone.h>

#include <future>
#include <latch>
#include <set>
#include <shared_mutex>

#include "core/base/check.h"
#include "core/device/memory.h"
#include "core/device/settings.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

constexpr int kThreads = 4;

/// Starts work(0), work(1), ... together, each on a thread of its own, and returns their results.
template <class Work>
auto on_threads(const Work& work) {
  std::latch start(kThreads);
  std::vector<std::future<decltype(work(0))>> running;
  running.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    running.push_back(std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      return work(index);
    }));
  }
  std::vector<decltype(work(0))> results;
  results.reserve(kThreads);
  for (auto& result : running) results.push_back(result.get());
  return results;
}

/// Runs `work` on the innermost of `depth` nested threads. The outer ones keep their contexts, so each depth has other
/// streams.
template <class Work>
auto on_another_thread(const Work& work, int depth = 1) -> decltype(work()) {
  if (depth == 0) return work();
  const auto deeper = [&] {
    detail::Context::current();
    return on_another_thread(work, depth - 1);
  };
  return std::async(std::launch::async, deeper).get();
}

/// It has every kind of state: norms, random numbers, a series of concatenations, and kernels that are autotuned.
struct ThreadedNetwork : Module {
  Conv2d& stem = add("stem", Conv2d(3, 16, 3, {.padding = 1}));
  BatchNorm2d& norm = add("norm", BatchNorm2d(16));
  Conv2d& grow = add("grow", Conv2d(16, 16, 3, {.padding = 1, .bias = false}));
  BatchNorm2d& joined = add("joined", BatchNorm2d(32));
  Dropout& dropout = add("dropout", Dropout(0.2));
  LSTM& lstm = add("lstm", LSTM(32, 16));
  Linear& head = add("head", Linear(16, 4));

  Tensor forward(const Tensor& x) override {
    const Tensor first = max_pool2d(relu(norm(stem(x))), 2);
    const Tensor both = dropout(relu(joined(cat({first, grow(first) + first}, 1))));
    return head(lstm(both.flatten(2).permute({2, 0, 1})).output.select(0, -1));
  }
};

Tensor some_images() { return randn({4, 3, 8, 8}); }

/// Builds and trains a network. `run` is handed each piece of the work.
StateDict train_network(const Setup& setup, const std::function<Tensor(const std::function<Tensor()>&)>& run) {
  ThreadedNetwork model;
  Adam optimizer(model.parameters(), {.lr = 0.01});
  Amp amp(model, optimizer, setup.level, setup.options());
  const Step step = descend_cross_entropy(setup, model, amp);
  Tensor total = zeros({});
  for (int round = 0; round < 6; ++round) {
    const Tensor images = run(some_images);
    total = total + run([&] { return step(images, randint(0, 4, {4})); }).detach();
  }
  StateDict state = model.state_dict();
  state["losses"] = total;
  return state;
}

Tensor run_here(const std::function<Tensor()>& work) { return work(); }

/// Requires that `intruder` is refused while another thread is inside `occupier`, where it calls the given function.
void require_refused(const std::function<void(const std::function<void()>&)>& occupier,
                     const std::function<void()>& intruder, const std::string& what, const std::string& call = "") {
  std::latch entered(1);
  std::latch may_leave(1);
  auto inside = std::async(std::launch::async, occupier, [&] {
    entered.count_down();
    may_leave.wait();
  });
  entered.wait();
  std::string message;
  try {
    intruder();
  } catch (const Error& error) {
    message = error.what();
  }
  may_leave.count_down();
  inside.get();
  CAPTURE(message);
  REQUIRE(message.find("another thread is using " + what) != std::string::npos);
  REQUIRE(message.starts_with(call));
  intruder();
}

struct Pausing : Module {
  Linear& layer = add("layer", Linear(2, 2));
  std::function<void()> pause = [] {};
  Tensor forward(const Tensor& x) override {
    if (x.size(0) == 1) pause();
    return layer(x);
  }
};

}  // namespace

TEST_CASE("T20: threads that each build and train a model get what they get alone", "[threads][device]") {
  const detail::ScopedValue by_rule(detail::settings().deterministic, true);
  for_each_setup([](const Setup& setup) {
    const std::vector<StateDict> together = on_threads([&](int index) {
      seed_this_thread(index);
      return train_network(setup, run_here);
    });
    for (int index = 0; index < kThreads; ++index) {
      manual_seed(index);
      require_equal(together[index], train_network(setup, run_here));
    }
  });
}

TEST_CASE("Threads can autotune the same new shapes at the same time", "[threads][gpu]") {
  const Tensor x = randn({24, 40, 28, 28});
  const Tensor weight = randn({56, 40, 3, 3}) * 0.05;
  const auto convolve = [&](DType dtype) {
    return capture([=](const Tensor& input) {
      const Tensor y = relu(conv2d(input.to(dtype), weight.to(dtype), {}, {.padding = 1})).flatten(1);
      return matmul(y, y.transpose(0, 1) / 1024).to(DType::Float32);
    })(x);
  };
  const auto results = on_threads([&](int index) { return convolve(kFloatTypes[index % 3]); });
  for (const Tensor& result : results) require_close(result, convolve(DType::Float32), 0.02);
}

TEST_CASE("A program that hands its work from thread to thread keeps its results and memory", "[threads][device]") {
  const detail::ScopedValue by_rule(detail::settings().deterministic, true);
  for_each_setup([](const Setup& setup) {
    std::vector<std::int64_t> held[2];
    const auto train = [&](bool hands_on) {
      manual_seed(1);
      return train_network(setup, [&](const std::function<Tensor()>& work) {
        const int depth = hands_on ? static_cast<int>(held[1].size() % 3) : 0;
        held[hands_on ? 1 : 0].push_back(detail::allocated_bytes(default_device()));
        return on_another_thread(work, depth);
      });
    };
    const StateDict alone = train(false);
    require_equal(train(true), alone);
    CHECK(held[1].back() - held[1].front() == held[0].back() - held[0].front());
  });
}

TEST_CASE("Several threads run one model in eval mode", "[threads][device]") {
  const detail::ScopedValue by_rule(detail::settings().deterministic, true);
  const std::string way = GENERATE("eager", "a capture each", "one capture");
  ThreadedNetwork model;
  set_precision(model, GENERATE(Level::O0, Level::O1, Level::O2));
  const auto infer = [&](const Tensor& x) {
    model.eval();
    const NoGrad no_grad;
    return model(x);
  };
  auto shared = capture(infer);
  // The convolution is still pending when the threads come to read it.
  const Tensor images = relu(conv2d(randn({4 * kThreads, 8, 8, 8}), randn({3, 8, 1, 1})));
  const auto results = on_threads([&](int index) {
    model.eval();
    auto own = capture(infer);
    std::vector<Tensor> outputs;
    for (int round = 0; round < 20; ++round) {
      const Tensor x = images.slice(0, 4 * index, 4 * index + 4);
      outputs.push_back(way == "eager" ? infer(x) : way == "one capture" ? shared(x) : own(x));
    }
    return outputs;
  });
  for (int index = 0; index < kThreads; ++index) {
    const Tensor expected = infer(images.slice(0, 4 * index, 4 * index + 4));
    for (const Tensor& output : results[index]) require_equal(output, expected);
  }
  CHECK(shared.recordings() == (way == "one capture" ? 1 : 0));
}

TEST_CASE("NoGrad and a recording hold for their own thread alone", "[threads][device]") {
  const Tensor x = ones({2}).set_requires_grad();
  const auto tripled = [&] { return std::async(std::launch::async, [&] { return (x * 3).to_vector<float>(); }).get(); };
  const NoGrad no_grad;
  CHECK(on_another_thread([&] { return x * 2; }).requires_grad());
  auto step = capture([&](const Tensor& y) {
    CHECK(tripled() == std::vector<float>{3, 3});
    return y + 1;
  });
  require_values(step(x.detach()), {2, 2});
  CHECK(step.last_plan().launches.size() == 1);
}

TEST_CASE("A result stays right while another thread overwrites what it was made from", "[threads][device]") {
  const Tensor weight = ones({8, 8, 1, 1}, {.dtype = DType::Float16});
  const Tensor input = empty({2, 4, 4, 8}, {.dtype = DType::Float16}).permute({0, 3, 1, 2});
  for (int round = 0; round < 100; ++round) {
    input.fill_(round);
    const Tensor pending = conv2d(input, weight);
    const auto results = on_threads([&](int index) {
      if (index == 0) input.fill_(-1);
      return relu(conv2d(relu(pending), weight)).clone();
    });
    for (const Tensor& result : results) require_equal(result, full(result.shape(), 64 * round));
  }
}

TEST_CASE("Threads fill their own rows of one tensor, and share a generator without repeats", "[threads][device]") {
  constexpr std::int64_t kDraws = 50;
  const bool captured = GENERATE(false, true);
  const auto draw = [](const Tensor& /*unused*/, const Tensor& /*unused*/) { return randint(0, INT64_MAX, {}); };
  const Tensor table = empty({kThreads, kDraws}, {.dtype = DType::Int64});
  manual_seed(3);
  on_threads([&](int index) {
    const Step step = maybe_captured(captured, draw);
    for (int column = 0; column < kDraws; ++column) table.select(0, index).select(0, column).copy_(step({}, {}));
    return 0;
  });
  manual_seed(3);
  std::set<std::int64_t> expected;
  for (int count = 0; count < kThreads * kDraws; ++count) expected.insert(draw({}, {}).item<std::int64_t>());
  const auto drawn = table.to_vector<std::int64_t>();
  CHECK(std::set(drawn.begin(), drawn.end()) == expected);
}

TEST_CASE("A shared captured step draws from the generator of the thread that calls it", "[threads][device]") {
  auto step = capture([] { return rand({3}); });
  step();
  const auto results = on_threads([&](int index) {
    seed_this_thread(index);
    return step();
  });
  for (int index = 0; index < kThreads; ++index) {
    manual_seed(index);
    require_equal(results[index], rand({3}));
  }
}

TEST_CASE("A kernel's error is thrown on the thread whose input caused it", "[threads][device]") {
  const Step step = maybe_captured(
      GENERATE(false, true), [](const Tensor& scores, const Tensor& labels) { return cross_entropy(scores, labels); });
  const auto errors = on_threads([&](int index) {
    int count = 0;
    for (int round = 0; round < 30; ++round) {
      try {
        step(ones({1, 3}), full({1}, index, {.dtype = DType::Int64})).item();
      } catch (const Error&) {
        ++count;
      }
    }
    return count;
  });
  CHECK(errors == std::vector{0, 0, 0, 30});
  // It also follows a result to the thread that reads it.
  const Tensor bad = full({1}, 3, {.dtype = DType::Int64});
  throws_with([&] { (on_another_thread([&] { return step(ones({1, 3}), bad); }) * 2).item(); }, {"cross_entropy", "3"});
}

TEST_CASE("Steps that are not finite are diagnosed though each runs on another thread", "[threads][device]") {
  const Setup setup{Level::O2, DType::Float16, GENERATE(false, true)};
  Sequential model(Linear(2, 2), Linear(2, 2));
  SGD optimizer(model.parameters());
  Amp amp(model, optimizer, setup.level, {.diagnose_after = 2});
  const Step step = descend_cross_entropy(setup, model, amp);
  const auto run = [&] { return step(full({1, 2}, NAN), zeros({1}, {.dtype = DType::Int64})); };
  throws_with(
      [&] {
        for (int round = 0; round < 12; ++round) on_another_thread(run, round % 2).item();
      },
      {"in layer 0", "Check the data"});
}

TEST_CASE("Other threads read a run's losses and snapshots while it goes on", "[threads][device]") {
  const Setup setup{Level::O2, DType::Float16, GENERATE(false, true)};
  Rig rig(setup, dot_product({1}), {.lr = 0.125}, setup.options());
  const TemporaryFolder folder;
  std::vector<std::future<float>> readings;
  for (int round = 0; round < 8; ++round) {
    const Tensor loss = rig.descend(row({1}), scalar(1)).detach();
    readings.push_back(std::async(std::launch::async, [loss, path = folder.file(std::to_string(round)),
                                                       state = Checkpoint{{"model", rig.model.state_dict()}}] {
      save_checkpoint(path, state);
      return loss.item() + load_checkpoint(path).at("model").at("weight").item();
    }));
  }
  for (int round = 0; round < 8; ++round) CHECK(readings[round].get() == 1.875 - 0.25 * round);
}

TEST_CASE("Weights are reloaded between the requests that a shared step serves", "[threads][device]") {
  Linear model = dot_product({1, -1});
  model.eval();
  auto infer = capture([&](const Tensor& x) { return model(x); });
  std::shared_mutex weights;
  const auto mixed = on_threads([&](int index) {
    int count = 0;
    for (int round = 1; round <= 30; ++round) {
      if (index == 0) {
        const StateDict state{{"weight", row({1, -1}) * round}};
        const std::scoped_lock alone(weights);
        model.load_state_dict(state);
      } else {
        const std::shared_lock serving(weights);
        count += infer(row({1, 1})).item() != 0 ? 1 : 0;
      }
    }
    return count;
  });
  CHECK(mixed == std::vector{0, 0, 0, 0});
  require_values(infer(row({1, 0})), {30});
  CHECK(infer.recordings() == 1);
}

TEST_CASE("What cannot be shared is refused, and works again afterwards", "[threads][device]") {
  Pausing model;
  SGD optimizer(model.parameters());
  const Tensor x = ones({2, 2});
  const auto reading = [&](const auto& pause) { launch("slow", {x}, {}, [&](const LaunchContext&) { pause(); }); };
  const auto in_forward = [&](const auto& pause) {
    model.pause = pause;
    model(ones({1, 2}));
  };
  const auto in_backward = [&](const auto& pause) {
    const Tensor loss = sum(model(x));
    loss.register_hook([&](const Tensor& /*gradient*/) { return pause(), Tensor(); });
    loss.backward();
  };
  require_refused(
      reading, [&] { x.fill_(2); }, "one of these tensors");
  require_refused(reading, capture([&] { x.mul_(2); }), "one of these tensors");
  require_refused(
      in_forward, [&] { model(x); }, "this model");
  require_refused(
      in_backward, [&] { sum(model(x)).backward(); }, "the same tape");
  require_refused(
      in_backward, [&] { optimizer.step(); }, "this model, optimizer or gradient", "SGD: ");
  require_refused(
      in_backward, [&] { model.zero_grad(); }, "this model, optimizer or gradient", "zero_grad: ");
  require_refused(
      in_backward, [&] { model.layer.weight().grad(); }, "this model, optimizer or gradient", "grad: ");
  require_refused(
      in_forward, [&] { model.eval(); }, "this model", "eval: ");
  require_refused(
      in_forward, [&] { set_precision(model, Level::O2); }, "this model");
  require_refused(
      in_forward, [&] { model.load_state_dict(model.state_dict()); }, "this model");
  require_refused(
      in_forward, [&] { model.train(); }, "this model");
}

}  // namespace halftone::test
