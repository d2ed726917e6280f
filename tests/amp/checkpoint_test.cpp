#include "core/base/files.h"
#include "core/base/parallel.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

/// Everything that a checkpoint holds, built afresh as a new process would.
struct Run {
  Run(const Setup& setup, std::uint64_t seed)
      : model(build(seed)),
        adam(model.parameters(), {.lr = 1e-2}),
        amp(model, adam, setup.level, {.half = setup.half, .initial_scale = 64, .growth_interval = 3}),
        ema(model, adam, {.decay = 0.9}),
        loader(images(), {.batch_size = 8, .shuffle = true, .flip = true, .shift = 1}),
        step(descend_cross_entropy(setup, model, amp)) {
    adam.set_schedule(Schedule::cosine(10, 2));
  }

  static Sequential build(std::uint64_t seed) {
    manual_seed(seed);
    return Sequential(Conv2d(1, 8, 3), BatchNorm2d(8), ReLU(), Dropout(0.3), Flatten(), Linear(128, 3));
  }
  static Dataset images() {
    std::vector<std::uint8_t> bytes(24 * 36);
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<std::uint8_t>(i * i % 251);
    const Tensor labels = tensor({0, 1, 2}).unsqueeze(0).expand({8, 3}).reshape({24});
    return {from_memory(bytes.data(), DType::UInt8, {24, 1, 6, 6}), labels, 3};
  }

  void train(int steps) {
    while (true) {
      for (const auto [x, y] : loader) {
        losses.push_back(step(x, y).item());
        if (--steps == 0) return;
      }
    }
  }
  Checkpoint state() const {
    return {{"model", model.state_dict()}, {"optimizer", adam.state_dict()}, {"amp", amp.state_dict()},
            {"ema", ema.state_dict()},     {"loader", loader.state_dict()},  {"random", random_state_dict()}};
  }
  void load(const Checkpoint& saved) {
    amp.load_state_dict(saved.at("amp"));
    model.load_state_dict(saved.at("model"));
    adam.load_state_dict(saved.at("optimizer"));
    ema.load_state_dict(saved.at("ema"));
    loader.load_state_dict(saved.at("loader"));
    load_random_state_dict(saved.at("random"));
  }

  Sequential model;
  Adam adam;
  Amp amp;
  Ema ema;
  DataLoader loader;
  Step step;
  std::vector<float> losses;
};

}  // namespace

TEST_CASE("P11: a resumed run repeats the unbroken one bit for bit", "[amp][device]") {
  for_each_setup([](const Setup& setup) {
    set_deterministic(true);
    const TemporaryFolder folder;
    Run whole(setup, 1);
    whole.train(10);
    const Checkpoint expected = whole.state();
    Run first(setup, 1);
    first.train(5);
    save_checkpoint(folder.file("saved"), first.state());
    Run second(setup, 2);
    // Loading also has to reach a plan that is recorded already.
    second.train(1);
    second.losses = first.losses;
    second.load(load_checkpoint(folder.file("saved")));
    second.train(5);
    set_deterministic(false);
    CHECK(second.losses == whole.losses);
    for (const auto& [part, state] : second.state()) require_equal(state, expected.at(part));
    if (setup.scales_dynamically()) CHECK(second.amp.status().loss_scale == 512);
  });
}

TEST_CASE("P11: a master of 1.0001 and a second moment of 1e-10 survive", "[amp][device]") {
  const TemporaryFolder folder;
  Rig rig({Level::O2}, dot_product({1.0001}), AdamOptions{.lr = 0, .beta2 = 0.99});
  rig.descend(row({1}), scalar(1e-4));
  save_checkpoint(folder.file("saved"), {{"model", rig.model.state_dict()}, {"optimizer", rig.optimizer.state_dict()}});

  Rig later({Level::O2}, dot_product({0}), AdamOptions());
  const Checkpoint saved = load_checkpoint(folder.file("saved"));
  later.model.load_state_dict(saved.at("model"));
  later.optimizer.load_state_dict(saved.at("optimizer"));
  CHECK(weights_of(later.model).item() == 1.0001F);
  require_values(later.optimizer.state_dict().at("group0.parameter0.moment2"), {1e-10}, 1e-3);
}

TEST_CASE("A checkpoint resumes at another level and on another device", "[amp][device]") {
  const Device other = default_device();
  Checkpoint saved;
  std::vector<float> expected;
  {
    const ScopedDevice host(Device::CPU);
    Run first({Level::O0, DType::Float16, true}, 1);
    first.train(5);
    saved = first.state();
    first.loader.load_state_dict(saved.at("loader"));
    first.losses.clear();
    first.train(3);
    expected = first.losses;
  }
  for (const Level level : {Level::O0, Level::O1, Level::O2, Level::O3}) {
    Run second({level, DType::Float16, true}, 2);
    second.load(saved);
    CHECK(second.amp.status().loss_scale == (level == Level::O0 ? 1 : 64));
    second.train(3);
    CHECK(second.model.parameters()[0].device() == other);
    require_close(tensor(second.losses), tensor(expected), level == Level::O0 ? 1e-4 : 1e-2);
  }
}

