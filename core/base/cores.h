// How many threads a rank should use. Launchers were made for programs that need one core a rank, but a rank that
// feeds a GPU needs all that it can have.
#pragma once

#include "core/base/placement.h"

namespace halftone::detail {

/// Counts of logical CPUs.
struct Cores {
  int own = 1;       ///< That this process may run on.
  int launcher = 1;  ///< That its parent may run on. A launcher binds its ranks, but not itself.
  int machine = 1;

  static Cores read();
};

/// `openmp_threads` is OMP_NUM_THREADS, or else the cores that the process may run on. A value that the user has set
/// holds. Otherwise the ranks of a machine divide the job's cores there.
int threads_for_rank(const Placement& placement, const Cores& cores, int openmp_threads);

/// A warning with the flag to add, if the launcher has left the rank one core of a machine that has more. Otherwise
/// empty.
std::string advice_on_cores(const Placement& placement, const Cores& cores, int threads);

}  // namespace halftone::detail
