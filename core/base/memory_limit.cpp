#include "core/base/memory_limit.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

namespace halftone::detail {
namespace {

/// The number after the word `key` in a file, or without a key the number that the file starts with.
std::optional<std::int64_t> number_in_file(const std::filesystem::path& path, const std::string& key = {}) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  std::int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

void tighten(MemoryAllowance& allowance, std::int64_t limit, std::int64_t used) {
  allowance.total = std::min(allowance.total, limit);
  allowance.free = std::min(allowance.free, std::max<std::int64_t>(limit - std::max<std::int64_t>(used, 0), 0));
}

std::int64_t own_bytes(const char* key) { return number_in_file("/proc/self/status", key).value_or(0) * 1024; }

}  // namespace

MemoryAllowance cgroup_memory(const std::string& membership, const std::string& root) {
  MemoryAllowance allowance;
  std::istringstream lines(membership);
  // A line is ID:CONTROLLERS:PATH. Version 2 has one line, without controllers.
  for (std::string id, controllers, path;
       std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",memory,") == std::string::npos) continue;
    for (std::filesystem::path group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      const std::filesystem::path folder = std::filesystem::path(root) / (is_v2 ? "" : "memory") / group;
      if (const auto limit = number_in_file(folder / (is_v2 ? "memory.max" : "memory.limit_in_bytes"))) {
        std::int64_t used = number_in_file(folder / (is_v2 ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
        for (const std::string cache : {"inactive_file", "active_file"})
          used -= number_in_file(folder / "memory.stat", is_v2 ? cache : "total_" + cache).value_or(0);
        tighten(allowance, *limit, used);
      }
      if (group.empty()) break;
    }
  }
  return allowance;
}

MemoryAllowance host_memory() {
  std::ostringstream membership;
  membership << std::ifstream("/proc/self/cgroup").rdbuf();
  MemoryAllowance allowance = cgroup_memory(membership.str(), "/sys/fs/cgroup");

  const std::int64_t physical = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  // Unlike the count of free pages, this includes the file cache.
  const auto available_kib = number_in_file("/proc/meminfo", "MemAvailable:");
  tighten(allowance, physical, available_kib ? physical - *available_kib * 1024 : own_bytes("VmRSS:"));

  for (const auto& [resource, usage] : {std::pair{RLIMIT_AS, "VmSize:"}, {RLIMIT_DATA, "VmData:"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur < INT64_MAX)
      tighten(allowance, static_cast<std::int64_t>(limit.rlim_cur), own_bytes(usage));
  }

  // Some clusters enforce a job's memory by polling, without a control group. Both variables are in MiB.
  const auto variable = [](const char* name) {
    const char* text = std::getenv(name);
    return text == nullptr ? 0 : std::clamp<std::int64_t>(std::strtoll(text, nullptr, 10), 0, 1 << 30);
  };
  std::int64_t job_mib = variable("SLURM_MEM_PER_NODE");
  if (job_mib == 0) job_mib = variable("SLURM_MEM_PER_CPU") * variable("SLURM_CPUS_ON_NODE");
  if (job_mib > 0 && job_mib < physical >> 20) tighten(allowance, job_mib << 20, own_bytes("VmRSS:"));
  return allowance;
}

}  // namespace halftone::detail
