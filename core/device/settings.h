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
  /// The step being recorded will not run: it is planned as an H100 would run it, with kernels chosen by rule and no
  /// library asked, whichever device its tensors are on.
  bool estimating = false;
  /// For tests: a convolution takes the first of its routes whose name starts with this, if it has one.
  std::string conv_route;
  std::string lstm_route;  ///< The same for an LSTM.
  /// For tests: fills new and dead memory with NaN, so that reading what nothing wrote shows.
  bool poison = false;

  bool operator==(const Settings&) const = default;
};

Settings& settings();

inline bool plans_for_gpu(Device device) { return device == Device::CUDA || settings().estimating; }
inline bool runs_on_gpu(Device device) { return device == Device::CUDA && !settings().estimating; }
constexpr int kEstimatedMultiprocessors = 132;

}  // namespace halftone::detail
