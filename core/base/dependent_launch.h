#pragma once

namespace halftone::detail {

/// Whether this thread's kernels should start as dependent launches (core/kernels/start.cuh), where the card has those.
inline bool& wants_dependent_launch() {
  thread_local bool wants = false;
  return wants;
}

/// Whether it wants that, the loaded kernels have the wait for it, and the driver can put such a launch into a graph.
bool has_dependent_launch();

}  // namespace halftone::detail
