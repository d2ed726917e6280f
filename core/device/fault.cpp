#include "core/device/fault.h"

#include <halftone/core/error.h>

#include <mutex>

#include "core/base/check.h"
#include "core/device/gpu.h"

namespace halftone::detail {
namespace {

void throw_from(volatile FaultSlot& slot) {
  const char* message = slot.message;
  if (message == nullptr) return;
  const int64_t value = slot.value;
  const int64_t limit = slot.limit;
  slot.message = nullptr;
  throw Error(fmt::format(fmt::runtime(message), value, limit));
}

void throw_gpu_fault(const Context& context) {
  volatile FaultSlot* slot = context.gpu_faults;
  if (slot == nullptr) return;
  // Several threads may look at one slot.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (slot->message == nullptr) return;
  // Steps already queued may meet the same fault. Let them end, so that it is thrown only once.
  gpu::synchronize();
  throw_from(*slot);
}

}  // namespace

volatile FaultSlot* fault_slot(Device device) {
  Context& context = Context::current();
  return device == Device::CPU ? &context.cpu_faults : static_cast<volatile FaultSlot*>(context.gpu_faults);
}

std::shared_ptr<volatile int[]> new_host_flags(Device device, int count) {
  if (device == Device::CPU) return std::shared_ptr<volatile int[]>(new int[count]());
  return {static_cast<int*>(gpu::allocate_mapped(count * int64_t{sizeof(int)})), gpu::free_mapped};
}

void throw_reported_fault(Waited waited) {
  if (void (*check)() = check_job) check();
  Context& own = Context::current();
  throw_from(own.cpu_faults);
  throw_gpu_fault(own);
  for (const Context* source : own.sources) throw_gpu_fault(*source);
  if (waited != Waited::ForNothing) own.sources.clear();
  if (waited != Waited::ForAllThreads) return;
  for (const Context* other : Context::all()) {
    if (!other->is_borrowed) throw_gpu_fault(*other);
  }
}

}  // namespace halftone::detail
