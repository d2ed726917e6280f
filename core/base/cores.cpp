#include "core/base/cores.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace halftone::detail {
namespace {

int cores_of_process(pid_t process, int otherwise) {
  cpu_set_t allowed;
  return sched_getaffinity(process, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : otherwise;
}

/// 0 if it is not set.
int count_in_variable(const char* name) {
  return static_cast<int>(std::clamp(std::strtol(environment_variable(name).c_str(), nullptr, 10), 0L, 1L << 20));
}

/// torchrun sets OMP_NUM_THREADS=1 whenever the user has set nothing.
bool has_chosen_threads() {
  const std::string threads = environment_variable("OMP_NUM_THREADS");
  return !threads.empty() && !(threads == "1" && is_under_torchrun());
}

}  // namespace

Cores Cores::read() {
  const int online = std::max(static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)), 1);
  const int allowed = cores_of_process(0, online);
  return {allowed, std::max(cores_of_process(getppid(), allowed), allowed), std::max(online, allowed)};
}

int threads_for_rank(const Placement& placement, const Cores& cores, int openmp_threads) {
  if (placement.launcher == Launcher::None || has_chosen_threads()) return openmp_threads;
  const int ranks = std::max(placement.local_size, 1);
  int share = cores.launcher / ranks;
  // Where Slurm binds nothing, the cores beyond those that it granted belong to other jobs.
  if (placement.launcher == Launcher::Srun) {
    if (const int on_node = count_in_variable("SLURM_CPUS_ON_NODE")) share = on_node / ranks;
  }
  return std::clamp(share, 1, cores.own);
}

std::string advice_on_cores(const Placement& placement, const Cores& cores, int threads) {
  // A core has up to two logical CPUs.
  constexpr int kOneCore = 2;
  const int possible = cores.machine / std::max(placement.local_size, 1);
  const bool binds = placement.launcher == Launcher::Srun || placement.launcher == Launcher::Mpirun;
  if (!binds || has_chosen_threads() || threads > kOneCore || possible < 2 * threads) return {};
  return fmt::format(
      "this rank has {} thread(s) to decode images with, on a machine with {} CPUs for each rank. For more, give {}",
      threads, possible,
      placement.launcher == Launcher::Srun ? fmt::format("srun --cpus-per-task={}", possible)
                                           : "mpirun --bind-to none");
}

}  // namespace halftone::detail
