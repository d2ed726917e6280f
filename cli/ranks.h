// Running a command as several ranks.
#pragma once

#include <CLI/CLI.hpp>
#include <halftone/core/dtype.h>
#include <halftone/distributed/distributed.h>

#include <optional>

namespace halftone::cli {

struct RankFlags {
  std::optional<std::int64_t> count;
  JobOptions job;

  CLI::Option* add_count_to(CLI::App& command);
  void add_timeout_to(CLI::App& command);
};

/// Runs `program` with its arguments as the ranks, and returns the exit status.
int launch_command(const RankFlags& flags, Device device, std::vector<std::string> program);

/// Runs `command` in this process, as one rank of a job if a launcher started it. With --nproc this process is that
/// launcher, and starts itself again with the same `arguments`.
int run_on_ranks(const RankFlags& flags, Device device, std::vector<std::string> arguments,
                 const std::function<int()>& command);

}  // namespace halftone::cli
