#include "core/autotune/autotune.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "core/autotune/tuning_cache.h"
#include "core/autotune/turn.h"
#include "core/device/gpu.h"
#include "core/device/settings.h"
#include "core/ops/random.h"

namespace halftone::detail {
namespace {

constexpr double kFewestFlopsWorthTiming = 2e7;
constexpr double kNotRunnable = INFINITY;

/// Milliseconds for one run. A candidate that is clearly slower than `best` is not measured closely.
double time_candidate(const Candidate& candidate, const LaunchContext& context, double best) {
  if (!candidate.run(context)) return kNotRunnable;
  const auto queue = [&] { candidate.run(context); };
  const double rough = time_once(queue);
  constexpr double kLaunchOverhead = 0.03;
  return rough > 1.3 * best + kLaunchOverhead ? rough : time_as_graph(queue, rough);
}

std::optional<int64_t> prepare_within_limit(const Candidate& candidate) {
  const std::optional<int64_t> workspace = candidate.prepare();
  return workspace && *workspace <= kMostWorkspaceBytes ? workspace : std::nullopt;
}

}  // namespace

std::string tuning_mode_prefix() { return settings().deterministic ? "deterministic " : ""; }

bool is_worth_timing(double flops) {
  return flops >= kFewestFlopsWorthTiming && !settings().deterministic && assumed_card() == nullptr;
}

double time_once(const std::function<void()>& queue) {
  const gpu::Event start(gpu::stream(), true);
  queue();
  return gpu::Event(gpu::stream(), true).milliseconds_since(start);
}

double time_as_graph(const std::function<void()>& queue, double rough_milliseconds) {
  const int repeats = static_cast<int>(std::clamp(0.6 / rough_milliseconds, 2.0, 8.0));
  const gpu::Graph graph([&] {
    for (int i = 0; i < repeats; ++i) queue();
  });
  graph.launch();
  const auto launch = [&] { graph.launch(); };
  return std::min(time_once(launch), time_once(launch)) / repeats;
}

void log_timing(const std::string& key, const std::string& candidate, double milliseconds) {
  if (const char* path = std::getenv("HALFTONE_SEARCH_LOG")) {
    std::ofstream(path, std::ios::app) << fmt::format("{}\t{}\t{:.1f} us\n", key, candidate, 1000 * milliseconds);
  }
}

std::optional<std::size_t> autotune(const TuningProblem& problem, const std::vector<Candidate>& candidates) {
  TuningCache& cache = TuningCache::of_gpu();
  const bool is_timed = is_worth_timing(problem.flops);
  const std::unique_ptr<Preparation> turn = is_timed ? turn_to_tune(problem.key) : nullptr;
  if (const std::optional<std::string> known = is_timed ? cache.find(problem.key) : std::nullopt) {
    for (std::size_t index = 0; index < candidates.size(); ++index) {
      if (candidates[index].name == *known && prepare_within_limit(candidates[index])) return index;
    }
  }

  const AutotuneScope tuning;
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
  for (const auto& [count, dtype] : problem.reads) reads.push_back(fixed_noise(count, dtype, Device::CUDA));
  for (const auto& [count, dtype] : problem.writes) writes.push_back(new_contiguous({count}, dtype, Device::CUDA));
  writes.emplace_back();

  std::optional<std::size_t> winner;
  double best = kNotRunnable;
  for (std::size_t index = 0; index < candidates.size() && (is_timed || !winner); ++index) {
    if (winner && candidates[index].is_last_resort) continue;
    const std::optional<int64_t> workspace = prepare_within_limit(candidates[index]);
    if (!workspace) continue;
    writes.back() = new_contiguous({*workspace}, DType::UInt8, Device::CUDA);
    double time = kNotRunnable;
    launch("autotune", reads, writes, [&](const LaunchContext& context) {
      if (is_timed) {
        time = time_candidate(candidates[index], context, best);
      } else if (candidates[index].run(context)) {
        time = 0;
      }
    });
    if (is_timed) log_timing(problem.key, candidates[index].name, time);
    if (time < best) {
      best = time;
      winner = index;
    }
  }
  if (winner && is_timed) cache.store(problem.key, candidates[*winner].name);
  return winner;
}

}  // namespace halftone::detail
