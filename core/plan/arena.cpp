#include "core/plan/arena.h"

#include "core/device/memory.h"

namespace halftone::detail {

std::shared_ptr<Arena> Arena::of(Device device) {
  static std::weak_ptr<Arena> shared[2];
  std::weak_ptr<Arena>& entry = shared[static_cast<int>(device)];
  std::shared_ptr<Arena> arena = entry.lock();
  if (!arena) entry = arena = std::make_shared<Arena>(device);
  return arena;
}

Arena::~Arena() { release(); }

void Arena::release() {
  free_bytes(device_, data_, bytes_, Pool::Direct);
  data_ = nullptr;
  bytes_ = 0;
}

char* Arena::reserve(std::int64_t bytes) {
  if (data_ == nullptr || bytes > bytes_) {
    release();
    // Eager steps and searches leave large blocks cached.
    release_cached_memory(device_);
    data_ = allocate_bytes("capture", device_, bytes, Pool::Direct);
    bytes_ = bytes;
  }
  return data_;
}

}  // namespace halftone::detail
