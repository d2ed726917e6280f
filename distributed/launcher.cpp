#include "distributed/launcher.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <map>
#include <set>
#include <sstream>
#include <thread>

#include "core/base/check.h"
#include "core/base/cores.h"
#include "core/build_config.h"
#include "distributed/status_board.h"
#include "distributed/tcp.h"

namespace halftone::detail {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using Clock = std::chrono::steady_clock;
using Environment = std::map<std::string, std::string>;

constexpr auto kTick = 20ms;
/// For the other ranks to say what they know, after one has failed.
constexpr auto kGrace = 3s;
constexpr int kSignalledStatus = 128;

std::atomic<int> signal_to_pass_on = 0;

/// The system names one that is free now.
int free_port() {
  const auto [socket, problem] = tcp::listen(0, true);
  if (!socket) fail("launch", "no port can be opened for the ranks to meet at: {}", problem);
  return socket.local_port();
}

/// A quiet mpirun would not say so.
void require_runnable(const std::string& program) {
  const bool is_path = program.find('/') != std::string::npos;
  std::istringstream folders(is_path ? "." : environment_variable("PATH") + ":.");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0) return;
  }
  fail(program, "cannot be started: {}", std::strerror(errno));
}

Environment inherited_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (const char* equals = std::strchr(*entry, '=')) environment[std::string(*entry, equals - *entry)] = equals + 1;
  }
  return environment;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

/// The child leads a process group, so that the terminal's signals reach it only once, through this process. It gets
/// `orphan_signal` when this process ends.
pid_t spawn(std::vector<std::string> command, const Environment& environment, int orphan_signal) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> entries = pointers_to(variables);
  // The pipe closes when the program starts, or else carries the reason why it did not.
  int pipe_ends[2] = {};
  if (pipe2(pipe_ends, O_CLOEXEC) != 0) fail(command[0], "cannot be started: {}", std::strerror(errno));
  const pid_t parent = getpid();
  const pid_t child = fork();
  int problem = errno;
  if (child == 0) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, orphan_signal);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (getppid() == parent) execvpe(arguments[0], arguments.data(), entries.data());
    problem = errno;
    [[maybe_unused]] const auto written = write(pipe_ends[1], &problem, sizeof(problem));
    _exit(1);
  }
  close(pipe_ends[1]);
  const bool has_started = child > 0 && read(pipe_ends[0], &problem, sizeof(problem)) <= 0;
  close(pipe_ends[0]);
  if (!has_started) fail(command[0], "cannot be started: {}", std::strerror(problem));
  return child;
}

class LocalJob {
 public:
  explicit LocalJob(int ranks) : ranks_(ranks), folder_(make_folder()), board_(folder_) {}
  LocalJob(const LocalJob&) = delete;
  LocalJob& operator=(const LocalJob&) = delete;

  ~LocalJob() {
    for (const pid_t rank : running_ranks()) kill(rank, SIGKILL);
    for (const pid_t child : children_) kill(-child, SIGKILL);
    // As a subreaper this process also inherits the ranks of an mpirun that is gone.
    for (const auto deadline = Clock::now() + kGrace; Clock::now() < deadline;) {
      const pid_t ended = waitpid(-1, nullptr, WNOHANG);
      if (ended < 0) break;
      if (ended == 0) std::this_thread::sleep_for(kTick);
    }
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  void start(Device device, const std::vector<std::string>& command) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    Environment environment = inherited_environment();
    environment["HALFTONE_LAUNCHER"] = folder_;
    environment.emplace("OMP_NUM_THREADS", std::to_string(std::max(Cores::read().own / ranks_, 1)));
    device == Device::CUDA ? start_on_gpus(command, environment) : start_through_mpirun(command, environment);
  }

  int supervise(const std::function<void(const std::string&)>& report) {
    int status = 0;
    bool is_quiet = false;
    std::optional<Clock::time_point> deadline;
    while (!children_.empty() && !(deadline && Clock::now() > *deadline)) {
      std::this_thread::sleep_for(kTick);
      if (const int number = signal_to_pass_on.exchange(0)) {
        pass_on(number);
        is_quiet = true;
      }
      if (const int ended = reap(); status == 0) status = ended;
      if (const std::string death = is_quiet ? "" : find_death(); !death.empty()) {
        report(death);
        is_quiet = true;
      }
      if (status != 0 && !deadline) deadline = Clock::now() + kGrace;
    }
    return status;
  }

