#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <memory>

namespace halftone::detail {

/// The memory that all plans of a device share. Nothing in it lasts from one replay to the next.
class Arena {
 public:
  /// The arena is freed with its last holder.
  static std::shared_ptr<Arena> of(Device device);

  explicit Arena(Device device) : device_(device) {}
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// Returns the start, which moves when the arena has to grow.
  char* reserve(std::int64_t bytes);
  /// The next replay reserves it again.
  void release();

 private:
  Device device_;
  char* data_ = nullptr;
  std::int64_t bytes_ = 0;
};

}  // namespace halftone::detail
