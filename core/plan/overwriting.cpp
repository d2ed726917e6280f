#include "core/plan/overwriting.h"

#include <algorithm>
#include <numeric>

namespace halftone::detail {

void overwrite_dead_inputs(Recording& recording, const std::vector<bool>& pinned) {
  std::vector<Buffer>& buffers = recording.buffers;
  std::vector<const RecordedLaunch*> first_user(buffers.size());
  std::vector<const RecordedLaunch*> last_user(buffers.size());
  for (const RecordedLaunch& launch : recording.launches) {
    for (const BufferUse& use : launch.uses) {
      if (first_user[use.buffer] == nullptr) first_user[use.buffer] = &launch;
      last_user[use.buffer] = &launch;
    }
  }
  const auto is_temporary = [&](std::size_t buffer) {
    return !buffers[buffer].outside && (buffer >= pinned.size() || !pinned[buffer]);
  };
  std::vector<std::size_t> moved_to(buffers.size());
  std::iota(moved_to.begin(), moved_to.end(), 0);
  for (RecordedLaunch& launch : recording.launches) {
    if (const auto& overwrite = launch.record.overwrite) {
      const BufferUse& input = launch.uses[overwrite->input];
      const BufferUse& result = launch.uses[overwrite->result];
      if (is_temporary(input.buffer) && is_temporary(result.buffer) && last_user[input.buffer] == &launch &&
          first_user[result.buffer] == &launch && input.region.begin == result.region.begin &&
          buffers[moved_to[input.buffer]].bytes == buffers[result.buffer].bytes &&
          std::ranges::count(launch.uses, input.buffer, &BufferUse::buffer) == 1) {
        moved_to[result.buffer] = moved_to[input.buffer];
        buffers[result.buffer].bytes = 0;
      }
    }
    for (BufferUse& use : launch.uses) use.buffer = moved_to[use.buffer];
  }
}

}  // namespace halftone::detail
