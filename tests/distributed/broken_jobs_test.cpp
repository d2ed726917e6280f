// Jobs that must fail. tests/cli/ranks_test.py runs each by its name, and checks what the ranks say and how they end.
#include <csignal>
#include <cstdlib>
#include <thread>

#include "tests/distributed/ranks.h"

namespace halftone::test {
namespace {

/// Ten steps, of which the last rank does three before it calls `fault`.
void train_until(const std::function<void()>& fault) {
  join_job({.timeout_seconds = default_device() == Device::CPU ? 3.0 : 12.0});
  Linear model = dot_product({1});
  SGD optimizer(model.parameters());
  Amp amp(model, optimizer, Level::O0);
  distribute(model);
  const Step step = descend_output({Level::O0, DType::Float16, true}, model, amp);
  for (int done = 0; done < 10; ++done) {
    if (done == 3 && rank() == world_size() - 1) fault();
    step(row({1}), scalar(1));
    synchronize();
  }
  FAIL("the job went on");
}

}  // namespace

TEST_CASE("a rank runs out of batches", "[.][broken]") {
  train_until([] { std::exit(0); });
}

TEST_CASE("a rank exits with an error", "[.][broken]") {
  train_until([] { std::exit(3); });
}

TEST_CASE("a rank is killed", "[.][broken]") {
  train_until([] {
    // So that its watchdog has seen the third step end.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    std::raise(SIGKILL);
  });
}

TEST_CASE("a rank hangs", "[.][broken]") {
  train_until([] { std::this_thread::sleep_for(std::chrono::hours(1)); });
}

TEST_CASE("a rank is stopped", "[.][broken]") {
  train_until([] { std::raise(SIGSTOP); });
}

TEST_CASE("sizes differ", "[.][broken]") {
  all_reduce(ones({4 + rank()})).to_vector();
  FAIL("the job went on");
}

TEST_CASE("calls differ", "[.][broken]") {
  (rank() == 0 ? all_reduce(ones({4})) : broadcast(ones({4}))).to_vector();
  FAIL("the job went on");
}

}  // namespace halftone::test
