// Several ranks against one process that has their whole batch.
#include "core/module/master.h"
#include "core/tensor/tensor_impl.h"
#include "tests/distributed/ranks.h"

namespace halftone::test {
namespace {

constexpr int kSteps = 10;

/// The same on all ranks. Some labels are ignored, so the ranks' counts of targets differ from their sizes.
std::vector<Batch> whole_batches(std::int64_t size) {
  const Tensor images = broadcast(randn({kSteps, size, 3, 6, 6}) + randn({kSteps, size, 3, 1, 1}));
  const Tensor labels = broadcast(randint(-1, 5, {kSteps, size}));
  std::vector<Batch> batches;
  for (int step = 0; step < kSteps; ++step) batches.push_back({images.select(0, step), labels.select(0, step)});
  return batches;
}

/// Rank r has r + 1 samples. On odd steps the first gives its one to the second, so only those two record again.
std::pair<std::int64_t, std::int64_t> uneven_shard(int step) {
  const std::int64_t first = rank() * (rank() + 1) / 2;
  if (step % 2 == 1 && rank() < 2) return {0, 3 * rank()};
  return {first, first + rank() + 1};
}

struct RankTrainee {
  RankTrainee(const Setup& setup, std::int64_t accumulate, bool uses_adam = false)
      : optimizer(uses_adam ? Optimizer(AdamW(model.parameters(), {.lr = 1e-2}))
                            : Optimizer(SGD(model.parameters(), {.lr = 0.05, .momentum = 0.9, .weight_decay = 1e-3}))),
        amp(model, optimizer, setup.level, {.half = setup.half, .initial_scale = 1024, .accumulate = accumulate}),
        step(descend_cross_entropy(setup, model, amp, {.ignore_index = -1})) {
    optimizer.set_max_grad_norm(1);
  }

  Tensor step_on_shard(const std::vector<Batch>& batches, int number) const {
    const auto [first, end] = uneven_shard(number);
    return step(batches[number].images.slice(0, first, end), batches[number].labels.slice(0, first, end));
  }

