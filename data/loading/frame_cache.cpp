#include "data/loading/frame_cache.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>

#include "core/base/placement.h"

namespace halftone::detail {
namespace {

constexpr std::int64_t kMostDefaultBytes = std::int64_t{32} << 30;

/// The bytes held by all caches of the process, which share one budget.
std::atomic<std::int64_t> process_bytes = 0;

/// A container may use less than its machine has.
std::int64_t usable_memory() {
  std::int64_t bytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::int64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

int local_ranks() {
  const Placement placement = read_placement();
  return placement.local_size > 0 ? placement.local_size : placement.size;
}

bool reserve(std::int64_t bytes, std::int64_t limit) {
  for (std::int64_t held = process_bytes; held + bytes <= limit;) {
    if (process_bytes.compare_exchange_weak(held, held + bytes)) return true;
  }
  return false;
}

}  // namespace

FrameCache::FrameCache(std::shared_ptr<const Frames> source, std::optional<std::int64_t> machine_bytes)
    : source_(std::move(source)),
      process_limit_(machine_bytes.value_or(std::min(usable_memory() / 2, kMostDefaultBytes)) / local_ranks()),
      frames_(source_->frame_count()) {}

FrameCache::~FrameCache() {
  for (const std::vector<std::uint8_t>& frame : frames_) process_bytes -= std::ssize(frame);
}

void FrameCache::read_frame(std::int64_t index, std::uint8_t* frame) {
  std::vector<std::uint8_t>& kept = frames_[index];
  std::unique_lock lock(mutex_);
  const bool is_kept = !kept.empty();
  lock.unlock();
  if (is_kept) {
    std::copy(kept.begin(), kept.end(), frame);
    return;
  }
  source_->read_frame(index, frame);
  const std::int64_t bytes = source_->frame_bytes(index);
  if (!reserve(bytes, process_limit_)) return;
  std::vector<std::uint8_t> copy(frame, frame + bytes);
  lock.lock();
  // Across an epoch's end, two threads may have been decoding the same frame.
  if (kept.empty()) {
    kept = std::move(copy);
  } else {
    process_bytes -= bytes;
  }
}

}  // namespace halftone::detail
