#include "core/search.h"

#include <algorithm>

#include "core/gpu.h"
#include "core/ops/random.h"
#include "core/profiler.h"
#include "core/recorder.h"
#include "core/tuning_cache.h"

namespace halftone::detail {
namespace {

constexpr double kFewestFlopsWorthTiming = 2e7;
constexpr double kNotRunnable = INFINITY;

/// Milliseconds for one run. A candidate that is clearly slower than `best` is not measured closely.
double time_candidate(const Candidate& candidate, const LaunchContext& context, double best) {
  auto* stream = static_cast<GpuStream>(context.stream);
  if (!candidate.run(context)) return kNotRunnable;
  const gpu::Event start(stream, true);
  candidate.run(context);
  const double rough = gpu::Event(stream, true).milliseconds_since(start);
  constexpr double kLaunchOverhead = 0.03;
  if (rough > 1.3 * best + kLaunchOverhead) return rough;

  // As a graph, because the host's time to launch a short kernel would hide the kernel's own.
  const int repeats = std::clamp(static_cast<int>(0.5 / rough), 2, 8);
  const gpu::Graph graph([&] {
    for (int i = 0; i < repeats; ++i) candidate.run(context);
  });
  graph.launch();
  const gpu::Event begin(stream, true);
  graph.launch();
  return gpu::Event(stream, true).milliseconds_since(begin) / repeats;
}

std::optional<int64_t> prepare_within_limit(const Candidate& candidate) {
  const std::optional<int64_t> workspace = candidate.prepare();
  return workspace && *workspace <= kMostWorkspaceBytes ? workspace : std::nullopt;
}

}  // namespace

std::optional<std::size_t> search_fastest(const SearchProblem& problem, const std::vector<Candidate>& candidates) {
  TuningCache& cache = TuningCache::of_gpu();
  if (const std::optional<std::string> known = cache.find(problem.key)) {
    for (std::size_t index = 0; index < candidates.size(); ++index) {
      if (candidates[index].name == *known && prepare_within_limit(candidates[index])) return index;
    }
  }

  const RunNow now;
  const ScopedValue<Profiler*> unprofiled(Profiler::active(), nullptr);
  std::vector<Tensor> reads;
  std::vector<Tensor> writes;
  for (const auto& [count, dtype] : problem.reads) reads.push_back(fixed_noise(count, dtype, Device::CUDA));
  for (const auto& [count, dtype] : problem.writes) writes.push_back(new_contiguous({count}, dtype, Device::CUDA));
  writes.emplace_back();

  const bool is_timed = problem.flops >= kFewestFlopsWorthTiming;
  std::optional<std::size_t> winner;
  double best = kNotRunnable;
  for (std::size_t index = 0; index < candidates.size() && (is_timed || !winner); ++index) {
    const std::optional<int64_t> workspace = prepare_within_limit(candidates[index]);
    if (!workspace) continue;
    writes.back() = new_contiguous({*workspace}, DType::UInt8, Device::CUDA);
    double time = kNotRunnable;
    launch("search", reads, writes, [&](const LaunchContext& context) {
      if (is_timed) {
        time = time_candidate(candidates[index], context, best);
      } else if (candidates[index].run(context)) {
        time = 0;
      }
    });
    if (time < best) {
      best = time;
      winner = index;
    }
  }
  if (winner && is_timed) cache.store(problem.key, candidates[*winner].name);
  return winner;
}

}  // namespace halftone::detail
