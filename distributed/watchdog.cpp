#include "distributed/watchdog.h"

#include <unistd.h>

#include <cstdio>
#include <thread>

#include "core/base/check.h"
#include "core/base/preparation.h"

namespace halftone::detail {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using State = RankStatus::State;

constexpr auto kWatchInterval = 50ms;
/// Shorter waits are routine.
constexpr auto kPatience = 200ms;
/// For the process to end by itself after a failure. It may be blocked where no abort reaches.
constexpr auto kTimeToLeave = 5s;

}  // namespace

Watchdog::Watchdog(const Placement& placement, double timeout_seconds, DeviceReports& reports)
    : placement_(placement), timeout_(timeout_seconds), reports_(reports), is_remote_(placement.size) {
  std::thread([this] { keep_watch(); }).detach();
}

void Watchdog::post_to(const std::filesystem::path& folder) {
  const std::lock_guard lock(mutex_);
  board_.emplace(folder).open(placement_.rank);
  refresh();
}

void Watchdog::watch(Transport& transport) {
  const std::lock_guard lock(mutex_);
  transports_.push_back(&transport);
}

int Watchdog::number_of(const std::string& call) {
  const std::lock_guard lock(mutex_);
  if (const auto known = call_numbers_.find(call); known != call_numbers_.end()) return known->second;
  // Past the limit, calls go unnamed.
  if (calls_.size() == 1 << ProgressWord::kCallBits) return 0;
  calls_.push_back(call);
  return call_numbers_[call] = static_cast<int>(calls_.size()) - 1;
}

void Watchdog::during(const std::string& call, const std::function<void()>& wait, const std::string& likely_cause) {
  const auto set_call = [&](const std::string& text) {
    const std::lock_guard lock(mutex_);
    refresh();
    host_call_ = text;
    likely_cause_ = text.empty() ? "" : likely_cause;
    if (!text.empty()) ++host_calls_;
    refresh();
  };
  set_call(call);
  try {
    wait();
  } catch (...) {
    set_call("");
    throw;
  }
  set_call("");
  throw_if_failed();
}

void Watchdog::post() {
  const std::lock_guard lock(mutex_);
  refresh();
}

bool Watchdog::refresh() {
  const ProgressWord progress{reports_.progress};
  const std::int64_t calls = progress.calls() + host_calls_;
  const bool is_waiting = progress.is_busy() || !host_call_.empty();
  if (calls != status_.calls) store_text(status_.call, host_call_.empty() ? calls_[progress.call()] : host_call_);
  if (calls != status_.calls || !is_waiting) {
    last_progress_ = Clock::now();
    at_half_time_.clear();
  }
  status_.calls = calls;
  status_.seconds_since_preparing = static_cast<float>(Preparation::seconds_since_last());
  if (board_) board_->post(status_);
  return is_waiting;
}

void Watchdog::keep_watch() {
  for (;; std::this_thread::sleep_for(kWatchInterval)) {
    const std::lock_guard lock(mutex_);
    if (status_.state == State::Left || status_.state == State::Exited) return;
    ++status_.beats;
    const bool is_waiting = refresh();
    // A shared file system is spared until another machine may need this status.
    const bool is_of_interest = Clock::now() - last_progress_ >= kPatience || status_.seconds_since_preparing < 2;
    if (board_ && is_of_interest && !placement_.is_on_one_machine() && status_.beats % (1s / kWatchInterval) == 0) {
      board_->flush();
    }
    if (!has_failed_) {
      look_for_failure(is_waiting);
    } else if (Clock::now() - failed_at_ > kTimeToLeave) {
      std::fprintf(stderr, "halftone: %s\n", failure_.c_str());
      _exit(1);
    }
  }
}

