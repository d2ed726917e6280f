// Sharing memory with other libraries through DLPack, without a copy. Include <dlpack/dlpack.h> to look inside.
#pragma once

#include <halftone/core/tensor.h>

struct DLManagedTensor;

namespace halftone {

/// Waits for the tensor's value. The memory stays valid until the result's deleter is called, on any thread.
/// Call synchronize() before the other side reads what ops wrote later,
/// or writes what they still read.
DLManagedTensor* to_dlpack(const Tensor& tensor);

/// The other side must have finished writing. Its deleter is called once the last view is gone. If this throws, the
/// caller still owns `managed`.
Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace halftone
