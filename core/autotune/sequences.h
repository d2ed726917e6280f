// Autotuning between whole sequences of launches, such as one fused kernel against a library call and the
// passes around it.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace halftone::detail {

struct Sequence {
  std::string name;              ///< The same in every process, since the cache keeps it.
  std::function<void()> launch;  ///< Submits the launches, and changes nothing else.
  /// Its tensors are its own, so the pending values among them are computed as usual, and count towards its time.
  bool owns_tensors = false;
};

/// Returns the winner's index. The most promising come first, and the very first is taken where nothing is timed.
std::size_t autotune_sequences(const std::string& key, double flops, const std::vector<Sequence>& sequences);

/// The milliseconds of each, for a choice that depends on more than these. Empty where nothing is timed.
std::vector<double> time_sequences(const std::string& key, double flops, const std::vector<Sequence>& sequences);

}  // namespace halftone::detail
