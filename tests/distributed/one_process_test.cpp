// What needs no job: reading launchers' environments, the rendezvous, taking turns, and laying blame.
#include <cstdlib>
#include <future>
#include <iostream>
#include <thread>

#include "core/autotune/tuning_cache.h"
#include "core/base/cores.h"
#include "core/build_config.h"
#include "distributed/rendezvous.h"
#include "distributed/status_board.h"
#include "distributed/tcp.h"
#include "distributed/transport.h"
#include "tests/support/steps.h"

namespace halftone::test {
namespace {

using detail::Launcher;
using detail::RankStatus;
using detail::Statuses;

class ScopedEnvironment {
 public:
  explicit ScopedEnvironment(std::map<std::string, std::string> variables) : variables_(std::move(variables)) {
    for (const auto& [name, value] : variables_) setenv(name.c_str(), value.c_str(), 1);
  }
  ~ScopedEnvironment() {
    for (const auto& [name, value] : variables_) unsetenv(name.c_str());
  }
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;

 private:
  std::map<std::string, std::string> variables_;
};

RankStatus status_after(std::int64_t calls, std::int64_t beats) {
  RankStatus status{.calls = calls, .beats = beats};
  detail::store_text(status.call, "call " + std::to_string(calls));
  return status;
}

/// A meeting place on this machine, at a port that is free now.
detail::MeetingPlace local_place(const std::string& job) {
  return {"127.0.0.1", detail::tcp::listen(0, true).socket.local_port(), 1, job};
}

/// One of three ranks, on a thread of its own.
std::future<std::string> come_to(const detail::MeetingPlace& place, int own_rank, double timeout = 60) {
  return std::async(std::launch::async, [=] {
    return detail::broadcast_at(place, {Launcher::Torchrun, own_rank, 3, own_rank, 3},
                                own_rank == 0 ? "the id" : "______", timeout);
  });
}

detail::tcp::Socket connect_when_open(const detail::MeetingPlace& place) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  detail::tcp::Socket socket;
  while (!socket && std::chrono::steady_clock::now() < deadline) {
    socket = detail::tcp::connect(place.host, place.first_port, deadline).socket;
  }
  return socket;
}

}  // namespace

TEST_CASE("Outside a job the program is one rank", "[distributed][device]") {
  REQUIRE(world_size() == 1);
  Sequential model(dot_product({2}), BatchNorm1d(1));
  distribute(model, {.sync_batch_norm = true});
  auto step = capture([&](const Tensor& x) { return all_reduce(model(x)); });
  require_values(step(column({1, 3})), {-1, 1}, 1e-5);
  for (const std::string& name : step.last_plan().launches) CHECK_FALSE(name.starts_with("all_"));
  CHECK(all_gather(ones({3})).shape() == Shape{1, 3});
  barrier();
  throws_with([] { join_job({.timeout_seconds = 0}); }, {"timeout"});
}

TEST_CASE("Each launcher's environment gives the rank and the meeting place", "[distributed][host]") {
  const ScopedEnvironment batch_script({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "16"}, {"SLURM_JOB_ID", "100"}});
  CHECK(detail::read_placement().launcher == Launcher::None);

  const auto [nodes, first] = GENERATE(std::pair<std::string, std::string>{"gpu[03-05,09],login", "gpu03"},
                                       std::pair<std::string, std::string>{"r[2,4]n[7]-ib", "r2n7-ib"},
                                       std::pair<std::string, std::string>{"a,b", "a"});
  const ScopedEnvironment srun({{"SLURM_PROCID", "11"},
                                {"SLURM_STEP_NUM_TASKS", "16"},
                                {"SLURM_LOCALID", "3"},
                                {"SLURM_STEP_NUM_NODES", "4"},
                                {"SLURM_NODEID", "2"},
                                {"SLURM_STEP_TASKS_PER_NODE", "4(x2),5,3"},
                                {"SLURM_STEP_NODELIST", nodes},
                                {"SLURM_STEP_ID", "2"}});
  detail::Placement placement = detail::read_placement();
  CHECK(std::tuple(placement.launcher, placement.rank, placement.size, placement.local_rank) ==
        std::tuple(Launcher::Srun, 11, 16, 3));
  CHECK_FALSE(placement.is_on_one_machine());
  CHECK(placement.local_size == 5);
  const detail::MeetingPlace of_step = detail::meeting_place(placement);
  CHECK(of_step.host == first);
  CHECK((of_step.first_port >= 20000 && of_step.first_port + of_step.ports <= 29000));
  setenv("SLURM_STEP_ID", "3", 1);
  CHECK(detail::meeting_place(placement).job != of_step.job);

  const ScopedEnvironment torchrun({{"RANK", "1"},
                                    {"WORLD_SIZE", "2"},
                                    {"LOCAL_RANK", "1"},
                                    {"LOCAL_WORLD_SIZE", "2"},
                                    {"MASTER_ADDR", "::1"},
                                    {"MASTER_PORT", "29500"}});
  placement = detail::read_placement();
  CHECK(std::tuple(placement.launcher, rank(), world_size()) == std::tuple(Launcher::Torchrun, 1, 2));
  CHECK(placement.is_on_one_machine());
  const auto where = [&] {
    const detail::MeetingPlace place = detail::meeting_place(placement);
    return std::tuple(place.host, place.first_port, place.ports);
  };
  CHECK(where() == std::tuple("::1", 29500, 1));
  const ScopedEnvironment real_torchrun({{"TORCHELASTIC_RUN_ID", "none"}, {"NCCL_COMM_ID", ""}});
  CHECK(std::get<1>(where()) < 29000);
  setenv("NCCL_COMM_ID", "[fe80::2]:1234", 1);
  CHECK(where() == std::tuple("fe80::2", 1234, 1));
  setenv("NCCL_COMM_ID", "host", 1);
  throws_with(where, {"NCCL_COMM_ID", "\"host\"", "port"});
  throws_with([] { join_job(); }, {"MPI"});

  const ScopedEnvironment malformed(std::map<std::string, std::string>{{"RANK", "2"}});
  throws_with([] { rank(); }, {"RANK", "\"2\"", "0 to 1"});
}

