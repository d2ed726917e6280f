#include "train/run/requeue.h"

#include <fmt/core.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/base/placement.h"
#include "core/comm/collective.h"
#include "train/run/run_folder.h"

namespace halftone::train {

Record next_slurm_job() {
  static std::atomic<int> trainings = 0;
  const std::string id = detail::environment_variable("SLURM_JOB_ID");
  if (id.empty()) return {};
  std::ostringstream words;
  words << std::ifstream("/proc/self/cmdline").rdbuf();
  // The program's own path is left out, since a job may copy it to a new place at each start.
  const std::string line = words.str();
  const std::string arguments = line.substr(std::min(line.find('\0'), line.size())) + std::to_string(++trainings);
  return {{"cluster", detail::environment_variable("SLURM_CLUSTER_NAME")},
          {"id", id},
          {"restarts", std::strtol(detail::environment_variable("SLURM_RESTART_COUNT").c_str(), nullptr, 10)},
          {"command", fmt::format("{:016x}", detail::agenda_of(arguments).hash)}};
}

std::string run_from_before_requeue(const Record& job, const std::string& out, const std::string& model) {
  if (job.is_null() || job.at("restarts") == 0) return {};
  const auto is_own = [&](const RunFolder& folder) {
    const Record writer = folder.slurm_job();
    const auto has_same = [&](const char* key) { return writer.value(key, Record()) == job.at(key); };
    // Even with `out` the command must be the same: a script may train on other data in the same folder later.
    return writer.is_object() && has_same("cluster") && has_same("id") &&
           number_in(writer, "restarts") < number_in(job, "restarts") && has_same("command");
  };
  for (const RunFolder& folder : out.empty() ? RunFolder::made_by_fresh(model) : std::vector{RunFolder(out)}) {
    if (is_own(folder)) return folder.path();
  }
  return {};
}

}  // namespace halftone::train