 private:
  static std::string make_folder() {
    std::string path = std::filesystem::temp_directory_path() / "halftone-job-XXXXXX";
    if (mkdtemp(path.data()) == nullptr) fail(path, "cannot be created: {}", std::strerror(errno));
    return path;
  }

  void start_on_gpus(const std::vector<std::string>& command, Environment environment) {
    environment["WORLD_SIZE"] = environment["LOCAL_WORLD_SIZE"] = std::to_string(ranks_);
    environment["NCCL_COMM_ID"] = fmt::format("127.0.0.1:{}", free_port());
    environment["NCCL_SOCKET_IFNAME"] = "lo";
    for (int rank = 0; rank < ranks_; ++rank) {
      environment["RANK"] = environment["LOCAL_RANK"] = std::to_string(rank);
      children_.insert(spawn(command, environment, SIGKILL));
    }
  }

  void start_through_mpirun(const std::vector<std::string>& command, Environment environment) {
    if (!kMpiBuilt) fail("launch", "ranks on CPUs need MPI, and this build has none. Install Open MPI and build again");
    if (std::find(command.begin(), command.end(), ":") != command.end()) {
      fail("launch", "mpirun would take the argument \":\" for the start of another program");
    }
    require_runnable(command.front());
    environment.erase("RANK");
    environment["OMPI_ALLOW_RUN_AS_ROOT"] = environment["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1";
    // The ranks share memory, and looking for network adapters would only take time.
    environment.emplace("OMPI_MCA_pml", "ob1");
    environment.emplace("OMPI_MCA_btl", "self,vader");
    const std::string count = std::to_string(ranks_);
    std::vector<std::string> line{"mpirun", "--quiet", "--bind-to", "none", "--host", "localhost:" + count,
                                  "-n",     count};
    line.insert(line.end(), command.begin(), command.end());
    // SIGTERM lets mpirun end its ranks and remove its files.
    children_.insert(spawn(line, environment, SIGTERM));
  }

  std::vector<pid_t> running_ranks() const {
    std::vector<pid_t> processes;
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::optional<RankStatus> status = board_.read(rank);
      if (status && status->state == RankStatus::State::Running) processes.push_back(status->process);
    }
    return processes;
  }

  /// To the ranks themselves if they have all joined, because mpirun would kill them before they could save.
  void pass_on(int number) const {
    std::vector<pid_t> targets = running_ranks();
    if (std::ssize(targets) < ranks_) targets = std::vector(children_.begin(), children_.end());
    for (const pid_t target : targets) kill(target, number);
  }

  /// The first status other than 0 among the children that have ended meanwhile.
  int reap() {
    int first = 0;
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (children_.erase(child) == 0) continue;
      // Whatever it has left running.
      kill(-child, SIGKILL);
      if (first == 0) first = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalledStatus + WTERMSIG(status);
    }
    return first;
  }

  /// Empty unless a rank has died, and that is what failed the job.
  std::string find_death() const {
    Statuses statuses;
    for (int rank = 0; rank < ranks_; ++rank) {
      statuses.push_back(board_.read(rank));
      const auto& status = statuses.back();
      if (status && (status->state == RankStatus::State::Exited || status->state == RankStatus::State::GaveUp))
        return {};
    }
    return blame_the_departed(statuses);
  }

  int ranks_;
  std::string folder_;
  StatusBoard board_;
  std::set<pid_t> children_;
};

}  // namespace

int launch_ranks(int ranks, Device device, const std::vector<std::string>& command,
                 const std::function<void(const std::string&)>& report) {
  const auto note = [](int received) { signal_to_pass_on = received; };
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) std::signal(number, note);
  // Under nohup it stays ignored.
  if (std::signal(SIGHUP, note) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
  LocalJob job(ranks);
  job.start(device, command);
  return job.supervise(report);
}

}  // namespace halftone::detail
