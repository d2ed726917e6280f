#include "core/device/memory.h"

#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/base/check.h"
#include "core/base/memory_limit.h"
#include "core/device/gpu.h"
#include "core/device/settings.h"

namespace halftone::detail {
namespace {

std::atomic<int64_t>& allocated(Device device) {
  static std::atomic<int64_t> bytes[2] = {};
  return bytes[static_cast<int>(device)];
}

char* allocate_on_host(int64_t bytes) {
  // Linux grants more than it has, and kills the process when the pages are touched.
  static const int64_t limit = host_memory().total;
  if (bytes > limit - allocated(Device::CPU)) return nullptr;
  return static_cast<char*>(
      std::aligned_alloc(kStorageAlignment, ceil_div(bytes, kStorageAlignment) * kStorageAlignment));
}

}  // namespace

bool& allocating_scratch() {
  thread_local bool is_scratch = false;
  return is_scratch;
}

char* allocate_bytes(std::string_view op, Device device, int64_t bytes, Pool pool) {
  thread_local bool last_was_scratch = false;
  if (device == Device::CUDA && std::exchange(last_was_scratch, allocating_scratch()) && !allocating_scratch()) {
    gpu::release_cached_memory();
  }
  // Even an empty tensor gets an address, because kernels take a null pointer for an absent one.
  const int64_t asked = greater<int64_t>(bytes, 1);
  char* data = device == Device::CUDA ? gpu::allocate(asked, pool) : allocate_on_host(asked);
  if (data == nullptr) {
    throw OutOfMemory(describe_failure(
        op, fmt::format("out of memory on {}: {:.0f} MiB more are needed, with {:.0f} MiB in use and {:.0f} MiB free",
                        name_of(device), in_mib(bytes), in_mib(allocated(device)), in_mib(available_bytes(device)))));
  }
  allocated(device) += bytes;
  if (settings().poison) fill_bytes(data, kPoisonByte, bytes, device == Device::CUDA ? gpu::stream() : nullptr);
  return data;
}

void free_bytes(Device device, char* data, int64_t bytes, Pool pool, StreamUses& uses) noexcept {
  if (data == nullptr) return;
  allocated(device) -= bytes;
  if (device == Device::CUDA) {
    gpu::free(data, pool, uses);
  } else {
    std::free(data);
  }
}

void copy_bytes(void* target, const void* source, int64_t bytes, GpuStream stream) {
  if (stream != nullptr) {
    gpu::copy(target, source, bytes, stream);
  } else if (bytes > 0) {
    std::memmove(target, source, bytes);
  }
}

void fill_bytes(void* target, int value, int64_t bytes, GpuStream stream) {
  if (stream != nullptr) {
    gpu::fill_bytes(target, value, bytes, stream);
  } else {
    std::memset(target, value, bytes);
  }
}

int64_t allocated_bytes(Device device) { return allocated(device); }

int64_t available_bytes(Device device) { return device == Device::CUDA ? gpu::free_memory() : host_memory().free; }

void release_cached_memory(Device device) {
  if (device == Device::CUDA) gpu::release_cached_memory();
}

}  // namespace halftone::detail
