// How much host memory this process may use: the machine's, unless a container, a batch job or `ulimit` allows less.
#pragma once

#include <cstdint>
#include <string>

namespace halftone::detail {

struct MemoryAllowance {
  std::int64_t total = INT64_MAX;
  std::int64_t free = INT64_MAX;  ///< What is left of it, counting the file cache as free.
};

/// The tightest of all limits. Reads a few small files.
MemoryAllowance host_memory();

/// The tightest limit on the control groups that `membership` lists, in the format of /proc/self/cgroup, and on their
/// ancestors. `root` is where the groups are mounted. Containers and Slurm both set their limits there.
MemoryAllowance cgroup_memory(const std::string& membership, const std::string& root);

}  // namespace halftone::detail
