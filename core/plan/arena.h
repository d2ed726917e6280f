#pragma once

#include <halftone/core/dtype.h>

#include <memory>
#include <mutex>
#include <vector>

#include "core/device/context.h"

namespace halftone::detail {

/// The block of memory that a replay keeps its temporary buffers in. Nothing in it lasts from one replay to the next.
class Arena {
 public:
  explicit Arena(Device device) : device_(device) {}
  ~Arena() { release(); }
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  /// It moves when the arena has to grow.
  char* start() const { return data_; }

 private:
  friend class ArenaPool;
  void reserve(std::int64_t bytes);
  void release();
  void note_use();

  Device device_;
  char* data_ = nullptr;
  std::int64_t bytes_ = 0;
  const Context* last_user_ = nullptr;
  StreamUses uses_;
};

/// The arenas that all plans of a device share. There is only one unless threads replay at the same moment, so a
/// program that hands its steps from thread to thread needs no more memory than with one thread.
class ArenaPool : public std::enable_shared_from_this<ArenaPool> {
 public:
  /// The pool and its memory are freed with its last holder.
  static std::shared_ptr<ArenaPool> of(Device device);
  explicit ArenaPool(Device device) : device_(device) {}

  /// An arena of at least this size, which is the calling thread's until the pointer is dropped.
  std::shared_ptr<const Arena> borrow(std::int64_t bytes);
  /// Frees the memory of those that are not borrowed. The next replay allocates it again.
  void release();

 private:
  Device device_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Arena>> idle_;
};

}  // namespace halftone::detail
