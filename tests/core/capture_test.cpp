// A captured step must give what the same step gives eagerly, whatever changes between calls.
#include <filesystem>
#include <fstream>

#include "core/autotune/tuning_cache.h"
#include "core/launch/launch_record.h"
#include "core/launch/recorder.h"
#include "core/tensor/tensor_impl.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

struct Trainee {
  Trainee(bool captured, const AmpOptions& options) : amp(model, adam, Level::O2, options) {
    step = maybe_captured(captured, [this](const Tensor& images, const Tensor& labels) {
      ++body_runs;
      return take_step(amp, cross_entropy(model(images), labels));
    });
  }

  Sequential model{Conv2d(3, 8, 3),      BatchNorm2d(8), ReLU(),      Dropout(0.2),
                   AdaptiveAvgPool2d(1), Flatten(),      Linear(8, 4)};
  Adam adam{model.parameters(), {.lr = 1e-2}};
  Amp amp;
  Step step;
  int body_runs = 0;
  std::vector<Tensor> losses;

  void train(int steps, std::int64_t batch = 6) {
    for (int i = 0; i < steps; ++i) {
      const Tensor images = randn({batch, 3, 6, 6});
      losses.push_back(step(images, randint(0, 4, {batch})));
    }
  }
};

/// Runs `script` eagerly and captured, and returns how often the captured step was recorded.
int recordings_for_same_results(const std::function<void(Trainee&)>& script, std::int64_t accumulate = 1) {
  const AmpOptions options{.initial_scale = 256, .accumulate = accumulate};
  manual_seed(3);
  Trainee eager(false, options);
  script(eager);
  manual_seed(3);
  Trainee replayed(true, options);
  script(replayed);
  const NoGrad no_grad;
  // A GPU's weight gradient may add in any order.
  const double tolerance = default_device() == Device::CPU ? 0 : 2e-3;
  require_close(stack(replayed.losses), stack(eager.losses), tolerance);
  require_close(replayed.model.state_dict(), eager.model.state_dict(), tolerance);
  REQUIRE(replayed.amp.status().steps == eager.amp.status().steps);
  REQUIRE(eager.amp.status().steps > 0);
  return replayed.body_runs;
}

}  // namespace

TEST_CASE("A step is recorded once and replayed", "[core][device]") {
  REQUIRE(recordings_for_same_results([](Trainee& t) { t.train(6); }) == 1);
}

TEST_CASE("A change of mode takes effect, and its plan is kept", "[core][device]") {
  REQUIRE(recordings_for_same_results([](Trainee& t) {
            for (int round = 0; round < 2; ++round) {
              t.train(2);
              t.model[1].eval();
              t.train(2);
              t.model.eval();
              t.train(1);
              t.model.train();
            }
          }) == 3);
}

TEST_CASE("A change of shape takes effect, also when the arena has to grow", "[core][device]") {
  REQUIRE(recordings_for_same_results([](Trainee& t) {
            for (const int batch : {4, 64, 4, 7, 64}) t.train(2, batch);
          }) == 3);
}

TEST_CASE("Freezing and thawing a parameter takes effect", "[core][device]") {
  REQUIRE(recordings_for_same_results([](Trainee& t) {
            const Tensor weight = t.model.parameters().front();
            for (int round = 0; round < 2; ++round) {
              weight.set_requires_grad(false);
              const Tensor before = weight.detach().clone();
              t.train(2);
              require_equal(weight, before);
              weight.set_requires_grad(true);
              t.train(2);
            }
          }) == 2);
}

TEST_CASE("A change of precision, loaded weights and a new hook take effect", "[core][device]") {
  REQUIRE(recordings_for_same_results([](Trainee& t) {
            const StateDict start = t.model.state_dict();
            t.train(2);
            t.model.load_state_dict(start);
            t.train(2);
            t.amp = Amp(t.model, t.adam, Level::O0);
            t.train(2);
            t.model.parameters().back().register_hook([](const Tensor& grad) { return -grad; });
            t.train(2);
          }) == 3);
}

TEST_CASE("Each phase of an accumulation has its plan", "[core][device]") {
  REQUIRE(recordings_for_same_results([](Trainee& t) { t.train(12); }, 3) == 3);
}

TEST_CASE("A step that sets a mode itself leaves it so after every replay", "[core][device]") {
  Dropout dropout;
  auto step = capture([&](const Tensor& x) {
    dropout.eval();
    return dropout(x) + 1;
  });
  for (int call = 0; call < 2; ++call) {
    dropout.train();
    require_values(step(tensor({1.0, 2.0})), {2, 3});
    REQUIRE_FALSE(dropout.is_training());
  }
  REQUIRE(step.recordings() == 1);
}

TEST_CASE("Results outlive later replays, and writes reach inputs and outer tensors", "[core][device]") {
  const Tensor total = zeros({2});
  auto step = capture([&](const Tensor& x) {
    const Tensor constant = tensor({10.0, 20.0});
    constant.add_(x);
    x.mul_(2);
    total.add_(x);
    return std::pair{constant, total};
  });
  const Tensor strided = tensor({1.0, 0.0, 2.0, 0.0}).slice(0, 0, 4, 2);
  const auto first = step(strided);
  const auto second = step(tensor({3.0, 4.0}));
  require_values(first.first, {11, 22});
  require_values(first.second, {2, 4});
  require_values(second.first, {13, 24});
  require_values(second.second, {8, 12});
  require_values(strided, {2, 4});
}

