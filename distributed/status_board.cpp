#include "distributed/status_board.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace halftone::detail {
namespace {

using State = RankStatus::State;

/// The first rank that is guilty, and how many others are. Empty if none is.
std::string accuse(const Statuses& all, std::string_view charge,
                   const std::function<bool(std::size_t, const RankStatus&)>& is_guilty) {
  std::string text;
  int others = -1;
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const std::optional<RankStatus>& status = all[rank];
    if (!status || !is_guilty(rank, *status) || ++others > 0) continue;
    text = fmt::format("rank {} (process {} on {}) {}; {}", rank, status->process, status->host,
                       fmt::format(fmt::runtime(charge), status->exit_status), status->last_call());
  }
  return others > 0 ? fmt::format("{}. So for {} more rank(s)", text, others) : text;
}

}  // namespace

const std::string& host_name() {
  // Never destroyed, because the watchdog's thread outlives the statics.
  static const std::string* const name = [] {
    char text[sizeof(RankStatus::host)] = {};
    gethostname(text, sizeof(text) - 1);
    return new std::string(text);
  }();
  return *name;
}

std::string RankStatus::last_call() const {
  return calls == 0 ? "it had begun no collective" : fmt::format("its last collective was number {}, {}", calls, call);
}

StatusBoard::~StatusBoard() {
  if (file_ >= 0) close(file_);
}

void StatusBoard::open(int rank) {
  rank_ = rank;
  mkdir(folder_.c_str(), S_IRWXU);
  file_ = ::open(file_of(rank).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
  is_locked_ = file_ >= 0 && flock(file_, LOCK_EX) == 0;
}

void StatusBoard::post(RankStatus status) const {
  if (file_ < 0) return;
  status.is_locked = is_locked_;
  status.process = getpid();
  store_text(status.host, host_name());
  [[maybe_unused]] const auto written = pwrite(file_, &status, sizeof(status), 0);
}

void StatusBoard::flush() const {
  if (file_ >= 0) fdatasync(file_);
}

void StatusBoard::withdraw() const {
  unlink(file_of(rank_).c_str());
  rmdir(folder_.c_str());
}

std::optional<RankStatus> StatusBoard::read(int rank) const {
  const int file = ::open(file_of(rank).c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  // The lock is tried first, so that what is read after it is the owner's last word.
  const bool is_abandoned = flock(file, LOCK_SH | LOCK_NB) == 0;
  RankStatus status;
  const bool is_whole = pread(file, &status, sizeof(status), 0) == sizeof(status);
  close(file);
  if (!is_whole) return std::nullopt;
  std::end(status.host)[-1] = std::end(status.call)[-1] = std::end(status.cause)[-1] = 0;
  // Some shared file systems keep locks within each machine.
  if (status.state == RankStatus::State::Running && is_abandoned && status.is_locked && status.host == host_name()) {
    status.state = RankStatus::State::Died;
  }
  return status;
}

std::string blame_the_departed(const Statuses& now) {
  for (const auto& [state, charge] :
       {std::pair{State::Died, "has died"}, {State::Exited, "has exited with status {}"}}) {
    std::string text =
        accuse(now, charge, [wanted = state](std::size_t, const RankStatus& each) { return each.state == wanted; });
    if (!text.empty()) return text;
  }
  for (const std::optional<RankStatus>& status : now) {
    if (status && status->state == State::GaveUp) return status->cause;
  }
  return {};
}

double seconds_since_any_prepared(const Statuses& earlier, const Statuses& now) {
  double least = HUGE_VAL;
  for (std::size_t rank = 0; rank < now.size(); ++rank) {
    const std::optional<RankStatus>& before = earlier[rank];
    const std::optional<RankStatus>& status = now[rank];
    if (status && (!before || before->beats != status->beats)) {
      least = std::min<double>(least, status->seconds_since_preparing);
    }
  }
  return least;
}

std::string blame_the_stuck(const Statuses& earlier, const Statuses& now) {
  std::string text = accuse(now, "does not respond", [&](std::size_t rank, const RankStatus& status) {
    const std::optional<RankStatus>& before = earlier[rank];
    return before && before->beats == status.beats;
  });
  if (!text.empty()) return text;

  std::int64_t fewest = INT64_MAX;
  std::int64_t most = 0;
  for (const std::optional<RankStatus>& status : now) {
    fewest = std::min(fewest, status ? status->calls : fewest);
    most = std::max(most, status ? status->calls : most);
  }
  text = accuse(now, "is stuck",
                [&](std::size_t, const RankStatus& status) { return status.calls == fewest && fewest < most; });
  if (!text.empty()) return text;

  const auto unseen = std::find(now.begin(), now.end(), std::nullopt);
  if (unseen == now.end()) return "all ranks are waiting, so the network between them may be down";
  return fmt::format(
      "rank {} and {} more have posted no status: they never joined, or HALFTONE_JOB_FOLDER is not shared with them",
      unseen - now.begin(), std::count(unseen + 1, now.end(), std::nullopt));
}

}  // namespace halftone::detail