void Watchdog::look_for_failure(bool is_waiting) {
  heed_disagreement();
  const auto waited = Clock::now() - last_progress_;
  if (has_failed_ || waited < kPatience) return;

  for (Transport* transport : transports_) {
    if (!trouble_.empty()) break;
    trouble_ = transport->trouble();
    // The wait is hopeless now. What is left of it only serves to see whose beats have stopped.
    if (!trouble_.empty()) timeout_ = std::min<Seconds>(timeout_, 2 * waited + 4s);
  }
  // A shared file system is spared what is not needed before the timeout.
  const bool is_late = waited > timeout_;
  const bool is_half_time = waited > timeout_ / 2 && at_half_time_.empty();
  const Statuses statuses = read_statuses(is_late || is_half_time);

  if (const std::string departed = blame_the_departed(statuses); !departed.empty()) {
    give_up(departed, is_waiting);
  } else if (is_half_time) {
    at_half_time_ = statuses;
  } else if (is_late) {
    time_out(statuses, is_waiting);
  }
}

void Watchdog::time_out(const Statuses& statuses, bool is_waiting) {
  const Seconds since_preparing(seconds_since_any_prepared(at_half_time_, statuses));
  if (trouble_.empty() && since_preparing < timeout_) {
    // The wait counts from the end of that work. Half of the timeout is always left, to see whose beats stop.
    last_progress_ =
        Clock::now() - std::chrono::duration_cast<Clock::duration>(std::min(since_preparing, timeout_ / 2));
    at_half_time_.clear();
    return;
  }
  give_up(fmt::format("after {:.0f} s, {}{}", timeout_.count(),
                      likely_cause_.empty() ? blame_the_stuck(at_half_time_, statuses) : likely_cause_,
                      trouble_.empty() ? "" : ". " + trouble_),
          is_waiting);
}

Statuses Watchdog::read_statuses(bool is_thorough) {
  Statuses statuses(placement_.size);
  statuses[placement_.rank] = status_;
  for (int rank = 0; board_ && rank < placement_.size; ++rank) {
    if (is_remote_[rank] && !is_thorough) continue;
    const std::optional<RankStatus> status = board_->read(rank);
    if (!status) continue;
    is_remote_[rank] = status->host != host_name();
    statuses[rank] = status;
  }
  return statuses;
}

void Watchdog::heed_disagreement() {
  if (has_failed_ || reports_.disagreement.is_found == 0) return;
  std::atomic_thread_fence(std::memory_order_acquire);
  const auto& [first, second] = reports_.disagreement.sides;
  const bool look_alike = std::string_view(first.text) == second.text;
  give_up(
      fmt::format("the ranks are not doing the same: rank {} is at {}, and rank {} at {}. {}", first.rank, first.text,
                  second.rank, second.text,
                  look_alike ? "The later collectives differ: check that the ranks train the same parameters and "
                               "norms, or turn off DistributeOptions::overlap"
                             : "All must take the same number of steps, and make the same calls with the same sizes"),
      false);
}

void Watchdog::give_up(const std::string& cause, bool is_waiting) {
  failure_ = fmt::format("rank {}: {}", placement_.rank, cause);
  if (is_waiting) failure_ += fmt::format(". This rank was waiting in number {}, {}", status_.calls, status_.call);
  failed_at_ = Clock::now();
  status_.state = State::GaveUp;
  store_text(status_.cause, cause);
  refresh();
  // Before the abort, so that whoever it releases finds this.
  has_failed_ = true;
  for (Transport* transport : transports_) std::thread([transport] { transport->abort(); }).detach();
}

void Watchdog::throw_if_failed() {
  if (!has_failed_ && reports_.disagreement.is_found == 0) return;
  const std::lock_guard lock(mutex_);
  heed_disagreement();
  is_told_ = true;
  throw Error(failure_);
}

std::string Watchdog::take_untold_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(is_told_, true) ? "" : failure_;
}

void Watchdog::retire(State state, int exit_status) {
  const std::lock_guard lock(mutex_);
  status_.state = state;
  status_.exit_status = exit_status;
  refresh();
  if (!board_) return;
  state == State::Left ? board_->withdraw() : board_->flush();
}

}  // namespace halftone::detail
