#include "distributed/job.h"

#include <halftone/core/runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <random>
#include <thread>

#include "core/base/check.h"
#include "core/base/cores.h"
#include "core/base/parallel.h"
#include "core/build_config.h"
#include "core/device/gpu.h"
#include "core/device/memory.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"
#include "distributed/rendezvous.h"
#include "distributed/watchdog.h"

namespace halftone::detail {
namespace {

/// Zeroed memory for the job's own kernels, which is never freed. It is no tensor's, since plans would count it.
template <class T>
T* lasting_memory(Device device, int64_t count) {
  if (device == Device::CPU) return new T[count]();
  char* data = gpu::allocate(count * sizeof(T), Pool::Direct);
  if (data == nullptr) throw OutOfMemory("join_job: the GPU is out of memory");
  gpu::fill_bytes(data, 0, count * sizeof(T), gpu::stream());
  gpu::synchronize();
  return reinterpret_cast<T*>(data);
}

/// Never destroyed: its thread and the device may use it until the process ends.
struct Job {
  Job(const Placement& given, const JobOptions& options)
      : placement(given),
        reports(device == Device::CPU ? *new DeviceReports
                                      : *static_cast<DeviceReports*>(gpu::allocate_mapped(sizeof(DeviceReports)))),
        watchdog(placement, options.timeout_seconds, reports) {}

  Placement placement;
  Device device = default_device();
  DeviceReports& reports;
  int64_t* calls = lasting_memory<int64_t>(device, 1);
  Watchdog watchdog;
  std::vector<std::unique_ptr<Transport>> transports;          ///< The world's first.
  std::map<int, std::unique_ptr<Communicator>> communicators;  ///< By the size of their groups.
  pid_t process = getpid();
  bool has_left = false;
};

Job* current_job = nullptr;

/// Surrounds a library's collectives with the comparison of agendas and the marks that the watchdog follows.
class WatchedCommunicator : public Communicator {
 public:
  WatchedCommunicator(Job& job, Transport& transport, int own_rank, int rank_count)
      : Communicator(own_rank, rank_count, job.device),
        job_(job),
        transport_(transport),
        agendas_(lasting_memory<PostedAgenda>(device, size + 1)) {}

  void run(const Collective& call, std::span<const Message> messages, GpuStream stream) override {
    throw_if_failed();
    if (job_.has_left) fail(call.text, "this process has left the job");
    const int number = job_.watchdog.number_of(call.text);
    start(MarkProgress{1, number, true, job_.calls, &job_.reports.progress}, stream);
    if (device == Device::CPU) job_.watchdog.post();
    if (call.agenda) compare(*call.agenda, stream);
    if (call.count > 0) transport_.run(call, messages, stream);
    if (call.is_last) start(MarkProgress{1, number, false, job_.calls, &job_.reports.progress}, stream);
    throw_if_failed();
  }

  void throw_if_failed() override { job_.watchdog.throw_if_failed(); }

 private:
  template <class Kernel>
  void start(const Kernel& kernel, GpuStream stream) const {
    device == Device::CPU ? run_on_cpu(kernel) : run_on_gpu(kernel, stream);
  }

  /// This exchange is the same whatever the ranks are about to do, so it is safe where their collectives are not.
  void compare(const Agenda& agenda, GpuStream stream) {
    PostAgenda post{1, {agenda.hash, job_.placement.rank}, agendas_ + size};
    store_text(post.agenda.text, agenda.text);
    start(post, stream);
    const Message message{post.target, agendas_, sizeof(PostedAgenda)};
    transport_.run({this, Exchange::Gather, DType::UInt8, message.count, 0, {}}, {&message, 1}, stream);
    throw_if_failed();
    start(CompareAgendas{1, size, agendas_, &job_.reports.disagreement}, stream);
    throw_if_failed();
  }

