// Decoded frames on the host.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "data/sources/frame_source.h"

namespace halftone::detail {

/// Keeps the frames that it sees first, and never evicts one: under a shuffled order no choice would hit more often.
/// Any number of threads may read it.
class FrameCache {
 public:
  /// `machine_bytes` is as LoaderOptions::cache_bytes.
  FrameCache(std::shared_ptr<const Frames> source, std::optional<std::int64_t> machine_bytes);
  ~FrameCache();
  FrameCache(const FrameCache&) = delete;
  FrameCache& operator=(const FrameCache&) = delete;

  const Frames& source() const { return *source_; }
  void read_frame(std::int64_t index, std::uint8_t* frame);

 private:
  std::shared_ptr<const Frames> source_;
  std::int64_t process_limit_;
  std::mutex mutex_;
  std::vector<std::vector<std::uint8_t>> frames_;  ///< Once filled, an entry never changes.
};

}  // namespace halftone::detail
