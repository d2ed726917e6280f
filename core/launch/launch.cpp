#include <halftone/core/launch.h>

#include "core/autotune/sequences.h"
#include "core/device/fault.h"
#include "core/device/gpu.h"
#include "core/launch/launch_record.h"
#include "core/launch/observer.h"
#include "core/launch/pending.h"
#include "core/launch/profiler.h"
#include "core/launch/recorder.h"

namespace halftone {
namespace detail {

StreamId& current_stream() {
  static StreamId stream = StreamId::Main;
  return stream;
}

bool& launching_early() {
  static bool early = false;
  return early;
}

bool& in_backward() {
  static bool walking = false;
  return walking;
}

void LaunchBuilder::declare(const Tensor& tensor, Access access) {
  require_defined(record_.name, "argument", tensor);
  if (has_device_ && tensor.device() != record_.device) {
    fail(record_.name, "tensors are on different devices: {} is on {}, and others are on {}", text_of(tensor),
         name_of(tensor.device()), name_of(record_.device));
  }
  record_.device = tensor.device();
  has_device_ = true;
  declare_host_side(tensor, access);
}

void LaunchBuilder::declare_host_side(const Tensor& tensor, Access access) {
  const Region region = region_of(tensor);
  declared_.push_back({TensorImpl::of(tensor).storage, region, access, tensor});
  record_.bytes += lesser(byte_count(tensor), region.end - region.begin);
}

void LaunchBuilder::submit(std::function<void(const Binding&)> function) {
  record_.function = std::move(function);
  if (SequenceTimer* rehearsal = SequenceTimer::active()) return rehearsal->add(std::move(record_), declared_);

  for (const Declared& each : declared_) {
    force(*each.storage);
    if (each.access == Access::Write) force_readers(*each.storage);
  }
  record_.layer = current_layer();
  record_.stream = current_stream();
  record_.in_backward = in_backward();
  record_.early = launching_early();

  Recorder* recorder = Recorder::active();
  std::vector<void*> pointers;
  if (recorder == nullptr) {
    for (const Declared& each : declared_) {
      each.storage->allocate(record_.name);
      pointers.push_back(each.storage->data() + each.region.begin);
    }
  }
  for (const Declared& each : declared_) {
    if (each.access == Access::Write) each.storage->note_write(each.region);
  }
  if (recorder != nullptr) {
    recorder->add(std::move(record_), declared_);
  } else {
    execute(record_, pointers);
    if (record_.device == Device::CPU) throw_reported_fault();
    Observer::notify([&](Observer& observer) { observer.after_launch(record_, declared_); });
  }
}

void execute(const LaunchRecord& record, std::span<void* const> pointers, StreamId stream) {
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
