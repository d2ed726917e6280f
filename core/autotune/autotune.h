// Autotuning: timing the ways of running one problem on the GPU, and keeping the fastest.
#pragma once

#include <halftone/core/launch.h>

#include <map>
#include <mutex>
#include <optional>

#include "core/device/card.h"
#include "core/device/memory.h"
#include "core/device/settings.h"
#include "core/launch/observer.h"
#include "core/launch/profiler.h"
#include "core/launch/recorder.h"

namespace halftone::detail {

/// No candidate may ask for more, so that the choice cannot upset a memory plan.
constexpr std::int64_t kMostWorkspaceBytes = std::int64_t{192} << 20;

struct TuningProblem {
  std::string key;  ///< Everything that the timing depends on but the card and the libraries.
  double flops = 0;
  struct Operand {
    std::int64_t count;
    DType dtype;
  };
  std::vector<Operand> reads;
  std::vector<Operand> writes;
};

struct Candidate {
  std::string name;  ///< The same in every process, since the cache keeps it.
  /// Makes the candidate ready to run, and returns its workspace in bytes, or nothing if it cannot run.
  std::function<std::optional<std::int64_t>()> prepare;
  /// Queues it on the problem's operands, with the workspace as one more write. False if the library refuses.
  std::function<bool(const LaunchContext&)> run;
  /// Not tried once another has run: it may take seconds.
  bool is_last_resort = false;
};

/// Call it inside choose_once(). Returns the index of the winner, which has been prepared, or nothing if no candidate
/// runs. The candidates come most promising first: a problem too small to be worth timing takes the first that runs.
std::optional<std::size_t> autotune(const TuningProblem& problem, const std::vector<Candidate>& candidates);

/// While one is alive, launches run at once and unprofiled. The scratch memory that they leave in the pool is given
/// back before anything else is allocated there, which would pin it.
class AutotuneScope {
 private:
  RunNow now_;
  ScopedValue<Profiler*> unprofiled_{Profiler::active(), nullptr};
  ScopedValue<Observer*> unobserved_{Observer::active(), nullptr};
  ScopedValue<bool> scratch_{allocating_scratch(), true};
};

/// Starts the keys of a library's engines, of which deterministic mode allows only some.
std::string tuning_mode_prefix();

/// False for tiny problems, and for all of them in deterministic mode or for a card that is not there.
bool is_worth_timing(double flops);

/// One thread autotunes at a time. That guards the caches, and keeps two trials from slowing each other.
inline std::recursive_mutex tuning_mutex;

/// What `choose` returned the first time that this call site met `key`, with the same mode and card.
template <class Choose>
const auto& choose_once(const std::string& key, const Choose& choose) {
  // Never destroyed, because the libraries that the choices refer to may be unloaded first.
  static auto& chosen = *new std::map<std::tuple<std::string, bool, const Card*>, decltype(choose())>;
  const std::tuple<std::string, bool, const Card*> identity{key, settings().deterministic, assumed_card()};
  const std::scoped_lock lock(tuning_mutex);
  const auto known = chosen.find(identity);
  return (known != chosen.end() ? known : chosen.emplace(identity, choose()).first)->second;
}

// Both return the milliseconds of what `queue` puts on the main stream. The second is closer, since the host's time
// to launch a short kernel hides the kernel's own.
double time_once(const std::function<void()>& queue);
double time_as_graph(const std::function<void()>& queue, double rough_milliseconds);

/// Adds a line to the file that HALFTONE_SEARCH_LOG names, if that is set.
void log_timing(const std::string& key, const std::string& candidate, double milliseconds);

}  // namespace halftone::detail
