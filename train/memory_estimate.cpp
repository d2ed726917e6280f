#include "train/memory_estimate.h"

#include "train/workload.h"

namespace halftone::train {

MemoryEstimate estimate_memory(const MemoryOptions& options) {
  Execution execution = options.execution;
  execution.device = Device::CPU;
  execution.activate();
  Workload work(options.model, execution, options.batch_size, options.image_size);
  MemoryEstimate estimate{work.images.size(0), work.step.memory(work.images, work.labels), {}};
  if (options.fit_bytes) estimate.largest_batch = work.step.largest_batch(*options.fit_bytes, work.images, work.labels);
  return estimate;
}

}  // namespace halftone::train
