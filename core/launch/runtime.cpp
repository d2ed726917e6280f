#include <halftone/core/autograd.h>
#include <halftone/core/runtime.h>

#include <optional>

#include "core/base/check.h"
#include "core/device/fault.h"
#include "core/device/gpu.h"
#include "core/device/memory.h"
#include "core/device/settings.h"
#include "core/launch/recorder.h"

namespace halftone {

using detail::settings;

namespace {

std::atomic<std::optional<Device>> chosen_device;
thread_local bool records_gradients = true;

}  // namespace

detail::Settings& detail::settings() {
  static Settings current;
  return current;
}

const detail::Card*& detail::assumed_card() {
  thread_local const Card* card = nullptr;
  return card;
}

const detail::Card* detail::target_card(Device device) {
  if (assumed_card() != nullptr) return assumed_card();
  return device == Device::CUDA ? &gpu::card() : nullptr;
}

bool cuda_available() { return detail::gpu::unavailable_reason().empty(); }

Device default_device() {
  if (const auto chosen = chosen_device.load()) return *chosen;
  return cuda_available() ? Device::CUDA : Device::CPU;
}

void set_default_device(Device device) {
  if (device == Device::CUDA && !cuda_available()) {
    detail::fail("set_default_device", "cuda cannot be used: {}", detail::gpu::unavailable_reason());
  }
  chosen_device = device;
}

void synchronize() {
  detail::forbid_in_capture("synchronize", "waiting for the device");
  // A program that never touched the GPU should not start it here.
  if (detail::allocated_bytes(Device::CUDA) > 0 || (default_device() == Device::CUDA)) detail::gpu::synchronize();
  detail::throw_reported_fault(detail::Waited::ForAllThreads);
}

void set_tf32(bool enabled) { settings().tf32 = enabled; }

void set_conv_kernels(ConvKernels kernels) { settings().conv_kernels = kernels; }

void set_memory_mode(MemoryMode mode) { settings().memory_mode = mode; }

void set_deterministic(bool enabled) { settings().deterministic = enabled; }

void set_fusion(bool enabled) { settings().fusion = enabled; }

NoGrad::NoGrad() : previous_(std::exchange(records_gradients, false)) {}

NoGrad::~NoGrad() { records_gradients = previous_; }

bool grad_enabled() { return records_gradients; }

}  // namespace halftone
