// What each thread needs of its own in order to queue work on the GPU, and how work is ordered between threads.
#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "core/base/threads.h"
#include "core/kernels/fault.h"

namespace halftone::detail {

/// A write may also read what it writes.
enum class Access : std::uint8_t { Read, Write };

/// In a plan, the other streams' launches run beside the main ones as far as their reads and writes allow. Eager mode
/// uses only Main. Ops ask for Side, and a plan moves some of those launches to OtherSide.
enum class StreamId : std::uint8_t { Main, Side, OtherSide, Network };
constexpr std::size_t kStreams = 4;
constexpr bool is_side(StreamId id) { return id == StreamId::Side || id == StreamId::OtherSide; }

/// A thread borrows one at its first launch and gives it back when it ends. None is ever destroyed, because memory
/// and queued work outlive the thread.
struct Context {
  static Context& current();
  static std::vector<Context*> all();

  Atomic<bool> is_borrowed;
  std::array<Atomic<GpuStream>, kStreams> streams;  ///< Null until gpu::stream() makes them.
  Atomic<volatile FaultSlot*> gpu_faults;           ///< Made with the streams.
  /// Counts the eager launches and replays that are wholly queued on the main stream.
  std::atomic<std::uint64_t> queued = 0;

  // Only the borrowing thread touches the rest.
  FaultSlot cpu_faults{};
  /// For another context, the value of its `queued` that our main stream already waits for. Waits for results are
  /// counted apart from the others: see StreamUses::begin().
  std::map<std::pair<Context*, bool>, std::uint64_t> awaited;
  /// Those whose results we have taken since the host last waited. Their faults are ours too.
  std::set<Context*> sources;
};

/// The latest use of some GPU memory by each context. The caller provides the locking.
class StreamUses {
 public:
  /// Makes this thread's main stream wait for the other threads' work that conflicts with `access`, and counts the
  /// next launch as a use. With `takes_result`, faults in that work are also thrown on this thread.
  void begin(Access access, bool takes_result);

 private:
  struct Use {
    Context* context;
    std::uint64_t latest = 0;  ///< As Context::queued counts.
    std::uint64_t latest_write = 0;
  };
  std::vector<Use> uses_;
};

}  // namespace halftone::detail
