// Raw memory on either device.
#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <string_view>

namespace halftone::detail {

enum class Pool : std::uint8_t {
  Cached,  ///< Stream-ordered on the GPU, and kept for reuse when freed.
  Direct,  ///< Straight from the driver and back to it.
};

/// Throws OutOfMemory, naming `op`.
char* allocate_bytes(std::string_view op, Device device, std::int64_t bytes, Pool pool);
void free_bytes(Device device, char* data, std::int64_t bytes, Pool pool) noexcept;

/// What tensors and arenas hold now.
std::int64_t allocated_bytes(Device device);
/// What the driver or the operating system could still give.
std::int64_t available_bytes(Device device);
/// Waits for the GPU, and returns cached blocks to its driver.
void release_cached_memory(Device device);

}  // namespace halftone::detail
