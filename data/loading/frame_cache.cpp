#include "data/loading/frame_cache.h"

#include <algorithm>
#include <atomic>

#include "core/base/memory_limit.h"
#include "core/base/placement.h"

namespace halftone::detail {
namespace {

constexpr std::int64_t kMostDefaultBytes = std::int64_t{32} << 30;

/// The bytes held by all caches of the process, which share one budget.
std::atomic<std::int64_t> process_bytes = 0;

/// Half of the memory that the process may use. A larger request is granted up to three quarters of what is free, since
/// outgrowing a limit ends the process.
std::int64_t machine_budget(std::optional<std::int64_t> asked) {
  const MemoryAllowance memory = host_memory();
  return std::min(asked.value_or(std::min(memory.total / 2, kMostDefaultBytes)), (memory.free + process_bytes) / 4 * 3);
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
      process_limit_(machine_budget(machine_bytes) / local_ranks()),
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
