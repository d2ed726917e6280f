// What needs no job: reading launchers' environments, and laying blame.
#include <cstdlib>

#include "distributed/status_board.h"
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
                                {"SLURM_STEP_NUM_NODES", "2"},
                                {"SLURM_STEP_NODELIST", nodes},
                                {"SLURM_STEP_ID", "2"}});
  detail::Placement placement = detail::read_placement();
  CHECK(std::tuple(placement.launcher, placement.rank, placement.size, placement.local_rank) ==
        std::tuple(Launcher::Srun, 11, 16, 3));
  CHECK_FALSE(placement.is_on_one_machine());
  CHECK(detail::rendezvous_address(placement) == first + ":21602");

  const ScopedEnvironment torchrun({{"RANK", "1"},
                                    {"WORLD_SIZE", "2"},
                                    {"LOCAL_RANK", "1"},
                                    {"LOCAL_WORLD_SIZE", "2"},
                                    {"MASTER_ADDR", "::1"},
                                    {"MASTER_PORT", "29500"}});
  placement = detail::read_placement();
  CHECK(std::tuple(placement.launcher, rank(), world_size()) == std::tuple(Launcher::Torchrun, 1, 2));
  CHECK(placement.is_on_one_machine());
  CHECK(detail::rendezvous_address(placement) == "[::1]:29501");
  throws_with([] { join_job(); }, {"MPI"});

  const ScopedEnvironment malformed(std::map<std::string, std::string>{{"RANK", "2"}});
  throws_with([] { rank(); }, {"RANK", "\"2\"", "0 to 1"});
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
