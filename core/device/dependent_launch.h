#pragma once

namespace halftone::detail {

/// Whether this thread's kernels should start as dependent launches (core/kernels/start.cuh), where the card has those.
inline bool& wants_dependent_launch() {
  thread_local bool wants = false;
  return wants;
}

}  // namespace halftone::detail