  Job& job_;
  Transport& transport_;
  PostedAgenda* agendas_;  ///< Each rank's, and then this one's as it is sent.
};

Communicator& add_communicator(Job& job, std::unique_ptr<Transport> transport, int group_size) {
  job.watchdog.watch(*transport);
  job.transports.push_back(std::move(transport));
  const int first = job.placement.rank / group_size * group_size;
  auto& slot = job.communicators[group_size];
  slot = std::make_unique<WatchedCommunicator>(job, *job.transports.back(), job.placement.rank - first,
                                               std::min(group_size, job.placement.size - first));
  return *slot;
}

void require_library(const Placement& placement, Device device) {
  if (device == Device::CUDA && !kNcclBuilt) fail("join_job", "ranks on GPUs need NCCL, and this build has none");
  if (device == Device::CPU && !kMpiBuilt) fail("join_job", "ranks on CPUs need MPI, and this build has none");
  if (device == Device::CPU && placement.launcher == Launcher::Torchrun) {
    fail("join_job", "ranks on CPUs talk through MPI, which torchrun cannot start. Use mpirun or halftone's --nproc");
  }
}

std::unique_ptr<Transport> connect_ranks([[maybe_unused]] Job& job, [[maybe_unused]] const JobOptions& options) {
  [[maybe_unused]] constexpr const char* kJoining = "joining the job";
  [[maybe_unused]] constexpr const char* kMpiAdvice =
      "the ranks have not all met through MPI. Check that all started, and that no firewall is between their machines";
  std::unique_ptr<Transport> transport;
  if constexpr (kMpiBuilt) {
    if (job.device == Device::CPU)
      job.watchdog.during(
          kJoining, [&] { transport = connect_mpi(job.placement); }, kMpiAdvice);
  }
  if constexpr (kNcclBuilt) {
    if (job.device == Device::CPU) return transport;
    const Placement& placement = job.placement;
    configure_nccl(placement);
    std::string id;
    if (!kMpiBuilt || placement.launcher != Launcher::Mpirun) {
      // Before new_nccl_id(), which removes NCCL_COMM_ID. The rendezvous keeps its own time, to say who is missing.
      const MeetingPlace place = meeting_place(placement);
      id = broadcast_at(place, placement, new_nccl_id(placement), options.timeout_seconds);
    } else if constexpr (kMpiBuilt) {
      id = new_nccl_id(placement);
      job.watchdog.during(
          kJoining, [&] { broadcast_once_through_mpi(id); }, kMpiAdvice);
    }
    job.watchdog.during(
        kJoining, [&] { transport = connect_nccl(placement, id); },
        "NCCL has not connected the ranks. Rank 0 says so if one never came. " +
            advice_on_connecting(placement, gpu::device_count()));
  }
  return transport;
}

/// Comes back once all ranks have come to `point`.
void meet(const std::string& point) {
  Communicator& all = *world();
  all.run({&all, Exchange::Gather, DType::UInt8, 0, 0, point, agenda_of(point)}, {},
          all.device == Device::CUDA ? gpu::stream() : nullptr);
  if (all.device == Device::CUDA) gpu::synchronize();
  all.throw_if_failed();
}

/// Rank 0 chooses it. Across machines it is the working folder that is likeliest to be shared.
std::filesystem::path agree_on_status_folder(const Placement& placement) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  fs::path parent = environment_variable("HALFTONE_JOB_FOLDER");
  if (parent.empty()) parent = placement.is_on_one_machine() ? fs::temp_directory_path(ignored) : ".";
  std::random_device entropy;
  const fs::path own = fs::absolute(parent, ignored) / fmt::format(".halftone-job-{:08x}{:08x}", entropy(), entropy());
  return gather_texts(*world(), "joining the job", own).front();
}

/// The libraries' teardown may wait for graphs that are still alive, or for ranks that are gone.
void close_transports(Job& job) {
  std::packaged_task<void()> closing([&job] {
    for (auto each = job.transports.rbegin(); each != job.transports.rend(); ++each) (*each)->close();
  });
  const std::future<void> closed = closing.get_future();
  // MPI must be ended by the thread that started it, and all ranks have just been seen alive.
  if (job.device == Device::CPU) return closing();
  std::thread(std::move(closing)).detach();
  closed.wait_for(std::chrono::seconds(3));
}

void at_exit(int status, void* /*argument*/) {
  Job& job = *current_job;
  // A forked child inherits this handler.
  if (job.has_left || job.process != getpid()) return;
  std::string problem;
  try {
    if (status == 0 && !job.watchdog.has_failed()) return leave_job();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (!job.watchdog.has_failed()) job.watchdog.retire(RankStatus::State::Exited, status);
  if (problem.empty()) problem = job.watchdog.take_untold_failure();
  if (!problem.empty()) std::fprintf(stderr, "halftone: %s\n", problem.c_str());
  // The libraries' own handlers would wait for collectives that cannot end.
  std::fflush(nullptr);
  _exit(status != 0 ? status : 1);
}

void join(const JobOptions& options) {
  const Placement placement = read_placement();
  if (const std::string advice = advice_on_cores(placement, Cores::read(), thread_count());
      !advice.empty() && placement.rank == 0) {
    warn("join_job", advice);
  }
  // Halftone's launcher names the folder, so that it can read the statuses too. It also makes a job of a single rank.
  const std::string launchers_folder = environment_variable("HALFTONE_LAUNCHER");
  if (placement.launcher == Launcher::None || (placement.size == 1 && launchers_folder.empty())) return;
  require_library(placement, default_device());

  const RunNow now;
  Job& job = *(current_job = new Job(placement, options));
  if (!launchers_folder.empty()) job.watchdog.post_to(launchers_folder);
  world() = &add_communicator(job, connect_ranks(job, options), placement.size);
  check_job = +[] { world()->throw_if_failed(); };
  // After the libraries have registered their handlers, so that this one runs before them.
  on_exit(at_exit, nullptr);
  if (launchers_folder.empty()) job.watchdog.post_to(agree_on_status_folder(placement));
}

}  // namespace

Communicator* joined_world() {
  if (current_job == nullptr) join({});
  if (current_job != nullptr && world() == nullptr) fail("join_job", "joining failed earlier");
  return world();
}

Communicator& group_of(int size) {
  Job& job = *current_job;
  if (size <= 0 || size >= job.placement.size) return *world();
  if (const auto known = job.communicators.find(size); known != job.communicators.end()) return *known->second;
  const std::string call = fmt::format("forming groups of {} ranks", size);
  meet(call);
  std::unique_ptr<Transport> transport;
  job.watchdog.during(call, [&] { transport = job.transports.front()->split(job.placement.rank / size); });
  return add_communicator(job, std::move(transport), size);
}

void leave_job() {
  if (world() == nullptr || current_job->has_left) return;
  meet("the end of its program");
  current_job->has_left = true;
  current_job->watchdog.retire(RankStatus::State::Left, 0);
  close_transports(*current_job);
}

}  // namespace halftone::detail

namespace halftone {

void join_job(const JobOptions& options) {
  if (!(options.timeout_seconds >= 1)) {
    detail::fail("join_job", "the timeout must be at least 1 second, but is {}", options.timeout_seconds);
  }
  if (detail::current_job != nullptr)
    detail::fail("join_job", "the process has joined already. Call this first, and once");
  detail::join(options);
}

int rank() { return detail::read_placement().rank; }
int world_size() { return detail::read_placement().size; }

void barrier() {
  synchronize();
  if (detail::joined_world() != nullptr) detail::meet("barrier");
}

}  // namespace halftone
