// core/device/gpu.h for a build without CUDA.
#include "core/base/check.h"
#include "core/device/gpu.h"

namespace halftone::detail::gpu {
namespace {

[[noreturn]] void refuse() { fail("cuda", "{}", unavailable_reason()); }

}  // namespace

const std::string& unavailable_reason() {
  static const std::string reason = "this build has no CUDA support";
  return reason;
}

Versions versions() { return {}; }
void free(char* /*data*/, Pool /*pool*/, StreamUses& /*uses*/) noexcept {}
void free_mapped(void* /*data*/) noexcept {}

int device_count() { refuse(); }
const Properties& properties() { refuse(); }
const Card& card() { refuse(); }
GpuStream stream(StreamId /*id*/) { refuse(); }
GpuStream upload_stream() { refuse(); }
void synchronize() { refuse(); }
void drain() noexcept {}
void order_after(GpuStream /*waiter*/, GpuStream /*leader*/) { refuse(); }
char* allocate(int64_t /*bytes*/, Pool /*pool*/) { refuse(); }
void release_cached_memory() { refuse(); }
int64_t free_memory() { refuse(); }
int64_t pooled_bytes() { refuse(); }
void* allocate_mapped(int64_t /*bytes*/) { refuse(); }
std::shared_ptr<std::uint8_t[]> allocate_pinned(int64_t /*bytes*/) { refuse(); }
void copy(void* /*target*/, const void* /*source*/, int64_t /*bytes*/, GpuStream /*stream*/) { refuse(); }
void fill_bytes(void* /*target*/, int /*value*/, int64_t /*bytes*/, GpuStream /*stream*/) { refuse(); }
Kernel* load_kernel(const std::string& /*cubin*/, const char* /*name*/) { refuse(); }
void start(Kernel* /*kernel*/, int64_t /*blocks*/, int /*threads*/, void* /*parameter*/, GpuStream /*stream*/) {
  refuse();
}
void run_named(const std::string& /*name*/, const std::function<void()>& /*queue*/) { refuse(); }
Event::Event(GpuStream /*stream*/, bool /*timed*/) { refuse(); }
void Event::hold_back(GpuStream /*waiter*/) const { refuse(); }
void Event::wait() const { refuse(); }
double Event::milliseconds_since(const Event& /*start*/) const { refuse(); }
Event end_of_queue(const Context& /*context*/) { refuse(); }
void between_captures(const std::function<void()>& action) { action(); }
Graph::Graph(const std::function<void()>& /*queue*/) { refuse(); }
void Graph::launch() const { refuse(); }

}  // namespace halftone::detail::gpu
