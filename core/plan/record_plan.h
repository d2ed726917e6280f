// Recording a captured function into a plan.
#pragma once

#include "core/device/settings.h"
#include "core/plan/plan.h"

namespace halftone::detail {

struct InputKey {
  bool defined = false;
  Shape shape;
  Shape strides;
  DType dtype = DType::Float32;
  Device device = Device::CPU;
  /// An input that requires a gradient is not copied, since the gradient must reach that very tensor.
  const TensorImpl* identity = nullptr;
  std::uint8_t origins = 0;  ///< Those that change what the step computes.

  bool operator==(const InputKey&) const = default;
};

struct PlanKey {
  std::vector<InputKey> inputs;
  Settings settings;
  Device default_device = Device::CPU;
  bool grad_enabled = true;
  std::uint64_t cast_policy = 0;

  bool operator==(const PlanKey&) const = default;
};

PlanKey key_of(const std::vector<Tensor>& inputs);

/// Runs nothing but `body`'s host code.
std::shared_ptr<Plan> record(const PlanKey& key, const std::vector<Tensor>& inputs, const PlanCache::Body& body);

}  // namespace halftone::detail
