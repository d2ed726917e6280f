// How a kernel reports an error without making the host wait for it.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// Host memory that the GPU can write. It holds the first error since the host last looked.
struct FaultSlot {
  const char* message;  ///< Null while there is no error.
  int64_t value;
  int64_t limit;
};

/// Launch::report() fills it in.
struct Fault {
  volatile FaultSlot* slot = nullptr;
  /// A host string literal, with {0} for the value and {1} for the limit. Kernels only pass its address on.
  const char* message = nullptr;

  HT_PORTABLE void raise(int64_t value, int64_t limit) const {
#ifdef __CUDA_ARCH__
    if (slot->message != nullptr) return;
    slot->value = value;
    slot->limit = limit;
    __threadfence_system();
    slot->message = message;
#else
    // One of the kernel's threads wins, and the host looks only after all have ended.
    const char* none = nullptr;
    if (!__atomic_compare_exchange_n(&slot->message, &none, message, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return;
    slot->value = value;
    slot->limit = limit;
#endif
  }
};

}  // namespace halftone::detail
