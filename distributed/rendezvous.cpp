#include <cstdlib>

#include "core/base/check.h"
#include "distributed/transport.h"

namespace halftone::detail {
namespace {

/// "gpu[03-05,09],login" starts with "gpu03".
std::string first_host(std::string_view list) {
  std::string host;
  for (std::size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    host += list.substr(i + 1, list.find_first_of("-,]", i) - i - 1);
    i = std::min(list.find(']', i), list.size());
  }
  return host;
}

unsigned long number_in(const char* name) { return std::strtoul(environment_variable(name).c_str(), nullptr, 10); }

}  // namespace

std::string rendezvous_address(const Placement& placement) {
  constexpr unsigned long kHighestPort = 65535;
  if (std::string given = environment_variable("NCCL_COMM_ID"); !given.empty()) return given;
  std::string host = environment_variable("MASTER_ADDR");
  unsigned long port = number_in("MASTER_PORT");
  // torchrun holds that port itself.
  if (port != 0) port = port < kHighestPort ? port + 1 : port - 1;
  if (placement.launcher == Launcher::Srun) {
    if (host.empty()) host = first_host(environment_variable("SLURM_STEP_NODELIST"));
    // Below the ports that Linux hands out, and different for the jobs and steps that may share a machine.
    if (port == 0) port = 20000 + (16 * number_in("SLURM_JOB_ID") + number_in("SLURM_STEP_ID")) % 12000;
  }
  if (host.empty() || port == 0) return {};
  const bool is_ipv6 = host.find(':') != std::string::npos && !host.starts_with('[');
  return is_ipv6 ? fmt::format("[{}]:{}", host, port) : fmt::format("{}:{}", host, port);
}

}  // namespace halftone::detail
