// Decoded samples on the host.
#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace halftone::detail {

/// Keeps the frames that it sees first, and never evicts one: under a shuffled order no choice would hit more often.
/// Any number of threads may read it.
class FrameCache {
 public:
  using Decode = std::function<void(std::int64_t index, std::uint8_t* frame)>;

  /// `machine_bytes` is as LoaderOptions::cache_bytes.
  FrameCache(std::int64_t frames, Decode decode, std::optional<std::int64_t> machine_bytes);
  ~FrameCache();
  FrameCache(const FrameCache&) = delete;
  FrameCache& operator=(const FrameCache&) = delete;

  void read(std::int64_t index, std::span<std::uint8_t> frame);

 private:
  Decode decode_;
  std::int64_t process_limit_;
  std::mutex mutex_;
  std::vector<std::vector<std::uint8_t>> frames_;  ///< Once filled, an entry never changes.
};

}  // namespace halftone::detail
