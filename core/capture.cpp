#include <halftone/core/capture.h>

#include <algorithm>
#include <list>

#include "core/cast_policy.h"
#include "core/memory.h"
#include "core/observer.h"
#include "core/ops/copy.h"
#include "core/pending.h"
#include "core/plan.h"
#include "core/recompute.h"
#include "core/settings.h"

namespace halftone::detail {
namespace {

/// The least recently used plan goes when there are more.
constexpr std::size_t kMostPlans = 256;

struct InputKey {
  bool defined = false;
  Shape shape;
  Shape strides;
  DType dtype = DType::Float32;
  Device device = Device::CPU;
  /// An input that requires a gradient is not copied, since the gradient must reach that very tensor.
  const TensorImpl* identity = nullptr;

  bool operator==(const InputKey&) const = default;
};

struct PlanKey {
  std::vector<InputKey> inputs;
  Settings settings;
  std::uint64_t cast_policy = 0;

  bool operator==(const PlanKey&) const = default;
};

PlanKey key_of(const std::vector<Tensor>& inputs) {
  PlanKey key{{}, settings(), current_cast_policy().id};
  for (const Tensor& input : inputs) {
    if (!input.defined()) {
      key.inputs.emplace_back();
      continue;
    }
    const TensorImpl& impl = TensorImpl::of(input);
    if (impl.node) {
      fail("capture", "input {} ({}) comes from a differentiable op outside the step. Compute it inside, or detach it",
           key.inputs.size(), text_of(input));
    }
    key.inputs.push_back({true, impl.shape, dense_strides_like(impl.shape, impl.strides), impl.dtype, input.device(),
                          impl.requires_grad ? &impl : nullptr});
  }
  return key;
}

Port port_of(Recorder& recorder, const Tensor& tensor) {
  return {recorder.use_of({TensorImpl::of(tensor).storage, region_of(tensor), Access::Read, tensor}), tensor.shape(),
          tensor.strides(), tensor.dtype()};
}

/// No tensor of the step may outlast this function: one that does is given memory of its own.
void record_body(Recorder& recorder, const PlanKey& key, const std::vector<Tensor>& inputs, const PlanCache::Body& body,
                 Plan::Ports& input_ports, Plan::Ports& output_ports) {
  // The plan depends on the keys of the inputs that it copies, and must not come to depend on those tensors.
  std::vector<Tensor> stand_ins = inputs;
  input_ports.resize(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const InputKey& input = key.inputs[index];
    if (!input.defined) continue;
    if (input.identity != nullptr) {
      recorder.depend_on(TensorImpl::handle(inputs[index]));
      continue;
    }
    stand_ins[index] = new_tensor(input.shape, input.strides, input.dtype, input.device);
    input_ports[index] = port_of(recorder, stand_ins[index]);
  }
  for (const Tensor& output : body(stand_ins)) {
    output_ports.emplace_back();
    if (!output.defined()) continue;
    force(output);
    output_ports.back() = port_of(recorder, is_dense(output) ? output : copy_as(output, output.dtype()));
  }
}

std::shared_ptr<Plan> record(const PlanKey& key, const std::vector<Tensor>& inputs, const PlanCache::Body& body) {
  Plan::Ports input_ports;
  Plan::Ports output_ports;
  Recorder recorder;
  record_body(recorder, key, inputs, body, input_ports, output_ports);
  force_all();
  Recording recording = recorder.finish();
  std::vector<bool> pinned(recording.buffers.size());
  for (const Plan::Ports* ports : {&input_ports, &output_ports}) {
    for (const auto& port : *ports) {
      if (port) pinned[port->use.buffer] = true;
    }
  }
  add_recomputation(recording, pinned, key.settings.memory_mode);
  return std::make_shared<Plan>(std::move(recording), std::move(input_ports), std::move(output_ports));
}

MemoryReport planned_memory(const std::vector<Tensor>& inputs, const PlanCache::Body& body, bool for_gpu) {
  forbid_in_capture("memory", "planning another step");
  force_all();
  const ScopedValue estimating(settings().estimating, for_gpu);
  const ScopedValue<Observer*> unobserved(Observer::active(), nullptr);
  return record(key_of(inputs), inputs, body)->summary().memory;
}

int64_t batch_of(const std::vector<Tensor>& inputs) {
  return !inputs.empty() && inputs[0].defined() && inputs[0].dim() > 0 ? inputs[0].size(0) : 0;
}

/// Looks below `too_large`. Inputs whose first dimension is not the first input's keep their size.
int64_t search_batch(int64_t bytes, const std::vector<Tensor>& inputs, const PlanCache::Body& body, bool for_gpu,
                     int64_t too_large) {
  const auto fits = [&](int64_t batch) {
    std::vector<Tensor> resized = inputs;
    for (Tensor& input : resized) {
      if (batch_of({input}) != batch_of(inputs)) continue;
      Shape shape = input.shape();
      shape[0] = batch;
      Shape strides = input.strides();
      strides[0] = input.numel();
      input = new_tensor(shape, dense_strides_like(shape, strides), input.dtype(), input.device());
    }
    return planned_memory(resized, body, for_gpu).peak_bytes <= bytes;
  };
  // Upwards from the given batch, so that a batch of 1, which a norm may refuse, is tried only as the last resort.
  int64_t fitting = 0;
  for (int64_t batch = batch_of(inputs); batch < too_large; batch *= 2) (fits(batch) ? fitting : too_large) = batch;
  while (too_large - fitting > 1) {
    const int64_t middle = (fitting + too_large) / 2;
    (fits(middle) ? fitting : too_large) = middle;
  }
  return fitting;
}

/// What to add to an error about memory. Nothing, if the step cannot be planned again.
std::string advice_on_memory(const std::vector<Tensor>& inputs, const PlanCache::Body& body) {
  std::string advice;
  try {
    const Device device = batch_of(inputs) > 0 ? inputs[0].device() : default_device();
    const bool on_gpu = device == Device::CUDA;
    const MemoryReport report = planned_memory(inputs, body, on_gpu);
    advice = "\nThe step needs:\n" + to_string(report);
    // Its weights and state are allocated already. The margin is for the libraries' code and other choices of kernel.
    int64_t room = available_bytes(device);
    for (const auto& [name, bytes] : report.categories)
      room += name == "weights" || name == "masters" || name == "optimizer_state" ? bytes : 0;
    const int64_t batch = search_batch(room / 100 * 95, inputs, body, on_gpu, greater<int64_t>(batch_of(inputs), 1));
    if (batch > 0) advice += fmt::format("A batch of {} would fit, in place of {}. ", batch, batch_of(inputs));
    advice += "Half precision, MemoryMode::Lean (--memory lean) and checkpointed modules all keep fewer activations";
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to report
  }
  return advice;
}

std::vector<Tensor> run_observed(const std::vector<Tensor>& inputs, const PlanCache::Body& body) {
  for (const Device device : {Device::CPU, Device::CUDA}) Arena::of(device)->release();
  try {
    std::vector<Tensor> outputs = body(inputs);
    for (Tensor& output : outputs) output = output.defined() ? output.detach().clone() : output;
    return outputs;
  } catch (const OutOfMemory&) {
    Observer::notify([](Observer& observer) { observer.on_out_of_memory(); });
    throw;
  }
}

}  // namespace

struct PlanCache::State {
  struct Entry {
    PlanKey key;
    std::shared_ptr<Plan> plan;
  };
  std::list<Entry> entries;  ///< Most recently used first.
  int64_t recordings = 0;

