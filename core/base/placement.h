// What a launcher has told this process, in its environment, about its place in a job.
#pragma once

#include <cstdint>
#include <string>

namespace halftone::detail {

enum class Launcher : std::uint8_t { None, Torchrun, Mpirun, Srun };

struct Placement {
  /// Halftone's own launcher speaks as torchrun does to GPU ranks, and goes through mpirun for CPU ranks.
  Launcher launcher = Launcher::None;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;  ///< The ranks on this machine; 0 if the launcher does not say.

  bool is_on_one_machine() const { return local_size == size; }
};

/// Read afresh from the environment. Throws, naming the variable, if one is malformed.
Placement read_placement();

/// Whether torchrun itself started this process. Other launchers also set RANK and WORLD_SIZE.
bool is_under_torchrun();

/// Empty if the variable is not set.
std::string environment_variable(const char* name);

}  // namespace halftone::detail
