#pragma once

#include "core/autotune/tuning_cache.h"
#include "core/device/gpu.h"

namespace halftone::detail {

/// TuningCache::wait_for_turn() for the GPU's cache. Null at once if that has the key.
[[nodiscard]] inline std::unique_ptr<Preparation> turn_to_tune(const std::string& key) {
  TuningCache& cache = TuningCache::of_gpu();
  if (cache.find(key)) return nullptr;
  // The trials queue behind this thread's earlier work. If that holds a collective, it needs the other ranks, which
  // must not be waiting for this turn to end.
  gpu::Event(gpu::stream()).wait();
  return cache.wait_for_turn(key);
}

}  // namespace halftone::detail
