// Where a job's ranks meet, as their launcher's environment gives it.
#pragma once

#include <string>

#include "core/base/placement.h"

namespace halftone::detail {

struct MeetingPlace {
  std::string host;  ///< Rank 0's machine.
  int first_port = 0;
  /// Rank 0 listens on the first of so many consecutive ports that is free. It is 1 for a port that the user chose,
  /// since that port may be all that tells two jobs apart.
  int ports = 1;
  /// The same on all ranks of this job, and different for any other job that could come to the same port.
  std::string job;
};

/// Throws if the environment does not say, or is malformed.
MeetingPlace meeting_place(const Placement& placement);

}  // namespace halftone::detail
