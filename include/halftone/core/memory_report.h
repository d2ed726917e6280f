#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace halftone {

/// What a step holds at the moment when it holds most.
struct MemoryReport {
  struct Part {
    std::string name;
    std::int64_t bytes = 0;
  };

  std::int64_t peak_bytes = 0;
  /// These add up to the peak: "weights", "half_copies" (of FP32 weights), "masters", "gradients" (of weights),
  /// "optimizer_state", "inputs", "activations", "activation_gradients", "workspace", and "other" for small state and
  /// for what packing and the allocator leave unused.
  std::vector<Part> categories;
  /// The activations, by the layer that made them, the largest first.
  std::vector<Part> layers;
  /// Of the values in the feature maps that the step's forward pass writes, the share that is stored in 8 bits.
  double fp8_share = 0;
};

/// A table in MiB.
std::string to_string(const MemoryReport& report);

}  // namespace halftone
