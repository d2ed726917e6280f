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

FrameCache::FrameCache(std::int64_t frames, Decode decode, std::optional<std::int64_t> machine_bytes)
    : decode_(std::move(decode)), process_limit_(machine_budget(machine_bytes) / local_ranks()), frames_(frames) {}

FrameCache::~FrameCache() {
  for (const std::vector<std::uint8_t>& frame : frames_) process_bytes -= std::ssize(frame);
}

void FrameCache::read(std::int64_t index, std::span<std::uint8_t> frame) {
  std::vector<std::uint8_t>& kept = frames_[index];
  std::unique_lock lock(mutex_);
  const bool is_kept = !kept.empty();
  lock.unlock();
  if (is_kept) {
    std::copy(kept.begin(), kept.end(), frame.begin());
    return;
  }
  decode_(index, frame.data());
  const std::int64_t bytes = std::ssize(frame);
  if (!reserve(bytes, process_limit_)) return;
  std::vector<std::uint8_t> copy(frame.begin(), frame.end());
  lock.lock();
  // Across an epoch's end, two threads may have been decoding the same frame.
  if (kept.empty()) {
    kept = std::move(copy);
  } else {
    process_bytes -= bytes;
  }
}

}  // namespace halftone::detail
