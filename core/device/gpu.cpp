#include "core/device/gpu.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <nvtx3/nvToolsExt.h>

#include <cstring>
#include <mutex>

#include "core/base/placement.h"
#include "core/build_config.h"
#include "core/device/status.h"

namespace halftone::detail::gpu {
namespace {

/// What all threads share.
struct Gpu {
  Properties properties;
  Card card;
  cudaStream_t upload = nullptr;
  cudaMemPool_t pool = nullptr;
};

std::recursive_mutex capture_mutex;
Atomic<void (*)()> prepare_capture;

int device_index() {
  static const int index = read_placement().local_rank % device_count();
  return index;
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device_index()), "cuda");
  return value;
}

enum class Priority : std::uint8_t { Lowest, Highest };

cudaStream_t new_stream(Priority priority) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cuda");
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, priority == Priority::Lowest ? lowest : highest),
        "cuda");
  return made;
}

Gpu open_gpu() {
  if (!unavailable_reason().empty()) fail("cuda", "{}", unavailable_reason());
  check(cudaSetDevice(device_index()), "cuda");
  Gpu made;
  cudaDeviceProp device{};
  check(cudaGetDeviceProperties(&device, device_index()), "cuda");
  // The clock is in kHz, the width in bits, and data moves on both edges.
  const double bandwidth = 2e3 * attribute(cudaDevAttrMemoryClockRate) * attribute(cudaDevAttrGlobalMemoryBusWidth) / 8;
  made.properties = {device.name,
                     device.major * 10 + device.minor,
                     device.multiProcessorCount,
                     static_cast<int64_t>(device.totalGlobalMem),
                     bandwidth,
                     device_index()};

  if (compiled_capability() == 0) {
    const int capability = made.properties.capability;
    fail("cuda",
         "this build's kernels, for the architectures {}, do not load on the {} (compute capability {}.{}): {}. Build "
         "again with -DCMAKE_CUDA_ARCHITECTURES={}{}, or with the preset `package` for every card from Turing on",
         kCudaArchitectures, device.name, device.major, device.minor, cudaGetErrorString(cudaGetLastError()),
         capability, capability == 90 ? "a" : "");
  }
  const bool has_sm90a_code = std::string_view(kCudaArchitectures).find("90a") != std::string_view::npos;
  made.card = {compiled_capability(),
               device.multiProcessorCount,
               attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
               has_sm90a_code && made.properties.capability == 90,
               compiled_capability() >= 90 && attribute(cudaDevAttrClusterLaunch) != 0,
               attribute(cudaDevAttrCooperativeLaunch) != 0,
               true};
  // At a lower priority than a step, a decoder's kernels would wait for the whole of it.
  made.upload = new_stream(Priority::Highest);

  cudaMemPoolProps pool{};
  pool.allocType = cudaMemAllocationTypePinned;
  pool.location.type = cudaMemLocationTypeDevice;
  pool.location.id = device_index();
  check(cudaMemPoolCreate(&made.pool, &pool), "cuda");
  // By default a pool gives its free blocks back at every synchronisation.
  std::uint64_t keep_all = UINT64_MAX;
  check(cudaMemPoolSetAttribute(made.pool, cudaMemPoolAttrReleaseThreshold, &keep_all), "cuda");
  return made;
}

/// Never destroyed: tensors with static lifetime may be freed after this file's statics.
const Gpu& the_gpu() {
  static const Gpu* const made = new Gpu(open_gpu());
  // Each thread has a current device of its own.
  [[maybe_unused]] thread_local const cudaError_t selected = cudaSetDevice(device_index());
  return *made;
}

void make_streams(Context& context) {
  context.gpu_faults = static_cast<FaultSlot*>(allocate_mapped(sizeof(FaultSlot)));
  for (const StreamId id : {StreamId::Side, StreamId::OtherSide, StreamId::Network, StreamId::Main})
    context.streams[static_cast<int>(id)] = new_stream(is_side(id) ? Priority::Lowest : Priority::Highest);
}

