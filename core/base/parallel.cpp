// OpenMP's loops end at a barrier that every thread must reach, and wait there by spinning. On a busy machine one of
// them is nearly always descheduled, and short loops then run ten times slower. Here the threads take ranges as they
// come, the caller among them, so a thread that is not running holds up nothing.
#include "core/base/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <unsupported/Eigen/CXX11/ThreadPool>
#include <vector>

#include "core/base/check.h"
#include "core/base/cores.h"
#include "core/base/threads.h"

namespace halftone::detail {
namespace {

thread_local bool is_in_parallel_loop = false;

/// Shared with the pool, whose threads may come to it after the loop has ended.
struct ParallelLoop {
  ParallelLoop(std::int64_t total, int ranges, const std::function<void(std::int64_t, std::int64_t)>& function)
      : count(total), parts(ranges), body(function), errors(ranges) {}

  void take_parts() {
    const ScopedValue nested(is_in_parallel_loop, true);
    for (int part = started++; part < parts; part = started++) {
      try {
        body(count * part / parts, count * (part + 1) / parts);
      } catch (...) {
        errors[part] = std::current_exception();
      }
      if (++finished == parts) finished.notify_one();
    }
  }

  std::int64_t count;
  int parts;
  const std::function<void(std::int64_t, std::int64_t)>& body;
  std::vector<std::exception_ptr> errors;
  std::atomic<int> started = 0;
  std::atomic<int> finished = 0;
};

}  // namespace

Atomic<int>& thread_limit() {
  static Atomic<int> limit = threads_for_rank(read_placement(), Cores::read(), omp_get_max_threads());
  return limit;
}

int thread_count() { return thread_limit(); }

void parallel_for(std::int64_t count, std::int64_t grain, const std::function<void(std::int64_t, std::int64_t)>& body) {
  if (count <= 0) return;
  const auto parts = static_cast<int>(std::min<std::int64_t>(thread_count(), count / std::max<std::int64_t>(grain, 1)));
  if (parts <= 1 || is_in_parallel_loop) return body(0, count);

  // Never destroyed: static objects may use tensors as they end.
  static auto* const pool = new Eigen::ThreadPool(thread_count() - 1);
  const auto loop = std::make_shared<ParallelLoop>(count, parts, body);
  for (int helper = 1; helper < parts; ++helper) pool->Schedule([loop] { loop->take_parts(); });
  loop->take_parts();
  for (int done = loop->finished; done < parts; done = loop->finished) loop->finished.wait(done);
  for (const std::exception_ptr& error : std::exchange(loop->errors, {})) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace halftone::detail
