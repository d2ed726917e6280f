#include "core/plan/arena.h"

#include <algorithm>

#include "core/device/memory.h"

namespace halftone::detail {

void Arena::release() {
  free_bytes(device_, data_, bytes_, Pool::Direct, uses_);
  data_ = nullptr;
  bytes_ = 0;
}

void Arena::reserve(std::int64_t bytes) {
  if (data_ != nullptr && bytes <= bytes_) return;
  release();
  // Eager steps and autotuning leave large blocks cached.
  release_cached_memory(device_);
  data_ = allocate_bytes("capture", device_, bytes, Pool::Direct);
  bytes_ = bytes;
}

void Arena::note_use() {
  last_user_ = &Context::current();
  if (device_ == Device::CUDA) uses_.begin(Access::Write, false);
}

std::shared_ptr<ArenaPool> ArenaPool::of(Device device) {
  static std::mutex mutex;
  static std::weak_ptr<ArenaPool> shared[2];
  const std::scoped_lock lock(mutex);
  std::weak_ptr<ArenaPool>& entry = shared[static_cast<int>(device)];
  std::shared_ptr<ArenaPool> pool = entry.lock();
  if (!pool) entry = pool = std::make_shared<ArenaPool>(device);
  return pool;
}

std::shared_ptr<const Arena> ArenaPool::borrow(std::int64_t bytes) {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Arena>(device_));
  // On the GPU an idle arena may still have work queued, so only the thread's own latest one costs no wait.
  auto chosen = std::ranges::find(idle_, &Context::current(), &Arena::last_user_);
  if (chosen == idle_.end()) chosen = idle_.begin();
  Arena* taken = chosen->release();
  idle_.erase(chosen);
  lock.unlock();

  const std::shared_ptr<Arena> arena(taken, [pool = shared_from_this()](Arena* done) {
    // Again, because a replay is several launches, and the next borrower must wait for the last.
    done->note_use();
    const std::scoped_lock returning(pool->mutex_);
    pool->idle_.emplace_back(done);
  });
  arena->reserve(bytes);
  arena->note_use();
  return arena;
}

void ArenaPool::release() {
  const std::scoped_lock lock(mutex_);
  for (const std::unique_ptr<Arena>& arena : idle_) arena->release();
}

}  // namespace halftone::detail