TEST_CASE("C6: a rank takes its share of the cores, or is told which flag gives it more", "[distributed][host]") {
  const ScopedEnvironment unset({{"OMP_NUM_THREADS", ""}, {"SLURM_CPUS_ON_NODE", ""}, {"TORCHELASTIC_RUN_ID", ""}});
  // One of 8 ranks on a machine with 64 CPUs, and what OpenMP would make of it.
  const auto outcome = [](Launcher launcher, int own_cores, int openmp_threads) {
    const detail::Placement placement{launcher, 0, 16, 0, 8};
    const detail::Cores cores{own_cores, 64, 64};
    const int threads = detail::threads_for_rank(placement, cores, openmp_threads);
    return fmt::format("{}. {}", threads, detail::advice_on_cores(placement, cores, threads));
  };
  CHECK(outcome(Launcher::None, 64, 64) == "64. ");
  CHECK(outcome(Launcher::Mpirun, 32, 32) == "8. ");
  CHECK_THAT(outcome(Launcher::Mpirun, 2, 2), Contains("2. ") && Contains("mpirun --bind-to none"));
  setenv("SLURM_CPUS_ON_NODE", "8", 1);
  CHECK_THAT(outcome(Launcher::Srun, 64, 64), Contains("1. ") && Contains("srun --cpus-per-task=8"));
  setenv("SLURM_CPUS_ON_NODE", "48", 1);
  CHECK(outcome(Launcher::Srun, 6, 6) == "6. ");
  setenv("OMP_NUM_THREADS", "1", 1);
  CHECK(outcome(Launcher::Srun, 6, 1) == "1. ");
  setenv("TORCHELASTIC_RUN_ID", "none", 1);
  CHECK(outcome(Launcher::Torchrun, 64, 1) == "8. ");
  setenv("OMP_NUM_THREADS", "3", 1);
  CHECK(outcome(Launcher::Torchrun, 64, 3) == "3. ");
}

TEST_CASE("C8: ranks that see only their own GPU are told which flag shows the others", "[distributed][host]") {
  if constexpr (detail::kNcclBuilt) {
    const detail::Placement placement{Launcher::Srun, 0, 8, 0, 4};
    CHECK_THAT(detail::advice_on_connecting(placement, 1), Contains("--gpus-per-node=4"));
    CHECK_THAT(detail::advice_on_connecting(placement, 4), Contains("NCCL_SOCKET_IFNAME") && !Contains("--gpus"));
  }
}

TEST_CASE("The rendezvous serves its own ranks, whoever else comes", "[distributed][host]") {
  const detail::MeetingPlace place = local_place("ours");
  auto early = come_to(place, 1);
  auto leader = come_to(place, 0);
  const detail::tcp::Socket silent = connect_when_open(place);
  const detail::tcp::Socket talkative = connect_when_open(place);
  talkative.send("GET / HTTP/1.1\r\nHost: 00000002\r\n\r\n");
  CHECK_THAT(talkative.receive(100, std::chrono::steady_clock::now() + std::chrono::seconds(60)), !Contains("the id"));

  detail::MeetingPlace other = place;
  other.job = "theirs";
  throws_with([&] { come_to(other, 2, 0).get(); }, {"rank 2", "not this one (theirs)"});
  throws_with([&] { come_to(other, 0, 0).get(); }, {"cannot listen", "in use"});
  CHECK(early.get() == "the id");
  CHECK(come_to(place, 2).get() == "the id");
  CHECK(leader.get() == "the id");
}