/// For destructors. The runtime may be shutting down, and any other error shows at the next call.
template <class Action>
void ignoring_errors(const Action& action) noexcept {
  try {
    action();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

std::string cuda_version(int code) { return code == 0 ? "" : fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

std::string library_version(std::size_t code) {
  return fmt::format("{}.{}.{}", code / 10000, code % 10000 / 100, code % 100);
}

std::string find_unavailable_reason() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the driver supports CUDA {}, and this build needs {}", cuda_version(driver),
                       cuda_version(CUDART_VERSION));
  }
  if (status != cudaSuccess) return cudaGetErrorString(status);
  return devices == 0 ? "no GPU is visible" : "";
}

bool is_host_memory(const void* pointer) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, pointer), "copy");
  return attributes.type != cudaMemoryTypeDevice;
}

}  // namespace

const std::string& unavailable_reason() {
  static const std::string reason = find_unavailable_reason();
  return reason;
}

int device_count() {
  int devices = 0;
  check(cudaGetDeviceCount(&devices), "cuda");
  return devices;
}

const Properties& properties() { return the_gpu().properties; }

const Card& card() { return the_gpu().card; }

Versions versions() {
  int driver = 0;
  static_cast<void>(cudaDriverGetVersion(&driver));
  return {cuda_version(driver), cuda_version(CUDART_VERSION), library_version(cudnnGetVersion()),
          library_version(cublasLtGetVersion())};
}

GpuStream stream(StreamId id) {
  the_gpu();
  Context& context = Context::current();
  if (context.streams[static_cast<int>(id)] == nullptr) make_streams(context);
  return context.streams[static_cast<int>(id)];
}

GpuStream upload_stream() { return the_gpu().upload; }

void synchronize() {
  for (const Context* other : Context::all()) {
    const bool has_streams = other->streams[static_cast<int>(StreamId::Main)] != nullptr;
    if (other != &Context::current() && has_streams) end_of_queue(*other).wait();
  }
  check(cudaStreamSynchronize(stream()), "synchronize");
}

void drain() noexcept { ignoring_errors(synchronize); }

void order_after(GpuStream waiter, GpuStream leader) { Event(leader).hold_back(waiter); }

char* allocate(int64_t bytes, Pool pool) {
  const Gpu& gpu = the_gpu();
  if (bytes > gpu.properties.memory_bytes) return nullptr;
  for (int attempt = 0; attempt < 2; ++attempt) {
    void* data = nullptr;
    const cudaError_t status =
        pool == Pool::Cached ? cudaMallocFromPoolAsync(&data, bytes, gpu.pool, stream()) : cudaMalloc(&data, bytes);
    if (status != cudaErrorMemoryAllocation) {
      check(status, "allocate");
      return static_cast<char*>(data);
    }
    static_cast<void>(cudaGetLastError());
    release_cached_memory();
  }
  return nullptr;
}

void free(char* data, Pool pool, StreamUses& uses) noexcept {
  ignoring_errors([&] {
    if (pool == Pool::Cached) {
      uses.begin(Access::Write, false);
      static_cast<void>(cudaFreeAsync(data, stream()));
    } else {
      drain();
      between_captures([&] { static_cast<void>(cudaFree(data)); });
    }
  });
}

void release_cached_memory() {
  synchronize();
  check(cudaMemPoolTrimTo(the_gpu().pool, 0), "allocate");
}

int64_t free_memory() {
  the_gpu();
  std::size_t unused = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&unused, &total), "cuda");
  return static_cast<int64_t>(unused);
}

int64_t pooled_bytes() {
  std::uint64_t bytes = 0;
  check(cudaMemPoolGetAttribute(the_gpu().pool, cudaMemPoolAttrReservedMemCurrent, &bytes), "cuda");
  return static_cast<int64_t>(bytes);
}

