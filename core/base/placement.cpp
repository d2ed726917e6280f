#include "core/base/placement.h"

#include <unistd.h>

#include <charconv>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

constexpr int kMostRanks = 1 << 16;

int number_in(const char* name, int otherwise, int lowest, int highest) {
  const std::string text = environment_variable(name);
  if (text.empty()) return otherwise;
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < lowest || value > highest) {
    fail(name, "the environment variable is \"{}\", but must be a number from {} to {}", text, lowest, highest);
  }
  return value;
}

struct Variables {
  Launcher launcher;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// The innermost launcher comes first: srun may start torchrun, or lend its machines to mpirun. Slurm sets the number of
// a step's tasks only under srun, and not in the batch script around it.
constexpr Variables kLaunchers[] = {
    {Launcher::Torchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {Launcher::Mpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {Launcher::Srun, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", nullptr},
};

/// `srun --pty bash` describes a step of several tasks, but the other tasks' shells have ended for lack of input. What
/// tells a command typed there from a task, or from a task's script, is that an interactive shell gives each command
/// a process group of its own.
bool is_typed_into_slurm_shell() {
  if (environment_variable("SLURM_PTY_PORT").empty()) return false;
  const pid_t task = number_in("SLURM_TASK_PID", 0, 1, INT_MAX);
  std::error_code ignored;
  const std::string input = std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", task), ignored);
  return input.starts_with("/dev/pts/") && getpgid(task) != getpgrp();
}

/// The tasks on this machine, from a list such as "8(x2),4". 0 if Slurm does not say.
int slurm_local_size(int size) {
  if (environment_variable("SLURM_STEP_NUM_NODES") == "1") return size;
  long node = number_in("SLURM_NODEID", -1, 0, INT_MAX);
  std::istringstream list(environment_variable("SLURM_STEP_TASKS_PER_NODE"));
  for (std::string entry; node >= 0 && std::getline(list, entry, ',');) {
    char* rest = nullptr;
    const long tasks = std::strtol(entry.c_str(), &rest, 10);
    node -= std::string_view(rest).starts_with("(x") ? std::strtol(rest + 2, nullptr, 10) : 1;
    if (node < 0 && tasks > 0 && tasks <= size) return static_cast<int>(tasks);
  }
  return 0;
}

}  // namespace

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool is_under_torchrun() {
  return !environment_variable("TORCHELASTIC_RUN_ID").empty() && environment_variable("HALFTONE_LAUNCHER").empty();
}

Placement read_placement() {
  for (const Variables& names : kLaunchers) {
    if (environment_variable(names.rank).empty() || environment_variable(names.size).empty()) continue;
    if (names.launcher == Launcher::Srun && is_typed_into_slurm_shell()) continue;
    const int size = number_in(names.size, 1, 1, kMostRanks);
    return {names.launcher, number_in(names.rank, 0, 0, size - 1), size, number_in(names.local_rank, 0, 0, size - 1),
            names.local_size != nullptr ? number_in(names.local_size, 0, 1, size) : slurm_local_size(size)};
  }
  return {};
}

}  // namespace halftone::detail