TEST_CASE("A rendezvous that times out says who is missing", "[distributed][host]") {
  const detail::MeetingPlace place = local_place("ours");
  throws_with([&] { come_to(place, 0, 0).get(); }, {"2 of 3 ranks", "rank 1, 2", std::to_string(place.first_port)});
  throws_with([&] { come_to(place, 1, 0).get(); }, {"has not found rank 0", "refused at 127.0.0.1"});
}

// tests/cli/machines_test.py runs this as each rank of a job, and compares what they print.
TEST_CASE("the ranks exchange NCCL's id", "[.][machines]") {
  if constexpr (detail::kNcclBuilt) {
    const detail::Placement placement = detail::read_placement();
    const detail::MeetingPlace place = detail::meeting_place(placement);
    const std::string id = detail::broadcast_at(place, placement, detail::new_nccl_id(placement), 300);
    CHECK(id != std::string(id.size(), 0));
    std::cout << "id ";
    for (const unsigned char byte : id) std::cout << fmt::format("{:02x}", byte);
    std::cout << '\n';
  }
}

TEST_CASE("Of those that need a tuning at once, one does it and the others read it", "[distributed][host]") {
  const TemporaryFolder folder;
  std::atomic<int> tunings = 0;
  // Each stands for a process. They need the keys in different orders, as ranks with different shapes do.
  const auto choices_in_order = [&](const std::vector<std::string>& keys) {
    detail::TuningCache cache(folder.file("new/cache.tsv"));
    for (const std::string& key : keys) {
      const auto turn = cache.wait_for_turn(key);
      if (turn == nullptr) continue;
      const detail::Preparation nested(folder.file("new"), keys.back());
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      cache.store(key, std::to_string(++tunings));
    }
    return cache.find("a").value_or("none") + cache.find("b").value_or("none");
  };
  std::vector<std::future<std::string>> ranks;
  for (const auto& keys :
       std::vector<std::vector<std::string>>{{"a", "b"}, {"b", "a"}, {"a", "own", "b"}, {"b", "a"}}) {
    ranks.push_back(std::async(std::launch::async, choices_in_order, keys));
  }
  std::set<std::string> choices;
  for (auto& each : ranks) choices.insert(each.get());
  CHECK(choices.size() == 1);
  CHECK(tunings == 3);
}

TEST_CASE("Only a live rank's tuning stops the clock", "[distributed][host]") {
  const Statuses earlier{status_after(7, 1), status_after(6, 1)};
  RankStatus idle = status_after(7, 2);
  idle.seconds_since_preparing = 900;
  CHECK(detail::seconds_since_any_prepared(earlier, {idle, status_after(6, 2)}) == 0);
  CHECK(detail::seconds_since_any_prepared(earlier, {idle, status_after(6, 1)}) == 900);
}

TEST_CASE("Blame falls on the rank that is gone, silent or behind", "[distributed][host]") {
  const Statuses earlier{status_after(7, 1), status_after(7, 1), status_after(7, 1)};
  Statuses now{status_after(7, 2), status_after(7, 2), status_after(7, 2)};
  CHECK(detail::blame_the_departed(now).empty());
  CHECK_THAT(detail::blame_the_stuck(earlier, now), Contains("network"));
  now[2].reset();
  CHECK_THAT(detail::blame_the_stuck(earlier, now), Contains("rank 2") && Contains("HALFTONE_JOB_FOLDER"));
  now[1] = status_after(6, 2);
  CHECK_THAT(detail::blame_the_stuck(earlier, now), Contains("rank 1") && Contains("stuck") && Contains("6, call 6"));
  now[2] = status_after(7, 1);
  CHECK_THAT(detail::blame_the_stuck(earlier, now), Contains("rank 2") && Contains("does not respond"));

  RankStatus follower{.state = RankStatus::State::GaveUp};
  detail::store_text(follower.cause, "rank 9 is stuck");
  now[0] = follower;
  CHECK(detail::blame_the_departed(now) == "rank 9 is stuck");
  now[2] = RankStatus{.state = RankStatus::State::Died};
  CHECK_THAT(detail::blame_the_departed(now), Contains("rank 2") && Contains("has died"));
}

}  // namespace halftone::test
