// The CUDA runtime, as far as the rest of the project needs it. gpu.cpp implements this, or no_gpu.cpp in a CPU-only
// build. What needs a GPU throws when there is none.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/base/portable.h"
#include "core/device/card.h"
#include "core/device/context.h"
#include "core/device/memory.h"

struct CUfunc_st;

namespace halftone::detail::gpu {

/// Empty if a GPU can be used.
const std::string& unavailable_reason();

/// Those that are visible. The process drives the one numbered by its local rank, modulo this count.
int device_count();

struct Properties {
  std::string name;
  int capability = 0;  ///< 90 for compute capability 9.0.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  double bytes_per_second = 0;  ///< The memory's nominal bandwidth.
  int index = 0;                ///< Among the visible cards.
};
const Properties& properties();
const Card& card();

/// As "major.minor[.patch]"; empty for what is not there. Needs no GPU.
struct Versions {
  std::string driver;
  std::string runtime;
  std::string cudnn;
  std::string cublas;
};
Versions versions();

/// The calling thread's.
GpuStream stream(StreamId id = StreamId::Main);
/// One for all threads, for copies that run beside their streams. Nothing orders it with those but events.
GpuStream upload_stream();
/// Waits for what every thread has queued so far.
void synchronize();
/// The same for a destructor. It leaves any error to the next call.
void drain() noexcept;
/// Makes `waiter` wait for all that is queued on `leader` now.
void order_after(GpuStream waiter, GpuStream leader);

/// Null if memory has run out.
char* allocate(int64_t bytes, Pool pool);
/// A cached block is reused only after its `uses`. Freeing any other waits for the device.
void free(char* data, Pool pool, StreamUses& uses) noexcept;
void release_cached_memory();
int64_t free_memory();
/// What the cached pool holds of the driver's memory, in use or not.
int64_t pooled_bytes();
/// Zeroed host memory that kernels can write. Freeing it waits for the device.
void* allocate_mapped(int64_t bytes);
void free_mapped(void* data) noexcept;
/// Host memory that the device copies from without the host's help. Freeing it waits for the upload stream.
std::shared_ptr<std::uint8_t[]> allocate_pinned(int64_t bytes);

/// Between any two places. Host memory may be reused, or read, as soon as this returns, except for a pinned source:
/// that must stay as it is until the stream has passed the copy.
void copy(void* target, const void* source, int64_t bytes, GpuStream stream);
void fill_bytes(void* target, int value, int64_t bytes, GpuStream stream);

/// A kernel that was compiled while the program ran. It stays loaded.
using Kernel = CUfunc_st;
Kernel* load_kernel(const std::string& cubin, const char* name);
/// For a kernel with one parameter.
void start(Kernel* kernel, int64_t blocks, int threads, void* parameter, GpuStream stream);

/// Runs `queue` inside an NVTX range, and throws if CUDA refused one of its launches.
void run_named(const std::string& name, const std::function<void()>& queue);

/// A point in a stream.
class Event {
 public:
  explicit Event(GpuStream stream, bool timed = false);
  void hold_back(GpuStream waiter) const;
  void wait() const;
  /// Waits for this event. Both must be timed.
  double milliseconds_since(const Event& start) const;

 private:
  std::shared_ptr<void> event_;
};

/// The point that any thread's main stream has been filled to. `context` must have its streams.
Event end_of_queue(const Context& context);

/// Runs `action` while no thread is capturing a graph. CUDA spoils a capture if anyone waits for the whole device or
/// touches the capturing stream meanwhile.
void between_captures(const std::function<void()>& action);
/// Has every later capture start with `prepare`, which makes what cannot be made inside one.
void before_each_capture(void (*prepare)());

class Graph {
 public:
  /// Captures what `queue` puts on the main stream, and on streams that it forks from that one and joins again.
  explicit Graph(const std::function<void()>& queue);
  void launch() const;

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace halftone::detail::gpu
