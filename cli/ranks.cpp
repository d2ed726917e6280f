// Running a command as several ranks.
#include <halftone/amp/amp.h>
#include <halftone/core/runtime.h>

#include <filesystem>

#include "cli/commands.h"
#include "core/base/check.h"
#include "core/base/placement.h"
#include "distributed/job.h"
#include "distributed/launcher.h"

namespace halftone::cli {

int launch_command(const RankFlags& flags, Device device, std::vector<std::string> program) {
  if (!program.empty() && program.front() == "--") program.erase(program.begin());
  if (program.empty() || program.front().starts_with('-')) detail::fail("launch", "a program must follow --nproc N");
  return detail::launch_ranks(static_cast<int>(flags.count.value_or(1)), device, program,
                              [](const std::string& text) { print_error(printable(text)); });
}

int run_on_ranks(const RankFlags& flags, Device device, std::vector<std::string> arguments,
                 const std::function<int()>& command) {
  // A scheduler also sets its variables in a shell with one task, which must still be able to launch ranks.
  const bool is_rank = world_size() > 1 || !detail::environment_variable("HALFTONE_LAUNCHER").empty();
  if (flags.count && !is_rank) {
    arguments.front() = std::filesystem::read_symlink("/proc/self/exe");
    return launch_command(flags, device, std::move(arguments));
  }
  if (flags.count && *flags.count != world_size()) {
    detail::fail("--nproc", "asks for {} ranks, but a launcher has started {} already. Leave it out", *flags.count,
                 world_size());
  }
  join_job(flags.job);
  if (!train::is_leader()) set_warning_handler([](const std::string& /*warning*/) {});
  int status = 0;
  // Every rank throws these errors, so only rank 0 prints them.
  const auto report = [&](const Error& problem) {
    Console().line(std::string("halftone: ") + problem.what());
    status = 1;
  };
  try {
    status = command();
  } catch (const NotFinite& problem) {
    report(problem);
  } catch (const train::SharedError& problem) {
    report(problem);
  }
  // Waits for all ranks even after a failure, or the launcher could kill rank 0 while it is still writing.
  detail::leave_job();
  return status;
}

}  // namespace halftone::cli
