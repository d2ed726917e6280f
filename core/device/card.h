// The GPU that kernels are chosen for, which need not be in this machine.
#pragma once

#include <halftone/core/dtype.h>

namespace halftone::detail {

struct Card {
  int capability = 0;  ///< That which the kernels were compiled for: 80 for sm_80. The card may be newer.
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< The most that a block can have.
  bool runs_sm90a = false;
  bool has_clusters = false;
  bool has_grid_barrier = false;
  /// Otherwise no kernel can be timed on it, and cuDNN and cuBLASLt cannot be asked about it.
  bool is_present = false;
};

inline constexpr Card kAbsentH100{90, 132, 227 << 10, true, true, true, false};

/// While this thread records a step only to learn its memory: the card to plan for, wherever the tensors are.
const Card*& assumed_card();

/// The card that a launch on `device` is planned for. Null means the CPU.
const Card* target_card(Device device);

/// Whether the launch will really run on a GPU, so that libraries may be asked to choose its kernel.
inline bool runs_on_gpu(Device device) {
  const Card* card = target_card(device);
  return card != nullptr && card->is_present;
}

}  // namespace halftone::detail
