// Each command runs, prints its result, and returns the exit status.
#pragma once

#include <cerrno>

#include "cli/bench/bench.h"
#include "cli/bench/memory_estimate.h"
#include "cli/download/download.h"
#include "cli/show/show.h"
#include "train/console/console.h"
#include "train/inference/inference.h"
#include "train/inference/serving.h"
#include "train/loop/training.h"

namespace halftone::cli {

using train::Console;
using train::print_error;
using train::print_line;
using train::print_table;
using train::printable;
using train::text_of;

/// As it was started, for the commands that messages suggest.
inline std::string program_name() { return printable(program_invocation_short_name); }

// In run_commands.cpp.
int train_command(const train::TrainOptions& options, bool json);
int compare_command(const train::TrainOptions& options, bool json);
int eval_command(const train::EvalOptions& options, bool json);
int predict_command(const train::PredictOptions& options, bool json);

// In inspect_commands.cpp.
int numerics_command(const train::TrainOptions& options, bool json);
int memory_command(train::TrainOptions options, std::optional<std::int64_t> fit_bytes, bool at_every_level, bool json);
int bench_command(const std::vector<std::string>& workloads, const train::BenchOptions& options, bool json);
int doctor_command(bool json);
/// `workload` may be empty.
int doctor_job_command(const std::string& workload, const train::BenchOptions& options, bool json);

// In model_commands.cpp.
int models_command(bool json);
int export_command(const train::ExportRunOptions& options, bool json);

// In data_commands.cpp.
int data_check_command(const std::string& path, const DatasetOptions& options, bool json);
int data_show_command(const train::ShowOptions& options, bool json);
int data_download_command(const train::DownloadOptions& options, bool json);

// In ranks.cpp.
struct RankFlags {
  std::optional<std::int64_t> count;
  JobOptions job;
};

/// Runs `program` with its arguments as the ranks, and returns the exit status.
int launch_command(const RankFlags& flags, Device device, std::vector<std::string> program);

/// Runs `command` in this process, as one rank of a job if a launcher started it. With --nproc this process is that
/// launcher, and starts itself again with the same `arguments`.
int run_on_ranks(const RankFlags& flags, Device device, std::vector<std::string> arguments,
                 const std::function<int()>& command);

}  // namespace halftone::cli
