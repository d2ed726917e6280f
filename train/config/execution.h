// Where and in which types a model runs.
#pragma once

#include <halftone/amp/amp.h>
#include <halftone/core/runtime.h>

#include "train/base/ranks.h"
#include "train/base/record.h"

namespace halftone::train {

// As the flags spell them.
std::string name_of(Level level);
std::string name_of(ConvKernels kernels);
std::string name_of(MemoryMode mode);

/// The card has no arithmetic in the half type that was asked for.
class UnsupportedType : public Error {
 public:
  using Error::Error;
};

struct Execution {
  Device device = Device::CPU;
  Level level = Level::O0;
  DType half = DType::Float16;
  bool tf32 = false;
  ConvKernels conv_kernels = ConvKernels::Auto;
  MemoryMode memory_mode = MemoryMode::Fast;
  bool deterministic = false;
  Sharing sharing{};
  bool fp8 = false;

  /// Sets the process's default device and switches.
  void activate() const;
  /// Throws UnsupportedType. activate() calls it for the local card. `capability` is 75 for compute capability 7.5.
  void require_types_of(const std::string& card, int capability) const;
  /// As --dtype spells it, whatever the level.
  std::string dtype_flag() const { return fp8 ? "fp8" : halftone::name_of(half); }
  /// The usual options with these types. O0 has no use for --dtype.
  AmpOptions amp_options(double initial_scale) const {
    return {.half = half, .initial_scale = initial_scale, .fp8 = fp8 && level != Level::O0};
  }
  /// The type that convolutions run in: "fp32", "tf32", "fp16", "bf16" or "fp8".
  std::string dtype_name() const;
};

/// What every result starts with: `model`, `amp`, `dtype`, `gpu` and `ranks`.
Record result_heading(const std::string& model, const Execution& execution);

std::int64_t parameter_count(const Module& model);
/// The GPU's name, or "cpu".
std::string hardware_name(Device device);

}  // namespace halftone::train
