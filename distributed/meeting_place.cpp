#include "distributed/meeting_place.h"

#include <charconv>

#include "core/base/check.h"
#include "core/comm/collective.h"

namespace halftone::detail {
namespace {

// Ports that Halftone chooses lie below torchrun's usual ones (29400 and up), and below those that Linux hands out.
constexpr int kLowestOwnPort = 20000;
constexpr int kOwnPorts = 9000;
constexpr int kPortsForAJob = 8;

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

int port_in(const char* variable, std::string_view text) {
  constexpr int kHighestPort = 65535;
  int port = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
  if (error != std::errc() || end != text.data() + text.size() || port < 1 || port > kHighestPort) {
    fail(variable, "the environment variable is \"{}\", but must end in a port from 1 to {}",
         environment_variable(variable), kHighestPort);
  }
  return port;
}

/// The host's name is left out, because each machine may know rank 0's by another. So are Slurm's variables under
/// torchrun, whose agents may each be a job or a step of their own.
std::string job_identity(const Placement& placement) {
  std::string identity = fmt::format("{} ranks", placement.size);
  const auto add = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) identity += fmt::format(", {}={}", name, environment_variable(name));
  };
  add({"HALFTONE_LAUNCHER", "MASTER_PORT"});
  if (is_under_torchrun()) {
    add({"TORCHELASTIC_RUN_ID"});
  } else {
    add({"SLURM_JOB_ID"});
  }
  if (placement.launcher == Launcher::Srun) add({"SLURM_STEP_ID"});
  return identity;
}

}  // namespace

MeetingPlace meeting_place(const Placement& placement) {
  MeetingPlace place{environment_variable("MASTER_ADDR"), 0, 1, job_identity(placement)};
  const bool is_srun = placement.launcher == Launcher::Srun;
  if (place.host.empty() && is_srun) {
    place.host = placement.is_on_one_machine() ? "127.0.0.1" : first_host(environment_variable("SLURM_STEP_NODELIST"));
  }
  const std::string master_port = environment_variable("MASTER_PORT");
  if (const std::string given = environment_variable("NCCL_COMM_ID"); !given.empty()) {
    const std::size_t colon = given.rfind(':');
    place.host = given.substr(0, colon);
    place.first_port = port_in("NCCL_COMM_ID", colon == std::string::npos ? "" : given.substr(colon + 1));
  } else if (!master_port.empty() && !is_under_torchrun()) {
    place.first_port = port_in("MASTER_PORT", master_port);
  } else if (is_srun || is_under_torchrun()) {
    // torchrun holds MASTER_PORT itself, and the ports beside it are what a user gives to the next job.
    const auto block = static_cast<int>(agenda_of(place.job).hash % (kOwnPorts / kPortsForAJob));
    place.first_port = kLowestOwnPort + block * kPortsForAJob;
    place.ports = kPortsForAJob;
  }
  if (place.host.starts_with('[') && place.host.ends_with(']'))
    place.host = place.host.substr(1, place.host.size() - 2);
  if (place.host.empty() || place.first_port == 0) {
    fail("join_job", "the ranks do not know where to meet. Set MASTER_ADDR to rank 0's machine, and MASTER_PORT");
  }
  return place;
}

}  // namespace halftone::detail