TEST_CASE("Gradients reach an input that requires one, and add up over replays", "[core][device]") {
  auto step = capture([](const Tensor& x) { sum(x * x).backward(); });
  const Tensor x = tensor({1.0, -2.0}, {.requires_grad = true});
  for (int call = 0; call < 4; ++call) step(x);
  require_values(x.grad(), {8, -16});
  const Tensor other = tensor({5.0, 6.0}, {.requires_grad = true});
  step(other);
  require_values(other.grad(), {10, 12});
  require_values(x.grad(), {8, -16});
}

TEST_CASE("A failed recording changes nothing", "[core][device]") {
  const Tensor w = tensor({3.0}, {.requires_grad = true});
  bool reads = true;
  auto step = capture([&] {
    const Tensor loss = sum(w * w);
    loss.backward();
    if (reads) loss.item();
  });
  throws_with([&] { step(); }, {"capture", "host"});
  REQUIRE_FALSE(w.grad().defined());
  reads = false;
  step();
  require_values(w.grad(), {6});
  throws_with([&] { capture([](const Tensor& x) { return x; })(w * 2); }, {"capture", "detach"});
}

TEST_CASE("A replay counts as a write to what the tape saved", "[core][device]") {
  const Tensor w = tensor({3.0}, {.requires_grad = true});
  const Tensor factor = tensor({2.0});
  auto grow = capture([&] { factor.mul_(2); });
  grow();
  const Tensor loss = sum(w * factor);
  grow();
  throws_with([&] { loss.backward(); }, {"mul", "modified"});
}

TEST_CASE("Side launches are ordered with the main ones by what they touch", "[core][device]") {
  const Tensor x = ones({1 << 22});
  auto step = capture([&] {
    Tensor slow = x;
    {
      const detail::ScopedValue beside(detail::current_stream(), detail::StreamId::Side);
      for (int i = 0; i < 8; ++i) slow = slow + x;
    }
    x.mul_(2);
    return amin(slow);
  });
  for (const double expected : {9, 18, 36}) require_values(step(), {expected});
}

TEST_CASE("A step may move tensors between the devices", "[core][gpu]") {
  auto step = capture([](const Tensor& x) { return (x.to(Device::CUDA) * 2).to(Device::CPU) + 1; });
  for (const double value : {1, 5}) require_values(step(tensor({value}, {.device = Device::CPU})), {2 * value + 1});
}

// The parts beneath capture: the arena, regions, and the tuning cache.
TEST_CASE("A long chain of temporaries needs room for two", "[core][device]") {
  const detail::ScopedValue unfused(detail::settings().fusion, false);
  auto step = capture([](Tensor x) {
    for (int i = 0; i < 50; ++i) x = x + 1;
    return x;
  });
  require_close(step(ones({1024})), full({1024}, 51), 0);
  REQUIRE(step.last_plan().launches.size() == 50);
  REQUIRE(step.last_plan().arena_bytes == 2 * 4096);
}

TEST_CASE("Regions overlap whenever two slices share an element, and channel slices only then", "[core][host]") {
  const Tensor whole = arange(60).reshape({2, 3, 10});
  std::vector<Tensor> slices;
  for (int64_t start = 0; start < 10; start += 2) {
    for (const int64_t width : {2, 3}) slices.push_back(whole.slice(2, start, start + width));
  }
  const std::size_t channel_slices = slices.size();
  slices.insert(slices.end(), {whole.select(0, 1), whole.slice(1, 1, 2), whole.slice(2, 1, 9, 3)});
  for (std::size_t a = 0; a < slices.size(); ++a) {
    for (std::size_t b = 0; b < slices.size(); ++b) {
      const auto first = slices[a].to_vector<int64_t>();
      const auto second = slices[b].to_vector<int64_t>();
      const bool share = std::find_first_of(first.begin(), first.end(), second.begin(), second.end()) != first.end();
      CAPTURE(a, b);
      const bool overlap = detail::region_of(slices[a]).overlaps(detail::region_of(slices[b]));
      if (share || std::max(a, b) < channel_slices) REQUIRE(overlap == share);
    }
  }
}

TEST_CASE("Writing one slice of a buffer does not spoil another that the tape saved", "[core][device]") {
  const Tensor buffer = full({4, 6}, 2);
  const Tensor w = tensor({1.0}, {.requires_grad = true});
  const Tensor loss = sum(buffer.slice(1, 0, 3) * w);
  buffer.slice(1, 3, 6).fill_(5);
  loss.backward();
  require_values(w.grad(), {24});
}

TEST_CASE("The tuning cache survives damage and several writers", "[core][host]") {
  const TemporaryFolder folder;
  const std::string path = folder.file("new/cache.tsv");
  detail::TuningCache first(path);
  detail::TuningCache second(path);
  first.store("conv a", "engine 1");
  second.store("conv b", "engine 2");
  first.store("conv cut", "engine 3");
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 3);
  second.store("conv a", "engine 4");
  std::ofstream(path, std::ios::app) << "\nconv forged\tengine 5\t00000000\n\t\n" << std::string(100, '\xFF');
  first.store("conv c", "engine 6");

  const detail::TuningCache read(path);
  REQUIRE(read.find("conv a").value_or("") == "engine 4");
  REQUIRE(read.find("conv b").value_or("") == "engine 2");
  REQUIRE(read.find("conv c").value_or("") == "engine 6");
  REQUIRE_FALSE(read.find("conv cut").has_value());
  REQUIRE_FALSE(read.find("conv forged").has_value());

  detail::TuningCache unwritable(path + "/below-a-file");
  unwritable.store("conv a", "engine 7");
  REQUIRE(unwritable.find("conv a").value_or("") == "engine 7");
}

}  // namespace halftone::test
