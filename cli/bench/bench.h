// Whole training steps on random data, defined as in benchmarks/torch_baseline.py.
#pragma once

#include "train/config/recipe.h"

namespace halftone::train {

std::vector<std::string> workload_names();

struct BenchOptions {
  Execution execution;
  std::optional<std::int64_t> batch_size;
  bool profile = false;
  bool inference = false;
};

/// With `profile`, the result also has "launches": each kernel's name, layer, ms, bytes and roofline bound (floor_ms).
Record run_workload(const std::string& name, const BenchOptions& options);

/// A result for the options' batch size, or else for 1 and the workload's. Empty for a workload that is no model.
std::vector<Record> run_inference(const std::string& name, const BenchOptions& options);

struct LstmSizes {
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t features;
  std::int64_t hidden;
  bool bidirectional = false;
};
/// One layer's forward and backward pass: the gradients of the input and the weights from a random one of the output.
Record run_lstm_workload(const std::string& name, const LstmSizes& sizes, const BenchOptions& options);

}  // namespace halftone::train
