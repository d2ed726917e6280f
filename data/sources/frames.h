#pragma once

#include <cstdint>

namespace halftone::detail {

/// A frame is a decoded sample as one block of bytes, ready for upload. Any number of threads may read them.
class Frames {
 public:
  virtual ~Frames() = default;

  virtual std::int64_t frame_count() const = 0;
  virtual std::int64_t frame_bytes(std::int64_t index) const = 0;
  virtual void read_frame(std::int64_t index, std::uint8_t* frame) const = 0;
};

}  // namespace halftone::detail
