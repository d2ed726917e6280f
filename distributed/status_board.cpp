#include "distributed/status_board.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

namespace halftone::detail {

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

}  // namespace halftone::detail
