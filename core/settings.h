#pragma once

#include <halftone/core/dtype.h>

#include <optional>

namespace halftone::detail {

/// The process-wide switches that shape a step. A plan is replayed only under the ones it was recorded with.
struct Settings {
  std::optional<Device> default_device;
  bool grad = true;
  bool fusion = true;
  bool tf32 = false;
  /// For tests: fills new and dead memory with NaN, so that reading what nothing wrote shows.
  bool poison = false;

  bool operator==(const Settings&) const = default;
};

Settings& settings();

}  // namespace halftone::detail
