#include "cli/doctor/job_check.h"

#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/activation.h>
#include <halftone/layers/container.h>
#include <halftone/layers/linear.h>
#include <halftone/layers/loss.h>
#include <halftone/layers/norm.h>
#include <halftone/optim/optimizer.h>

#include <algorithm>
#include <set>

#include "core/base/check.h"
#include "core/base/parallel.h"
#include "core/comm/collective.h"
#include "distributed/status_board.h"
#include "train/base/stopwatch.h"
#include "train/config/execution.h"

namespace halftone::train {
namespace {

constexpr std::int64_t kFeatures = 16;

/// Smooth, because rounding could switch a ReLU on in one run and off in the other.
Sequential small_normed_model() {
  return Sequential(Linear(kFeatures, 32, {.bias = false}), BatchNorm1d(32), SiLU(), Linear(32, 1));
}

void train_a_few_steps(Module& model, const Tensor& inputs, const Tensor& targets) {
  SGD optimizer(model.parameters(), {.lr = 0.05});
  auto step = capture([&] {
    mse_loss(model(inputs), targets).backward();
    optimizer.step();
  });
  for (int i = 0; i < 3; ++i) step();
}

/// The best of three rounds, after one that makes the plan and the connections.
double all_reduce_seconds(std::int64_t bytes, int in_a_row) {
  const Tensor message = zeros({bytes / 4});
  auto step = capture([&] {
    for (int i = 0; i < in_a_row; ++i) detail::sum_over(*detail::world(), "timing the link", message, message);
  });
  step();
  double best = INFINITY;
  for (int round = 0; round < 3; ++round) {
    barrier();
    const Stopwatch stopwatch;
    step();
    synchronize();
    best = std::min(best, stopwatch.seconds());
  }
  return best / in_a_row;
}

/// What a ring moves through each rank's link.
double ring_bytes(bool is_all_reduce, double bytes, int ranks) {
  return bytes * (ranks - 1) * (is_all_reduce ? 2.0 / ranks : 1);
}

}  // namespace

Record describe_job() {
  const std::vector<std::string> hosts = detail::gather_texts(*detail::world(), "the machines", detail::host_name());
  return {{"ranks", hosts.size()},
          {"machines", std::set(hosts.begin(), hosts.end()).size()},
          {"gpu", hardware_name(default_device())},
          {"cpu_threads", std::ranges::min(all_gather({detail::thread_count()}))}};
}

double compare_with_one_rank() {
  constexpr double kMostRounding = 1e-4;
  constexpr std::int64_t kRowsOfARank = 8;
  const std::int64_t rows = kRowsOfARank * detail::joined_size();
  // Each rank's rows have a mean of their own, so statistics that were not shared would be far off.
  const Tensor inputs = broadcast(randn({rows, kFeatures}) + arange(rows).reshape({rows, 1}) * (4.0 / rows));
  const Tensor targets = broadcast(randn({rows, 1}));
  Sequential shared = small_normed_model();
  distribute(shared, {.sync_batch_norm = true});
  Sequential alone = small_normed_model();
  alone.load_state_dict(shared.state_dict());

  const auto [first, end] = detail::share_of(rows);
  train_a_few_steps(shared, inputs.slice(0, first, end), targets.slice(0, first, end));
  train_a_few_steps(alone, inputs, targets);
  const StateDict expected = alone.state_dict();
  std::vector<Tensor> differences;
  for (const auto& [name, values] : shared.state_dict()) {
    differences.push_back(abs(values - expected.at(name)).to(DType::Float32).flatten());
  }
  const std::vector<double> by_rank = halftone::all_gather(amax(cat(differences))).to_vector<double>();
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    if (by_rank[rank] <= kMostRounding) continue;
    throw SharedError(fmt::format(
        "doctor: with SyncBN, rank {}'s weights are {:.2g} off those of one rank alone. Either its device computes "
        "wrongly, or data is damaged between the ranks. NCCL_P2P_DISABLE=1 or NCCL_IB_DISABLE=1 rules out a path",
        rank, by_rank[rank]));
  }
  return std::ranges::max(by_rank);
}

double Link::milliseconds(bool is_all_reduce, double bytes, int ranks) const {
  return latency_us / 1e3 + ring_bytes(is_all_reduce, bytes, ranks) / gb_per_second / 1e6;
}

Link measure_link() {
  // The sizes of a norm's sums and of a gradient bucket.
  constexpr std::int64_t kSmallBytes = 2 << 10;
  const std::int64_t large_bytes = DistributeOptions().bucket_bytes;
  const double latency = all_reduce_seconds(kSmallBytes, 50);
  const double whole = all_reduce_seconds(large_bytes, 4);
  // On a busy machine the small ones may have been the slower.
  const double moving = std::max(whole - latency, whole / 2);
  return {latency * 1e6, ring_bytes(true, static_cast<double>(large_bytes), detail::joined_size()) / moving / 1e9};
}

}  // namespace halftone::train
