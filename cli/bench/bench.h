// Whole training steps on random data, defined as in benchmarks/torch_baseline.py.
#pragma once

#include "cli/bench/lstm_workload.h"
#include "train/base/record.h"

namespace halftone::train {

std::vector<std::string> workload_names();

struct BenchOptions {
  Execution execution;
  std::optional<std::int64_t> batch_size;
  bool profile = false;
};

/// With `profile`, the result also has "launches": each kernel's name, layer, ms and roofline bound (floor_ms).
Record run_workload(const std::string& name, const BenchOptions& options);
Record run_lstm_workload(const std::string& name, LstmWorkload::Sizes sizes, const BenchOptions& options);

}  // namespace halftone::train
