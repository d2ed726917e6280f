// The rendezvous, in which rank 0 hands NCCL's id to the other ranks over TCP. No tensor travels this way.
#pragma once

#include "distributed/meeting_place.h"

namespace halftone::detail {

/// Returns rank 0's `bytes`, of which every rank gives as many. The ranks may come in any order, and rank 0 returns
/// once all have been served. A connection that is not from a rank of this job is ignored. That guards against
/// accidents, but is no authentication, of which NCCL has none either. Throws, naming the likely cause, after the
/// timeout.
std::string broadcast_at(const MeetingPlace& place, const Placement& placement, std::string bytes,
                         double timeout_seconds);

}  // namespace halftone::detail
