// The lock is a name in Linux's abstract socket namespace. Unlike a lock on a file in the cache, which is often on a
// network file system, it stays within the machine, and it leaves nothing behind.
#include "core/base/preparation.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <thread>

namespace halftone::detail {
namespace {

constexpr double kMostSecondsToWaitForAKey = 120;
constexpr double kMostSecondsOfPreparation = 600;

thread_local int preparations_of_thread = 0;
std::atomic<int> preparations_of_process = 0;
/// When one last began or ended.
std::atomic<double> latest_preparation = -HUGE_VAL;

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

Preparation::Preparation(const std::filesystem::path& folder, std::string_view key) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const std::size_t name =
      std::hash<std::string>{}(fmt::format("{}\n{}", std::filesystem::absolute(folder, ignored).string(), key));
  // The path's first byte stays 0, which is what makes it abstract.
  sockaddr_un address{AF_UNIX, {}};
  fmt::format_to(&address.sun_path[1], "halftone-{}-{:016x}", geteuid(), name);

  const double start = steady_seconds();
  latest_preparation = start;
  ++preparations_of_process;
  if (++preparations_of_thread > 1 || access(folder.c_str(), W_OK) != 0) return;
  lock_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  while (bind(lock_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 && errno == EADDRINUSE &&
         steady_seconds() - start < kMostSecondsToWaitForAKey) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

Preparation::~Preparation() {
  if (lock_ >= 0) close(lock_);
  latest_preparation = steady_seconds();
  --preparations_of_process;
  --preparations_of_thread;
}

double Preparation::seconds_since_last() {
  const bool is_preparing = preparations_of_process > 0;
  const double latest = latest_preparation;
  const double seconds = steady_seconds() - latest;
  return is_preparing && seconds < kMostSecondsOfPreparation ? 0 : seconds;
}

}  // namespace halftone::detail
