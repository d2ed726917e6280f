// The timed search between whole sequences of launches, such as one fused kernel against a library call and the
// passes around it.
#pragma once

#include <map>

#include "core/launch/launch_record.h"

namespace halftone::detail {

/// While one is active, launches neither run nor are recorded, and nothing pending is computed. They are collected
/// with scratch memory in place of their tensors, full of noise where it is read before it is written.
class SequenceTimer {
 public:
  static SequenceTimer*& active();

  void add(LaunchRecord record, const std::vector<Declared>& declared);
  /// Milliseconds for the launches of `sequence` on the GPU.
  double time(const std::function<void()>& sequence);

 private:
  struct Step {
    LaunchRecord record;
    std::vector<void*> pointers;
  };
  struct StandIn {
    Tensor scratch;
    bool holds_noise = false;
  };

  std::vector<Step> steps_;
  std::map<std::shared_ptr<Storage>, StandIn> stand_ins_;
};

struct Sequence {
  std::string name;              ///< The same in every process, since the cache keeps it.
  std::function<void()> launch;  ///< Submits the launches, and changes nothing else.
};

/// Returns the winner's index. The most promising come first, and the very first is taken where nothing is timed.
std::size_t autotune_sequences(const std::string& key, double flops, const std::vector<Sequence>& sequences);

}  // namespace halftone::detail
