#pragma once

#include <halftone/core/memory_report.h>

#include "train/config/recipe.h"

namespace halftone::train {

struct MemoryOptions {
  std::string model;
  Execution execution;  ///< Its device is ignored.
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> image_size;
  std::optional<std::int64_t> fit_bytes;
  FewShotFlags few_shot;
  DetectorFlags detector;
};

struct MemoryEstimate {
  std::int64_t batch_size = 0;
  MemoryReport report;
  std::optional<std::int64_t> largest_batch;  ///< The largest that fits in `fit_bytes`.
};

/// Plans a GPU training step without running it, so it needs no GPU.
MemoryEstimate estimate_memory(const MemoryOptions& options);

}  // namespace halftone::train
