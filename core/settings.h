#pragma once

#include <halftone/core/runtime.h>

#include <optional>
#include <string>

namespace halftone::detail {

/// The process-wide switches that shape a step. A plan is replayed only under the ones it was recorded with.
struct Settings {
  std::optional<Device> default_device;
  bool grad = true;
  bool fusion = true;
  bool tf32 = false;
  bool deterministic = false;
  ConvKernels conv_kernels = ConvKernels::Auto;
  MemoryMode memory_mode = MemoryMode::Fast;
  /// For tests: a convolution takes the first of its routes whose name starts with this, if it has one.
  std::string conv_route;
  /// For tests: fills new and dead memory with NaN, so that reading what nothing wrote shows.
  bool poison = false;

  bool operator==(const Settings&) const = default;
};

Settings& settings();

}  // namespace halftone::detail
