// Raw memory on either device.
#pragma once

#include <halftone/core/dtype.h>

#include <cstdint>
#include <string_view>

#include "core/device/context.h"

namespace halftone::detail {

/// Every allocation starts on such a boundary, in the arena too.
constexpr std::int64_t kStorageAlignment = 256;

enum class Pool : std::uint8_t {
  Cached,  ///< Stream-ordered on the GPU, and kept for reuse when freed.
  Direct,  ///< Straight from the driver and back to it.
};

/// Throws OutOfMemory, naming `op`.
char* allocate_bytes(std::string_view op, Device device, std::int64_t bytes, Pool pool);
void free_bytes(Device device, char* data, std::int64_t bytes, Pool pool, StreamUses& uses) noexcept;

// For use inside a launch. `stream` is null on the CPU, and either pointer may be to the host on the GPU.
void copy_bytes(void* target, const void* source, std::int64_t bytes, GpuStream stream);
void fill_bytes(void* target, int value, std::int64_t bytes, GpuStream stream);

/// Every type reads these bytes as NaN or -1.
constexpr int kPoisonByte = 0xFF;

constexpr double in_mib(std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

/// What tensors and arenas hold now.
std::int64_t allocated_bytes(Device device);
/// What the driver or the operating system could still give.
std::int64_t available_bytes(Device device);
/// Waits for the GPU, and returns cached blocks to its driver.
void release_cached_memory(Device device);

/// See AutotuneScope.
bool& allocating_scratch();

}  // namespace halftone::detail
