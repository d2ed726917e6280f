// Each command: run it, print its result as text or JSON, and return the exit status.
#pragma once

#include "train/bench.h"
#include "train/evaluation.h"
#include "train/training.h"

namespace halftone::cli {

int train_command(const train::TrainOptions& options, bool json);
int eval_command(const train::EvalOptions& options, bool json);
int bench_command(const std::vector<std::string>& workloads, const train::BenchOptions& options, bool json);
int doctor_command(bool json);
int data_check_command(const std::string& path, bool json);

}  // namespace halftone::cli
