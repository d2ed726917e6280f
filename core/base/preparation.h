// Timing or compiling a kernel: slow work whose result goes into a cache on disk. The ranks of a machine mostly need
// the same results at the same time, so one does each piece, and the others wait and read it.
#pragma once

#include <filesystem>
#include <string_view>

namespace halftone::detail {

/// While one is alive, other threads and processes of this machine wait to make one for the same cache and key. Look
/// into the cache again once it is made.
///
/// There is a lock for each key and none for a whole step, because ranks whose shapes differ need different keys. It
/// cannot deadlock: a thread holds at most one, since those made inside it lock nothing, and its holder must not wait
/// for another rank. So a GPU's queue, which may hold a collective, must be drained first. The lock ends with its
/// process, and a wait for one that was stopped ends after some minutes.
class Preparation {
 public:
  /// Makes the cache's folder. If that cannot be written there will be nothing to read, so nobody waits.
  Preparation(const std::filesystem::path& folder, std::string_view key);
  ~Preparation();
  Preparation(const Preparation&) = delete;
  Preparation& operator=(const Preparation&) = delete;

  /// Since this process last had one, which is 0 while it has one. The ranks' watchdogs do not count that time. One
  /// that has lasted far too long is taken for a hang, and no longer counts here.
  static double seconds_since_last();

 private:
  int lock_ = -1;
};

}  // namespace halftone::detail
