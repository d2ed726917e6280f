// A thread that follows this rank's collectives, posts its status, and finds out when and why the job has failed.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <map>
#include <mutex>

#include "distributed/kernels.h"
#include "distributed/status_board.h"
#include "distributed/transport.h"

namespace halftone::detail {

/// What the device tells the watchdog, in host memory.
struct DeviceReports {
  volatile std::uint64_t progress = 0;  ///< A ProgressWord.
  Disagreement disagreement;
};

/// It must last as long as the process.
class Watchdog {
 public:
  Watchdog(const Placement& placement, double timeout_seconds, DeviceReports& reports);

  void post_to(const std::filesystem::path& folder);
  /// It is asked for trouble, and aborted when the job fails.
  void watch(Transport& transport);

  /// For MarkProgress.
  int number_of(const std::string& call);
  /// Runs a call in which the host, and not the device, waits for the other ranks. If it times out, `likely_cause`
  /// is given in place of what the ranks' statuses say.
  void during(const std::string& call, const std::function<void()>& wait, const std::string& likely_cause = {});
  /// Posts now what the thread would post soon.
  void post();

  void throw_if_failed();
  /// The reason for which the job has failed, once, unless it has been thrown.
  std::string take_untold_failure();
  bool has_failed() const { return has_failed_; }
  /// The watch ends.
  void retire(RankStatus::State state, int exit_status);

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  void keep_watch();
  // The mutex is held in these.
  /// Brings the status up to date and posts it. Returns whether the rank is waiting.
  bool refresh();
  void look_for_failure(bool is_waiting);
  Statuses read_statuses(bool is_thorough);
  void time_out(const Statuses& statuses, bool is_waiting);
  void heed_disagreement();
  void give_up(const std::string& cause, bool is_waiting);

  const Placement placement_;
  Seconds timeout_;
  DeviceReports& reports_;

  std::mutex mutex_;
  std::optional<StatusBoard> board_;
  std::vector<Transport*> transports_;
  std::map<std::string, int> call_numbers_;
  std::vector<std::string> calls_{""};
  std::string host_call_;  ///< Empty outside during().
  std::string likely_cause_;
  std::int64_t host_calls_ = 0;
  RankStatus status_;
  Clock::time_point last_progress_ = Clock::now();
  std::vector<bool> is_remote_;  ///< For each rank, as far as is known.
  Statuses at_half_time_;
  std::string trouble_;
  std::string failure_;
  Clock::time_point failed_at_;
  bool is_told_ = false;
  std::atomic<bool> has_failed_ = false;
};

}  // namespace halftone::detail
