#include "core/launch/constants.h"

#include <algorithm>

#include "core/device/context.h"
#include "core/launch/pending.h"

namespace halftone::detail {
namespace {

/// A result that is larger than this, and than its sources, is a broadcast. It is cheaper to make than to keep.
constexpr int64_t kMostGrownBytes = 1 << 20;

bool is_foldable(const RecordedLaunch& launch, const std::vector<Buffer>& buffers, const std::vector<int>& writers,
                 const std::vector<bool>& pinned) {
  int64_t read = 0;
  int64_t written = 0;
  for (const BufferUse& use : launch.uses) {
    const Buffer& buffer = buffers[use.buffer];
    const bool reads = use.access == Access::Read;
    if (reads ? !buffer.outside || buffer.written : buffer.outside || pinned[use.buffer] || writers[use.buffer] > 1)
      return false;
    (reads ? read : written) += buffer.bytes;
  }
  return !launch.record.collective && written > 0 && written <= std::max(2 * read, kMostGrownBytes);
}

void run_once(const RecordedLaunch& launch, std::vector<Buffer>& buffers) {
  std::vector<void*> pointers;
  for (const BufferUse& use : launch.uses) {
    Buffer& buffer = buffers[use.buffer];
    if (!buffer.outside) buffer.outside = std::make_shared<Storage>(buffer.device, buffer.bytes);
    buffer.written = false;
    force_before(*buffer.outside, use.access);
    buffer.outside->allocate(launch.record.name);
    buffer.outside->order_after_other_threads(use.access);
    pointers.push_back(buffer.outside->data() + use.region.begin);
  }
  execute(launch.record, pointers);
  ++Context::current().queued;
}

}  // namespace

bool& folds_constants() {
  thread_local bool folds = false;
  return folds;
}

void fold_constants(Recording& recording, const std::vector<bool>& pinned) {
  std::vector<int> writers(recording.buffers.size());
  for (const RecordedLaunch& launch : recording.launches) {
    for (const BufferUse& use : launch.uses) writers[use.buffer] += use.access == Access::Write ? 1 : 0;
  }
  // Launches that share a description compute one value together, so they stay together.
  std::map<const void*, int> sharers;
  for (const RecordedLaunch& launch : recording.launches) ++sharers[launch.record.description.get()];
  std::vector<RecordedLaunch> kept;
  for (RecordedLaunch& launch : recording.launches) {
    const bool is_alone = !launch.record.description || sharers[launch.record.description.get()] == 1;
    if (is_alone && is_foldable(launch, recording.buffers, writers, pinned)) {
      run_once(launch, recording.buffers);
    } else {
      kept.push_back(std::move(launch));
    }
  }
  recording.launches = std::move(kept);
}

}  // namespace halftone::detail