  NormedNet model;
  Optimizer optimizer;
  Amp amp;
  Step step;
};

std::int64_t whole_size() { return world_size() * (world_size() + 1) / 2; }

void compare_with_one_process(const Setup& setup, DistributeOptions options, std::int64_t accumulate,
                              double tolerance) {
  manual_seed(1);
  const std::vector<Batch> batches = whole_batches(whole_size());
  RankTrainee shared(setup, accumulate);
  options.sync_batch_norm = true;
  options.bucket_bytes = 1024;
  distribute(shared.model, options);
  RankTrainee alone(setup, accumulate);
  alone.model.load_state_dict(shared.model.state_dict());
  shared.model.is_smooth = alone.model.is_smooth = setup.level != Level::O0;

  for (int step = 0; step < kSteps; ++step) {
    CAPTURE(step);
    require_close(shared.step_on_shard(batches, step), alone.step(batches[step].images, batches[step].labels),
                  {0, tolerance});
  }
  CHECK(shared.amp.status().steps == kSteps / accumulate);
  const StateDict state = shared.model.state_dict();
  require_close(state, alone.model.state_dict(), {5 * tolerance, 1e-6});
  require_same_on_all_ranks(state);
}

}  // namespace

TEST_CASE("With SyncBN, ranks with uneven shards match one process", "[.][any-ranks]") {
  const Setup setup{Level::O0, DType::Float16, GENERATE(false, true)};
  CAPTURE(setup.captured);
  SECTION("plainly") { compare_with_one_process(setup, {}, 1, 1e-4); }
  SECTION("sharded, and accumulating") { compare_with_one_process(setup, {.shard_optimizer = true}, 2, 1e-4); }
}

TEST_CASE("So do they in half precision, also without overlap", "[.][two-ranks]") {
  compare_with_one_process({Level::O2, DType::Float16, true}, {.overlap = false}, 1, 2e-2);
  compare_with_one_process({Level::O1}, {}, 1, 2e-2);
}

TEST_CASE("So do they when norms share collectives and buckets travel in pieces", "[.][any-ranks]") {
  manual_seed(4);
  const std::vector<Batch> batches = whole_batches(whole_size());
  const auto train = [&](BranchedNet& model, bool is_shared) {
    Rig rig({Level::O0, DType::Float16, true}, model, {.lr = 0.05});
    for (int number = 0; number < 2; ++number) {
      const auto [first, end] = is_shared ? uneven_shard(number) : std::pair{std::int64_t{0}, whole_size()};
      rig.classify(batches[number].images.slice(0, first, end), abs(batches[number].labels.slice(0, first, end)));
    }
    return model.state_dict();
  };
  BranchedNet shared;
  distribute(shared, {.sync_batch_norm = true, .bucket_bytes = 4 << 20});
  BranchedNet alone;
  alone.load_state_dict(shared.state_dict());
  const StateDict state = train(shared, true);
  require_close(state, train(alone, false), {1e-4, 1e-6});
  require_same_on_all_ranks(state);
}

TEST_CASE("An LSTM on the whole grid trains beside its gradient buckets", "[.][two-ranks]") {
  const detail::ScopedValue forced(detail::settings().lstm_route, std::string("grid"));
  manual_seed(3);
  const Tensor images = broadcast(randn({whole_size(), 3, 16, 16}));
  const Tensor labels = broadcast(randint(0, 5, {whole_size()}));
  const auto train = [&](Reader& model, bool is_shared) {
    Rig rig({Level::O2, DType::Float16, true}, model, {.lr = 0.5}, {.initial_scale = 1024});
    std::vector<Tensor> losses;
    for (int number = 0; number < 4; ++number) {
      const auto [first, end] = is_shared ? uneven_shard(number) : std::pair{std::int64_t{0}, whole_size()};
      losses.push_back(rig.classify(images.slice(0, first, end), labels.slice(0, first, end)));
    }
    return stack(losses);
  };
  Reader shared;
  distribute(shared, {.bucket_bytes = 1024});
  Reader alone;
  alone.load_state_dict(shared.state_dict());
  const Tensor losses = train(shared, true);
  require_close(losses, train(alone, false), {0, 5e-3});
  CHECK(losses.select(0, 3).item() < losses.select(0, 0).item() - 0.1);
  require_same_on_all_ranks(shared.state_dict());
}

// One step, after which rounded gradients would flip some ReLUs and so lead elsewhere.
TEST_CASE("A half reduction gives the gradients to BF16's precision", "[.][any-ranks]") {
  const Setup setup{Level::O0, DType::Float16, true};
  manual_seed(2);
  const std::vector<Batch> batches = whole_batches(whole_size());
  RankTrainee shared(setup, 1);
  distribute(shared.model, {.sync_batch_norm = true, .half_reduction = true});
  const StateDict before = shared.model.state_dict();
  RankTrainee alone(setup, 1);
  alone.model.load_state_dict(before);
  shared.step_on_shard(batches, 0);
  alone.step(batches[0].images, batches[0].labels);

  const auto update_of = [&](const Module& model) {
    std::vector<Tensor> rows;
    for (const auto& [name, weight] : model.named_parameters())
      rows.push_back((weight.detach() - before.at(name)).flatten());
    return cat(rows);
  };
  require_close_in_norm(update_of(shared.model), update_of(alone.model), 2 * rounding_error(DType::BFloat16));
  CHECK(amax(abs(update_of(shared.model) - update_of(alone.model))).item() > 1e-6);
  require_same_on_all_ranks(shared.model.state_dict());
}

TEST_CASE("A sharded optimizer holds a share, and gives the same bits", "[.][any-ranks]") {
  const Setup setup{Level::O2, DType::Float16, true};
  set_deterministic(true);
  const std::vector<Batch> batches = whole_batches(whole_size());
  RankTrainee whole(setup, 1, true);
  RankTrainee sharded(setup, 1, true);
  distribute(whole.model);
  distribute(sharded.model, {.shard_optimizer = true});
  for (int step = 0; step < 2; ++step) whole.step_on_shard(batches, step);
  sharded.model.load_state_dict(whole.model.state_dict());
  sharded.optimizer.load_state_dict(whole.optimizer.state_dict());

  for (int step = 2; step < 5; ++step)
    require_equal(sharded.step_on_shard(batches, step), whole.step_on_shard(batches, step));
  require_equal(sharded.model.state_dict(), whole.model.state_dict());
  require_equal(sharded.optimizer.state_dict(), whole.optimizer.state_dict());
  const Tensor& weight = sharded.model.conv2.weight();
  CHECK(detail::master_of(weight).numel() == weight.numel() / world_size());
  // These norms are not synchronised.
  require_same_on_all_ranks(sharded.model.state_dict());
  set_deterministic(false);
}

TEST_CASE("T3 and T7: ranks edit a sharded master, and weigh a declared mean by its counts", "[.][any-ranks]") {
  Linear model(64, 1, {.bias = false});
  init::constant_(model.weight(), 1);
  SGD optimizer(model.parameters(), {.lr = 0.1});
  Amp amp(model, optimizer, Level::O2, {.initial_scale = 16});
  distribute(model, {.shard_optimizer = true});
  // Only the first rank has any targets, so the other ranks' gradients of 5 do not count.
  amp.backward(as_mean(sum(model(full({1, 64}, rank() == 0 ? 1 : 5))), rank() == 0 ? 3 : 0));
  amp.step();
  const NoGrad no_grad;
  for (int edit = 0; edit < 50; ++edit) model.weight().add_(-1e-4).copy_(model.weight() - 1e-4);
  require_close(weights_of(model), full({1, 64}, 0.89), 1e-5);
}

TEST_CASE("Each group of ranks normalises by itself", "[.][any-ranks]") {
  BatchNorm1d norm(1);
  const int size = world_size() / 2;
  convert_sync_batch_norm(norm, size);
  // The groups hold 0, 1, ... and 100, 101, ...
  const double first = 100 * (rank() / size) + 2 * (rank() % size);  // NOLINT(bugprone-integer-division)
  const Tensor output = norm(column({first, first + 1}));
  const double deviation = std::sqrt((4.0 * size * size - 1) / 12 + 1e-5);
  const double expected = (2 * (rank() % size) - (size - 0.5)) / deviation;
  require_values(output, {expected, expected + 1 / deviation}, 1e-5);
}

TEST_CASE("A sharded loader gives every sample to one rank", "[.][any-ranks]") {
  const Tensor numbers = arange(11);
  const Dataset dataset(numbers.to(DType::UInt8).reshape({11, 1, 1, 1}), numbers, 11);
  DataLoader own(dataset, {.batch_size = 5, .shuffle = true});
  DataLoader whole(dataset, {.batch_size = 5, .shuffle = true, .sharded = false});
  REQUIRE(own.size() == 3);
  for (std::int64_t index = 0; index < own.size(); ++index) {
    const auto tally = [&](const Batch& batch) { return sum(batch.labels.unsqueeze(1) == numbers, {0}); };
    const Batch part = own.batch(1, index);
    require_equal(all_reduce(tally(part)), tally(whole.batch(1, index)));
    require_close(part.images.flatten() * 255, part.labels, 1e-6);
  }
  CHECK(DataLoader(dataset, {.batch_size = 5}).batch(0, 0).labels.numel() == 5);
}

TEST_CASE("Collectives take any type and layout", "[.][any-ranks]") {
  const double ranks = world_size();
  const Tensor own = (arange(6) + 10 * rank()).reshape({2, 3});
  // The same values, which one rank lays out otherwise.
  const Tensor turned = rank() == 1 ? own.transpose(0, 1).contiguous().transpose(0, 1) : own;
  const Tensor expected = arange(6).reshape({2, 3}) * ranks + 5 * ranks * (ranks - 1);
  require_equal(all_reduce(turned), expected);
  require_values(all_reduce(full({}, 60000, {.dtype = DType::Float16})), {60000 * ranks});
  require_equal(all_gather(turned.to(DType::BFloat16)).select(0, 1), arange(6).reshape({2, 3}) + 10);
  require_equal(broadcast(turned.to(Device::CPU), 1), arange(6).reshape({2, 3}) + 10);
  CHECK(all_gather(zeros({0, 2})).shape() == Shape{world_size(), 0, 2});
  auto captured = capture([](const Tensor& x) { return all_reduce(x); });
  for (int factor = 1; factor < 3; ++factor) require_equal(captured(turned * factor), expected * factor);
  throws_with([&] { broadcast(own, world_size()); }, {"broadcast", "no rank"});

  manual_seed(0);
  const Tensor draws = all_gather(rand({64}));
  CHECK(sum(draws.select(0, 0) == draws.select(0, 1)).item() == 0);
}

TEST_CASE("Ranks that hold different models are told where", "[.][two-ranks]") {
  Sequential model(Linear(2, 3), Linear(3, by_rank<int>({4, 5})));
  throws_with([&] { distribute(model); }, {"different models", "1.weight of fp32 [4, 3]", "rank 1", "[5, 3]"});
  Linear layer(2, 2);
  throws_with([&] { distribute(layer, {.half_reduction = rank() == 1}); }, {"half_reduction=true"});

  distribute(layer);
  throws_with([&] { distribute(layer); }, {"already"});
  const Tensor stray = ones({7}, {.requires_grad = true});
  SGD optimizer({layer.weight(), stray});
  throws_with([&] { optimizer.step(); }, {"[7]", "no distributed model"});
}

}  // namespace halftone::test