void* allocate_mapped(int64_t bytes) {
  the_gpu();
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), "allocate");
  return std::memset(data, 0, bytes);
}

void free_mapped(void* data) noexcept {
  drain();
  between_captures([&] { static_cast<void>(cudaFreeHost(data)); });
}

std::shared_ptr<std::uint8_t[]> allocate_pinned(int64_t bytes) {
  the_gpu();
  void* data = nullptr;
  check(cudaHostAlloc(&data, bytes, cudaHostAllocDefault), "allocate pinned host memory");
  return {static_cast<std::uint8_t*>(data), [](std::uint8_t* done) {
            static_cast<void>(cudaStreamSynchronize(the_gpu().upload));
            between_captures([&] { static_cast<void>(cudaFreeHost(done)); });
          }};
}

void copy(void* target, const void* source, int64_t bytes, GpuStream stream) {
  if (bytes == 0) return;
  // A pageable source is staged before the call returns.
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copy");
  if (is_host_memory(target)) check(cudaStreamSynchronize(stream), "copy");
}

void fill_bytes(void* target, int value, int64_t bytes, GpuStream stream) {
  if (bytes > 0) check(cudaMemsetAsync(target, value, bytes, stream), "fill");
}

void run_named(const std::string& name, const std::function<void()>& queue) {
  nvtxRangePushA(name.c_str());
  const std::unique_ptr<const std::string, void (*)(const std::string*)> range(
      &name, [](const std::string* /*name*/) { nvtxRangePop(); });
  queue();
  check(cudaGetLastError(), name);
}

Event::Event(GpuStream stream, bool timed) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming), "event");
  event_.reset(event, [](cudaEvent_t done) { static_cast<void>(cudaEventDestroy(done)); });
  check(cudaEventRecord(event, stream), "event");
}

void Event::hold_back(GpuStream waiter) const {
  check(cudaStreamWaitEvent(waiter, static_cast<cudaEvent_t>(event_.get())), "event");
}

void Event::wait() const { check(cudaEventSynchronize(static_cast<cudaEvent_t>(event_.get())), "event"); }

double Event::milliseconds_since(const Event& start) const {
  wait();
  auto* end = static_cast<cudaEvent_t>(event_.get());
  float elapsed = 0;
  check(cudaEventElapsedTime(&elapsed, static_cast<cudaEvent_t>(start.event_.get()), end), "event");
  return elapsed;
}

Event end_of_queue(const Context& context) {
  the_gpu();
  const std::scoped_lock lock(capture_mutex);
  return Event(context.streams[static_cast<int>(StreamId::Main)]);
}

void between_captures(const std::function<void()>& action) {
  const std::scoped_lock lock(capture_mutex);
  action();
}

void before_each_capture(void (*prepare)()) { prepare_capture = prepare; }

Graph::Graph(const std::function<void()>& queue) {
  std::unique_lock lock(capture_mutex);
  if (void (*prepare)() = prepare_capture) prepare();
  // Relaxed, because cuDNN and cuBLASLt may load a kernel at its first use.
  check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), "capture");
  cudaGraph_t graph = nullptr;
  try {
    queue();
  } catch (...) {
    if (cudaStreamEndCapture(stream(), &graph) == cudaSuccess) static_cast<void>(cudaGraphDestroy(graph));
    static_cast<void>(cudaGetLastError());
    throw;
  }
  check(cudaStreamEndCapture(stream(), &graph), "capture");
  lock.unlock();
  cudaGraphExec_t executable = nullptr;
  const cudaError_t status = cudaGraphInstantiateWithFlags(&executable, graph, cudaGraphInstantiateFlagUseNodePriority);
  static_cast<void>(cudaGraphDestroy(graph));
  check(status, "capture");
  executable_.reset(executable, [](cudaGraphExec_t done) { static_cast<void>(cudaGraphExecDestroy(done)); });
}

void Graph::launch() const {
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(executable_.get()), stream()), "capture");
}

}  // namespace halftone::detail::gpu
