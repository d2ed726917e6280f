#include "core/plan/plan.h"

#include <halftone/core/autograd.h>
#include <halftone/core/launch.h>

#include <algorithm>
#include <map>

#include "core/autograd/tape.h"
#include "core/device/fault.h"
#include "core/device/settings.h"
#include "core/launch/pending.h"
#include "core/launch/profiler.h"
#include "core/ops/copy.h"
#include "core/plan/memory_account.h"
#include "core/plan/ordering.h"

namespace halftone::detail {
namespace {

Access access_to(const Buffer& buffer) { return buffer.written ? Access::Write : Access::Read; }

/// Copies a dense tensor to or from its place in the arena.
void copy_port(std::string_view name, const Tensor& tensor, Access access, char* place) {
  LaunchBuilder builder(name);
  builder.declare(tensor, access);
  builder.record().bytes *= 2;
  builder.submit([=, bytes = byte_count(tensor)](const Binding& binding) {
    access == Access::Read ? copy_bytes(place, binding.pointers[0], bytes, binding.stream)
                           : copy_bytes(binding.pointers[0], place, bytes, binding.stream);
  });
}

}  // namespace

Plan::Plan(Recording recording, Ports inputs, Ports outputs)
    : recording_(std::move(recording)), inputs_(std::move(inputs)), outputs_(std::move(outputs)) {
  const std::vector<Lifetime> lifetimes = find_lifetimes();
  place(lifetimes);
  memory_ = account_memory(recording_, lifetimes, placements_[0].bytes + placements_[1].bytes);
  if (settings().poison) poison_after_death(lifetimes);
  const auto& launches = recording_.launches;
  const auto is_on_gpu = [&](const RecordedLaunch& launch) {
    return launch.record.device == Device::CUDA &&
           std::all_of(launch.uses.begin(), launch.uses.end(),
                       [&](const BufferUse& use) { return recording_.buffers[use.buffer].device == Device::CUDA; });
  };
  gpu_only_ = !launches.empty() && std::all_of(launches.begin(), launches.end(), is_on_gpu);

  for (const Buffer& buffer : recording_.buffers) {
    if (buffer.outside) claimed_.push_back(Claim::of(*buffer.outside, {0, buffer.bytes}, access_to(buffer)));
  }
  if (std::ranges::any_of(launches, [](const RecordedLaunch& launch) { return launch.record.collective != nullptr; })) {
    claimed_.push_back(claim_on_collectives());
  }
  std::sort(claimed_.begin(), claimed_.end());
  const auto has_tape = [](const auto& value) { return value->node && value->node->backward; };
  is_single_use_ = recording_.is_single_use || std::ranges::any_of(recording_.handles.assigned_values(), has_tape);
}

std::vector<Lifetime> Plan::find_lifetimes() const {
  const auto& launches = recording_.launches;
  const int64_t end = std::ssize(launches);
  std::vector<Lifetime> lifetimes;
  for (const Buffer& buffer : recording_.buffers) lifetimes.push_back({buffer.outside ? 0 : buffer.bytes, end, -1});
  const auto extend = [&](const BufferUse& use, int64_t first, int64_t last) {
    Lifetime& lifetime = lifetimes[use.buffer];
    lifetime.first = std::min(lifetime.first, first);
    lifetime.last = std::max(lifetime.last, last);
  };

  // A run of side launches keeps its buffers until its stream's next run begins, or the other's second. Were they
  // reused sooner, the main stream would have to wait for them at once, and nothing would overlap.
  StreamId next_stream = StreamId::Side;
  int64_t next_run = end;
  int64_t run_after_next = end;
  for (int64_t index = end - 1; index >= 0; --index) {
    const StreamId stream = launches[index].record.stream;
    const int64_t last = !is_side(stream) ? index : (stream == next_stream ? next_run : run_after_next) - 1;
    for (const BufferUse& use : launches[index].uses) extend(use, index, last);
    if (is_side(stream) && (index == 0 || launches[index - 1].record.stream != stream)) {
      next_stream = stream;
      run_after_next = std::exchange(next_run, index);
    }
  }
  for (const auto& port : inputs_) {
    if (port) extend(port->use, -1, recording_.buffers[port->use.buffer].written ? end : -1);
  }
  for (const auto& port : outputs_) {
    if (port) extend(port->use, end, end);
  }
  return lifetimes;
}

void Plan::place(const std::vector<Lifetime>& lifetimes) {
  offsets_.resize(lifetimes.size());
  for (const Device device : {Device::CPU, Device::CUDA}) {
    std::vector<std::size_t> members;
    std::vector<Lifetime> blocks;
    for (std::size_t index = 0; index < lifetimes.size(); ++index) {
      if (recording_.buffers[index].device != device || recording_.buffers[index].outside) continue;
      members.push_back(index);
      blocks.push_back(lifetimes[index]);
    }
    if (members.empty()) continue;
    const Packing packing = pack(blocks);
    for (std::size_t i = 0; i < members.size(); ++i) offsets_[members[i]] = packing.offsets[i];
    placements_[static_cast<int>(device)] = {ArenaPool::of(device), packing.bytes};
  }
}

void Plan::poison_after_death(const std::vector<Lifetime>& lifetimes) {
  std::multimap<int64_t, std::size_t> deaths;
  for (std::size_t index = 0; index < lifetimes.size(); ++index) {
    if (lifetimes[index].bytes > 0) deaths.emplace(lifetimes[index].last, index);
  }
  std::vector<RecordedLaunch> launches;
  for (int64_t index = 0; index < std::ssize(recording_.launches); ++index) {
    launches.push_back(std::move(recording_.launches[index]));
    for (auto [death, last] = deaths.equal_range(index); death != last; ++death) {
      const Buffer& buffer = recording_.buffers[death->second];
      // It has no name, which keeps it out of the summary.
      RecordedLaunch poison{{}, {{death->second, {0, buffer.bytes}, Access::Write}}};
      poison.record.device = buffer.device;
      poison.record.function = [bytes = buffer.bytes](const Binding& binding) {
        fill_bytes(binding.pointers[0], kPoisonByte, bytes, binding.stream);
      };
      launches.push_back(std::move(poison));
    }
  }
  recording_.launches = std::move(launches);
}

Guard Plan::check() const {
  const Claim claim("capture", recording_.guarded);
  Guard verdict = Guard::Holds;
  for (const auto& guard : recording_.guards) {
    const Guard own = guard();
    if (own == Guard::Expired) return own;
    if (own == Guard::Differs) verdict = own;
  }
  return verdict;
}

Guard Plan::check_variables() const {
  const OuterHandles& handles = recording_.handles;
  if (is_single_use_ || handles.is_result_kept()) return Guard::Expired;
  if (handles.are_unchanged()) return Guard::Holds;
  return handles.have_expired() ? Guard::Expired : Guard::Differs;
}

void Plan::run_preludes() const {
  for (const auto& prelude : recording_.preludes) prelude();
}

PlanSummary Plan::summary() const {
  PlanSummary summary{{}, placements_[0].bytes + placements_[1].bytes, memory_};
  for (const RecordedLaunch& launch : recording_.launches) {
    if (!launch.record.name.empty()) summary.launches.push_back(launch.record.name);
  }
  return summary;
}

Plan::Arenas Plan::reserve_memory() const {
  for (const Buffer& buffer : recording_.buffers) {
    if (!buffer.outside) continue;
    force_before(*buffer.outside, access_to(buffer));
    buffer.outside->allocate("capture");
  }
  Arenas arenas;
  for (std::size_t device = 0; device < arenas.size(); ++device) {
    if (const auto& [pool, bytes] = placements_[device]; pool) arenas[device] = pool->borrow(bytes);
  }
  return arenas;
}

char* Plan::address_of(const BufferUse& use, const Arenas& arenas) const {
  const Buffer& buffer = recording_.buffers[use.buffer];
  char* start =
      buffer.outside ? buffer.outside->data() : arenas[static_cast<int>(buffer.device)]->start() + offsets_[use.buffer];
  return start + use.region.begin;
}

void Plan::run_launch(const RecordedLaunch& launch, StreamId stream, const Arenas& arenas) const {
  std::vector<void*> pointers;
  pointers.reserve(launch.uses.size());
  for (const BufferUse& use : launch.uses) pointers.push_back(address_of(use, arenas));
  const ScopedValue layer(current_layer(), launch.record.layer);
  execute(launch.record, pointers, stream);
}

Region Plan::placed(const BufferUse& use, const Arenas& arenas) const {
  const auto begin = reinterpret_cast<std::intptr_t>(address_of(use, arenas));
  return {begin, begin + use.region.end - use.region.begin, use.region.pitch, use.region.width};
}

std::vector<std::vector<std::size_t>> Plan::waits(const Arenas& arenas) const {
  // By address, so that two buffers that share a place in the arena conflict as well.
  return find_waits(launches(), [&](const BufferUse& use) { return placed(use, arenas); });
}

void Plan::queue_on_streams(const Arenas& arenas) const {
  GpuStream main = gpu::stream(StreamId::Main);
  const std::vector<std::vector<std::size_t>> awaited = waits(arenas);
  std::map<std::size_t, gpu::Event> ends;
  std::map<StreamId, std::size_t> latest;
  for (std::size_t index = 0; index < launches().size(); ++index) {
    const StreamId id = launches()[index].record.stream;
    GpuStream stream = gpu::stream(id);
    if (id != StreamId::Main) gpu::order_after(stream, main);
    for (const std::size_t earlier : awaited[index]) ends.at(earlier).hold_back(stream);
    run_launch(launches()[index], id, arenas);
    if (id == StreamId::Main) continue;
    ends.emplace(index, stream);
    latest[id] = index;
  }
  for (const auto& [stream, index] : latest) ends.at(index).hold_back(main);
}

gpu::Graph Plan::graph_for(const Arenas& arenas) {
  const Arena* arena = arenas[static_cast<int>(Device::CUDA)].get();
  const char* start = arena != nullptr ? arena->start() : nullptr;
  const std::scoped_lock lock(graphs_mutex_);
  PlacedGraph& made = graphs_[{&Context::current(), arena}];
  if (!made.graph || made.arena_start != start) made.graph.emplace([&] { queue_on_streams(arenas); });
  made.arena_start = start;
  return *made.graph;
}

void Plan::run(const Arenas& arenas) {
  const Claim claim("capture", claimed_);
  for (const Buffer& buffer : recording_.buffers) {
    if (buffer.outside) buffer.outside->order_after_other_threads(access_to(buffer));
  }
  if (gpu_only_ && Profiler::active() == nullptr) {
    graph_for(arenas).launch();
  } else {
    for (const RecordedLaunch& launch : recording_.launches) run_launch(launch, StreamId::Main, arenas);
  }
  ++Context::current().queued;
  for (const Buffer& buffer : recording_.buffers) {
    if (buffer.outside && buffer.written) buffer.outside->note_write({0, buffer.bytes});
  }
  recording_.handles.repeat_assignments();
  for (const auto& effect : recording_.effects) effect();
}

void Plan::copy_in(const Tensor& tensor, const Port& port, const Arenas& arenas) const {
  copy_port("capture_input", with_strides(tensor, port.strides, port.dtype), Access::Read,
            address_of(port.use, arenas));
}

Tensor Plan::copy_out(const Port& port, const Arenas& arenas) const {
  Tensor tensor = new_tensor(port.shape, port.strides, port.dtype, recording_.buffers[port.use.buffer].device);
  TensorImpl::of(tensor).storage->origins = port.origins;
  copy_port("capture_output", tensor, Access::Write, address_of(port.use, arenas));
  return tensor;
}

std::vector<Tensor> Plan::replay(const std::vector<Tensor>& inputs, const Arenas& arenas) {
  const NoGrad no_grad;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    if (const auto& port = inputs_[index]) copy_in(inputs[index], *port, arenas);
  }
  run(arenas);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto& port = inputs_[index];
    if (port && recording_.buffers[port->use.buffer].written) inputs[index].copy_(copy_out(*port, arenas));
  }
  std::vector<Tensor> outputs;
  for (const auto& port : outputs_) outputs.push_back(port ? copy_out(*port, arenas) : Tensor());
  throw_reported_fault();
  return outputs;
}

}  // namespace halftone::detail
