// Plans a GPU training step without running it, so it needs no GPU.
#pragma once

#include <halftone/core/memory_report.h>

#include "train/setup/run_config.h"

namespace halftone::train {

struct MemoryEstimate {
  Shape inputs;  ///< Of a whole batch.
  std::int64_t classes = 0;
  MemoryReport report;
  std::optional<std::int64_t> largest_batch;  ///< The largest that fits in `fit_bytes`.
};

/// The run that these options would train, without its data. If they name none, usual sizes are assumed.
RunConfig config_to_plan(TrainOptions options, const Warn& warn);

/// The device in `options` is ignored.
MemoryEstimate estimate_memory(TrainOptions options, const RunConfig& config, std::optional<std::int64_t> fit_bytes);

}  // namespace halftone::train
