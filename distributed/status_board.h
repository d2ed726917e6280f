// A folder with a small file for each rank, which says how far it has come. Collectives cannot tell which rank is
// missing from them, so the ranks that wait look here. The launcher also finds the ranks' processes in it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace halftone::detail {

/// A file holds exactly these bytes.
struct RankStatus {
  enum class State : std::uint8_t {
    Running,
    Died,    ///< Never written: the reader finds that the process is gone.
    Exited,  ///< With a status other than 0, and without taking leave.
    GaveUp,  ///< It has found the job failed, for `cause`.
    Left,    ///< As it should.
  };
  State state = State::Running;
  bool is_locked = false;  ///< The process holds a lock on the file for as long as it lives.
  int process = 0;
  int exit_status = 0;
  /// See Preparation::seconds_since_last(). It fills what was padding, so that a launcher can read any version's file.
  float seconds_since_preparing = 0;
  std::int64_t calls = 0;  ///< The collectives that it has begun.
  std::int64_t beats = 0;  ///< Rises while the process is alive and scheduled.
  char host[72] = {};
  char call[200] = {};  ///< The latest.
  char cause[1000] = {};

  /// "its last collective was number 12, all_reduce of ...".
  std::string last_call() const;
};

/// Cuts `text` to fit, with a null character after it.
template <std::size_t kSize>
void store_text(char (&field)[kSize], std::string_view text) {
  field[text.copy(field, kSize - 1)] = 0;
}

class StatusBoard {
 public:
  explicit StatusBoard(std::filesystem::path folder) : folder_(std::move(folder)) {}
  ~StatusBoard();
  StatusBoard(const StatusBoard&) = delete;
  StatusBoard& operator=(const StatusBoard&) = delete;

  /// Makes this process's file. Where that cannot be done, posting does nothing.
  void open(int rank);
  void post(RankStatus status) const;
  /// Makes what was posted visible to other machines.
  void flush() const;
  /// Removes this process's file, and the folder with the last.
  void withdraw() const;

  /// Nothing if the rank has no file that can be seen from here.
  std::optional<RankStatus> read(int rank) const;

 private:
  std::filesystem::path file_of(int rank) const { return folder_ / ("rank-" + std::to_string(rank)); }

  std::filesystem::path folder_;
  int rank_ = 0;
  int file_ = -1;
  bool is_locked_ = false;
};

const std::string& host_name();

/// What each rank has posted, from which the functions below say who holds up a job.
using Statuses = std::vector<std::optional<RankStatus>>;

/// Names a rank that has died or exited, or repeats why one has given up. Empty if there is none.
std::string blame_the_departed(const Statuses& now);

/// The seconds since any rank that is alive last timed or compiled a kernel. `earlier` is as below.
double seconds_since_any_prepared(const Statuses& earlier, const Statuses& now);

/// After a timeout. `earlier` was read long enough ago for every live rank to have beaten since.
std::string blame_the_stuck(const Statuses& earlier, const Statuses& now);

}  // namespace halftone::detail