  bool bring_to_front(const PlanKey& key) {
    for (auto entry = entries.begin(); entry != entries.end(); ++entry) {
      if (entry->key == key && entry->plan->check() == Guard::Holds) {
        entries.splice(entries.begin(), entries, entry);
        return true;
      }
    }
    return false;
  }
};

PlanCache::PlanCache() : state_(std::make_shared<State>()) {}

std::vector<Tensor> PlanCache::run(const std::vector<Tensor>& inputs, const Body& body) {
  if (Recorder::active() != nullptr) return body(inputs);
  if (Observer::active() != nullptr) return run_observed(inputs, body);
  // A value left pending would otherwise be computed by every replay, or from what a replay has overwritten.
  force_all();
  auto& entries = state_->entries;
  const PlanKey key = key_of(inputs);
  try {
    if (!state_->bring_to_front(key)) {
      entries.remove_if([](const State::Entry& entry) { return entry.plan->check() == Guard::Expired; });
      ++state_->recordings;
      entries.push_front({key, record(key, inputs, body)});
      if (entries.size() > kMostPlans) entries.pop_back();
    }
    entries.front().plan->claim_memory();
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(error.what() + advice_on_memory(inputs, body));
  }
  return entries.front().plan->replay(inputs);
}

MemoryReport PlanCache::estimate(const std::vector<Tensor>& inputs, const Body& body) {
  return planned_memory(inputs, body, true);
}

std::int64_t PlanCache::largest_batch(std::int64_t bytes, const std::vector<Tensor>& inputs, const Body& body) {
  constexpr int64_t kLargestBatch = 1 << 24;
  if (batch_of(inputs) == 0) fail("largest_batch", "the first input must have a batch in its first dimension");
  return search_batch(bytes, inputs, body, true, kLargestBatch + 1);
}

PlanSummary PlanCache::last_plan() const {
  if (state_->entries.empty()) fail("capture", "the step has no plan before its first call");
  return state_->entries.front().plan->summary();
}

std::int64_t PlanCache::recordings() const { return state_->recordings; }

}  // namespace halftone::detail
