#include "core/device/fault.h"

#include <halftone/core/error.h>

#include "core/base/check.h"
#include "core/comm/collective.h"
#include "core/device/gpu.h"

namespace halftone::detail {
namespace {

FaultSlot cpu_slot{};
volatile FaultSlot* gpu_slot = nullptr;

void throw_from(volatile FaultSlot& slot) {
  const char* message = slot.message;
  const int64_t value = slot.value;
  const int64_t limit = slot.limit;
  slot.message = nullptr;
  throw Error(fmt::format(fmt::runtime(message), value, limit));
}

}  // namespace

Fault make_fault(Device device, const char* message) {
  if (device == Device::CPU) return {&cpu_slot, message};
  if (gpu_slot == nullptr) gpu_slot = static_cast<FaultSlot*>(gpu::allocate_mapped(sizeof(FaultSlot)));
  return {gpu_slot, message};
}

volatile int* new_host_flag(Device device) {
  constexpr int kFlags = 4096;
  static int on_cpu[kFlags];
  static int* on_gpu = nullptr;
  static int handed_out = 0;
  if (device == Device::CUDA && on_gpu == nullptr) on_gpu = static_cast<int*>(gpu::allocate_mapped(sizeof(on_cpu)));
  handed_out = (handed_out + 1) % kFlags;
  int* flag = (device == Device::CUDA ? on_gpu : on_cpu) + handed_out;
  *flag = 0;
  return flag;
}

void throw_reported_fault() {
  if (world() != nullptr) world()->throw_if_failed();
  if (cpu_slot.message != nullptr) throw_from(cpu_slot);
  if (gpu_slot != nullptr && gpu_slot->message != nullptr) {
    // Steps already queued may meet the same fault. Let them end, so that it is thrown only once.
    gpu::synchronize();
    throw_from(*gpu_slot);
  }
}

}  // namespace halftone::detail
