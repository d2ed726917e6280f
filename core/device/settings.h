#pragma once

#include <halftone/core/runtime.h>

#include <string>

#include "core/base/threads.h"

namespace halftone::detail {

/// The process-wide switches that shape a step. A plan is replayed only under the ones it was recorded with.
struct Settings {
  Atomic<bool> fusion = true;
  Atomic<bool> tf32 = false;
  Atomic<bool> deterministic = false;
  Atomic<ConvKernels> conv_kernels = ConvKernels::Auto;
  Atomic<MemoryMode> memory_mode = MemoryMode::Fast;

  // The rest is for tests, which set it while no other thread runs.
  /// A convolution takes the first of its routes whose name starts with this, if it has one.
  std::string conv_route;
  std::string lstm_route;  ///< The same for an LSTM.
  /// If not 0, fused kernels are compiled for this compute capability, even for a step that runs on the CPU.
  int compile_for = 0;
  /// Fills new and dead memory with NaN, so that reading what nothing wrote shows.
  bool poison = false;

  bool operator==(const Settings&) const = default;
};

Settings& settings();

}  // namespace halftone::detail
