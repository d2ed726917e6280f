#include <halftone/core/launch.h>

#include "core/base/dependent_launch.h"
#include "core/device/fault.h"
#include "core/device/gpu.h"
#include "core/launch/launch_record.h"
#include "core/launch/observer.h"
#include "core/launch/pending.h"
#include "core/launch/profiler.h"
#include "core/launch/recorder.h"
#include "core/tensor/tracer.h"

namespace halftone {
namespace detail {
namespace {

void note_writes(const std::vector<Declared>& declared) {
  std::uint8_t origins = 0;
  for (const Declared& each : declared) {
    if (each.access == Access::Read) origins |= each.storage->origins;
  }
  for (const Declared& each : declared) {
    if (each.access != Access::Write) continue;
    each.storage->note_write(each.region);
    each.storage->origins |= origins;
  }
}

void run_at_once(const LaunchRecord& record, const std::vector<Declared>& declared) {
  std::vector<Claim::Item> items;
  items.reserve(declared.size());
  for (const Declared& each : declared) items.push_back(Claim::of(*each.storage, each.region, each.access));
  if (record.collective) items.push_back(claim_on_collectives());
  const Claim claim(record.name, std::move(items));

  std::vector<void*> pointers;
  for (const Declared& each : declared) {
    each.storage->allocate(record.name);
    each.storage->order_after_other_threads(each.access);
    pointers.push_back(each.storage->data() + each.region.begin);
  }
  note_writes(declared);
  execute(record, pointers);
  ++Context::current().queued;
}

}  // namespace

StreamId& current_stream() {
  thread_local StreamId stream = StreamId::Main;
  return stream;
}

bool& launching_early() {
  thread_local bool early = false;
  return early;
}

bool& in_backward() {
  thread_local bool walking = false;
  return walking;
}

LaunchCollector*& LaunchCollector::active() {
  thread_local LaunchCollector* collector = nullptr;
  return collector;
}

void LaunchBuilder::declare(const Tensor& tensor, Access access) {
  require_defined(record_.name, "argument", tensor);
  if (has_device_ && tensor.device() != record_.device) {
    fail(record_.name, "tensors are on different devices: {} is on {}, and others are on {}", text_of(tensor),
         name_of(tensor.device()), name_of(record_.device));
  }
  record_.device = tensor.device();
  has_device_ = true;
  if (access == Access::Read && is_half(tensor.dtype())) record_.arithmetic = tensor.dtype();
  declare_host_side(tensor, access);
}

void LaunchBuilder::declare_host_side(const Tensor& tensor, Access access) {
  const Region region = region_of(tensor);
  declared_.push_back({TensorImpl::of(tensor).storage, region, access, tensor});
  record_.bytes += lesser(byte_count(tensor), region.end - region.begin);
}

void LaunchBuilder::submit(std::function<void(const Binding&)> function) {
  record_.function = std::move(function);
  if (LaunchCollector* collector = LaunchCollector::active()) return collector->add(std::move(record_), declared_);

  for (const Declared& each : declared_) force_before(*each.storage, each.access);
  record_.layer = current_layer();
  record_.stream = current_stream();
  record_.in_backward = in_backward();
  record_.early = launching_early();

  if (Recorder* recorder = Recorder::active()) {
    for (const Declared& each : declared_) {
      if (each.access == Access::Write && is_tracing()) Tracer::active()->add_opaque(record_.name, each.tensor);
    }
    note_writes(declared_);
    return recorder->add(std::move(record_), declared_);
  }
  run_at_once(record_, declared_);
  if (record_.device == Device::CPU) throw_reported_fault();
  Observer::notify([&](Observer& observer) { observer.after_launch(record_, declared_); });
}

namespace {

/// Whether the launch should start as a dependent one. That pays between two short kernels on the main stream. Beside a
/// long one, early blocks crowd onto the multiprocessors that come free first. In backward, the many waiting blocks of
/// a pass over memory would keep the side streams' launches out. Under a profiler, part of a kernel's time would go to
/// the one before.
bool starts_early(const LaunchRecord& record, StreamId stream) {
  // Each takes an H100 about 30 microseconds.
  constexpr int64_t kMostBytes = 75'000'000;
  constexpr double kMostFlops = 15e9;
  constexpr int64_t kMostBytesOfFewBlocks = 500'000;
  if (stream != StreamId::Main) return false;
  thread_local bool last_was_short = false;
  const bool is_short = record.bytes < kMostBytes && record.flops < kMostFlops;
  const bool would_crowd = record.in_backward && record.flops == 0 && record.bytes > kMostBytesOfFewBlocks;
  return std::exchange(last_was_short, is_short) && is_short && !would_crowd && Profiler::active() == nullptr;
}

}  // namespace

void execute(const LaunchRecord& record, std::span<void* const> pointers, StreamId stream) {
  const ScopedValue dependent(wants_dependent_launch(), starts_early(record, stream));
  const auto run = [&] {
    if (record.device == Device::CUDA) {
      gpu::run_named(record.name, [&] { record.function({pointers, Device::CUDA, gpu::stream(stream)}); });
    } else {
      record.function({pointers, Device::CPU, nullptr});
    }
  };
  if (Profiler* profiler = Profiler::active()) {
    profiler->time(record, run);
  } else {
    run();
  }
}

}  // namespace detail

void launch(std::string_view name, const std::vector<Tensor>& reads, const std::vector<Tensor>& writes,
            std::function<void(const LaunchContext&)> function) {
  detail::LaunchBuilder builder(name);
  for (const Tensor& tensor : reads) builder.declare(tensor, detail::Access::Read);
  for (const Tensor& tensor : writes) builder.declare(tensor, detail::Access::Write);
  builder.submit([read_count = std::ssize(reads), function = std::move(function)](const detail::Binding& binding) {
    const auto first_write = binding.pointers.begin() + read_count;
    function({{binding.pointers.begin(), first_write}, {first_write, binding.pointers.end()}, binding.stream});
  });
}

}  // namespace halftone