// A fixture that a release has shipped is never written again: a new format gets a new file.
TEST_CASE("Write the checkpoint fixture", "[.][host]") {
  Run run({Level::O2}, 1);
  run.train(5);
  Checkpoint saved = run.state();
  // So that the next loop takes up the epoch where this one left it.
  run.load(saved);
  run.losses.clear();
  run.train(4);
  saved["expected"] = {{"losses", tensor(run.losses)}};
  save_checkpoint(fixture_folder + "/checkpoint_format_1.safetensors", saved);
  CHECK(run.losses.size() == 4);
}

TEST_CASE("A checkpoint of format 1 opens whole, and trains on as it did", "[amp][device]") {
  const Checkpoint saved = load_checkpoint(fixture_folder + "/checkpoint_format_1.safetensors");
  Run run({Level::O2, DType::Float16, true}, 2);
  run.load(saved);
  for (const char* part : {"model", "optimizer", "amp", "ema", "loader"})
    require_equal(run.state().at(part), saved.at(part));
  run.train(4);
  require_close(tensor(run.losses), saved.at("expected").at("losses"), 5e-3);
}

TEST_CASE("A checkpoint with any byte changed or cut off is refused by name", "[amp][host]") {
  const TemporaryFolder folder;
  const std::string path = folder.file("saved");
  save_checkpoint(path, {{"model", {{"a/\"halftone_crc32\":\"", randn({5})}}}, {"empty", {}}});
  const Checkpoint read = load_checkpoint(path);
  CHECK((read.at("empty").empty() && read.at("model").size() == 1));
  const std::string good = detail::read_file(path);
  for (std::size_t position = 0; position <= good.size(); ++position) {
    std::string altered = good;
    if (position < good.size()) altered[position] ^= 1;
    for (const std::string& bad :
         {position < good.size() ? altered : good + " ", good.substr(0, position % good.size())}) {
      std::remove(path.c_str());
      detail::append_to_file(path, bad);
      throws_with([&] { load_checkpoint(path); }, {path});
    }
  }
  save_safetensors(path, read.at("model"));
  throws_with([&] { load_checkpoint(path); }, {path, "not a Halftone checkpoint"});
}

TEST_CASE("State that does not fit is refused, or reported", "[amp][device]") {
  Sequential model(Linear(3, 4), Linear(4, 2));
  Sequential wider(Linear(3, 4), Linear(4, 5), BatchNorm1d(5, {.affine = false}));
  StateDict state = model.state_dict();
  state["extra"] = ones({1});
  const LoadReport report = wider.load_state_dict(state, false);
  CHECK(report.mismatched == std::vector<std::string>{"1.weight", "1.bias"});
  CHECK(report.unexpected == std::vector<std::string>{"extra"});
  CHECK(report.missing.size() == 3);
  require_equal(wider[0].state_dict(), model[0].state_dict());

  Rig rig({Level::O0}, model, AdamOptions(), {.accumulate = 2});
  rig.descend(randn({2, 3}), scalar(1));
  throws_with([&] { rig.amp.state_dict(); }, {"gradients are waiting"});
  rig.descend(randn({2, 3}), scalar(1));
  throws_with([&] { Adam(wider.parameters()).load_state_dict(rig.optimizer.state_dict()); },
              {"parameter2", "[2, 4]", "[5, 4]"});
  throws_with([&] { SGD(model.parameters()).load_state_dict(rig.optimizer.state_dict()); }, {"SGD", "Adam"});
}

TEST_CASE("D5: every sample draws its own numbers, whatever the threads, also after resuming", "[amp][device]") {
  // A sample's number is its shift: where the one bright pixel of its image ends up.
  constexpr std::int64_t kSide = 401;
  const Tensor images = zeros({64, 1, kSide, kSide}, {.dtype = DType::UInt8, .device = Device::CPU});
  images.select(2, kSide / 2).select(2, kSide / 2).fill_(255);
  const Dataset set(images, arange(64), 64);
  using Draws = std::vector<std::pair<std::int64_t, std::int64_t>>;
  const auto draws_of = [&](int threads, int batches, StateDict& position) {
    const detail::ScopedValue limit(detail::thread_limit(), threads);
    DataLoader loader(set, {.batch_size = 16, .shuffle = true, .shift = kSide / 2, .resident_bytes = 0});
    if (!position.empty()) loader.load_state_dict(position);
    Draws draws;
    while (loader.next_epoch() < 2) {
      for (const auto [x, y] : loader) {
        if (batches-- <= 0) break;
        const auto places = argmax(x.flatten(1), 1).to_vector<std::int64_t>();
        for (const std::int64_t sample : y.to_vector<std::int64_t>())
          draws.emplace_back(sample, places[draws.size() % 16]);
        position = loader.state_dict();
      }
    }
    return draws;
  };
  StateDict position;
  const Draws whole = draws_of(1, 8, position);
  std::set<std::int64_t> numbers;
  for (const auto& [sample, number] : whole) numbers.insert(number);
  CHECK(numbers.size() == 128);
  CHECK(!std::equal(whole.begin(), whole.begin() + 64, whole.begin() + 64,
                    [](auto a, auto b) { return a.first == b.first; }));

  position.clear();
  Draws resumed = draws_of(4, 3, position);
  for (const auto& draw : draws_of(4, 8, position)) resumed.push_back(draw);
  CHECK(resumed == whole);
}

}  // namespace halftone::test
