// What a step would hold, and the batch that would fit, found by planning it without running it.
#include "core/plan/memory_advice.h"

#include "core/device/memory.h"
#include "core/launch/observer.h"
#include "core/plan/record_plan.h"

namespace halftone::detail {
namespace {

MemoryReport planned_memory(const std::vector<Tensor>& inputs, const PlanCache::Body& body, bool for_gpu) {
  forbid_in_capture("memory", "planning another step");
  const ScopedValue card(assumed_card(), for_gpu ? &kAbsentH100 : nullptr);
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

}  // namespace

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

MemoryReport PlanCache::estimate(const std::vector<Tensor>& inputs, const Body& body) {
  return planned_memory(inputs, body, true);
}

std::int64_t PlanCache::largest_batch(std::int64_t bytes, const std::vector<Tensor>& inputs, const Body& body) {
  constexpr int64_t kLargestBatch = 1 << 24;
  if (batch_of(inputs) == 0) fail("largest_batch", "the first input must have a batch in its first dimension");
  return search_batch(bytes, inputs, body, true, kLargestBatch + 1);
}

}  // namespace halftone::detail
