#include "core/base/placement.h"

#include <charconv>
#include <cstdlib>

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

}  // namespace

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

Placement read_placement() {
  for (const Variables& names : kLaunchers) {
    if (environment_variable(names.rank).empty() || environment_variable(names.size).empty()) continue;
    const int size = number_in(names.size, 1, 1, kMostRanks);
    const int slurm_local_size = environment_variable("SLURM_STEP_NUM_NODES") == "1" ? size : 0;
    return {names.launcher, number_in(names.rank, 0, 0, size - 1), size, number_in(names.local_rank, 0, 0, size - 1),
            names.local_size != nullptr ? number_in(names.local_size, 0, 1, size) : slurm_local_size};
  }
  return {};
}

}  // namespace halftone::detail
