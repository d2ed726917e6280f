#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone {

/// What a launched function is given. Each pointer is to a tensor's first element; follow its strides from there.
struct LaunchContext {
  std::vector<const void*> reads;
  std::vector<void*> writes;
  void* stream = nullptr;  ///< The cudaStream_t to queue on; null on the CPU.
};

/// The only way to a tensor's memory. `function` runs now, or inside `capture` when the step is replayed, so it
/// must capture by value and hold no tensors. A tensor that is read and written goes in both lists.
void launch(std::string_view name, const std::vector<Tensor>& reads, const std::vector<Tensor>& writes,
            std::function<void(const LaunchContext&)> function);

}  // namespace halftone
