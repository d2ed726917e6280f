#include "core/plan/record_plan.h"

#include <halftone/core/autograd.h>

#include "core/comm/schedule.h"
#include "core/fusion/fuse.h"
#include "core/launch/constants.h"
#include "core/launch/pending.h"
#include "core/module/cast_policy.h"
#include "core/ops/copy.h"
#include "core/plan/ordering.h"
#include "core/plan/overwriting.h"
#include "core/plan/recompute.h"

namespace halftone::detail {
namespace {

Port port_of(Recorder& recorder, const Tensor& tensor) {
  return {recorder.use_of({TensorImpl::of(tensor).storage, region_of(tensor), Access::Read, tensor}), tensor.shape(),
          tensor.strides(), tensor.dtype(), origins_of(tensor)};
}

/// No tensor of the step may outlast this function: one that does is given memory of its own.
void record_body(Recorder& recorder, const PlanKey& key, const std::vector<Tensor>& inputs, const PlanCache::Body& body,
                 Plan::Ports& input_ports, Plan::Ports& output_ports) {
  // The plan depends on the keys of the inputs that it copies, and must not come to depend on those tensors.
  std::vector<Tensor> stand_ins = [&] {
    const ScopedValue arguments(OuterHandles::is_unwatched(), true);
    return inputs;
  }();
  input_ports.resize(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const InputKey& input = key.inputs[index];
    if (!input.defined) continue;
    if (input.identity != nullptr) {
      recorder.depend_on(TensorImpl::handle(inputs[index]));
      continue;
    }
    stand_ins[index] = new_tensor(input.shape, input.strides, input.dtype, input.device);
    TensorImpl::of(stand_ins[index]).storage->origins = input.origins;
    input_ports[index] = port_of(recorder, stand_ins[index]);
  }
  for (const Tensor& output : body(stand_ins)) {
    output_ports.emplace_back();
    if (!output.defined()) continue;
    force(output);
    output_ports.back() = port_of(recorder, is_dense(output) ? output : copy_as(output, output.dtype()));
  }
}

}  // namespace

PlanKey key_of(const std::vector<Tensor>& inputs) {
  PlanKey key{{}, settings(), default_device(), grad_enabled(), current_cast_policy().id};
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
    key.inputs.push_back(
        {true, impl.shape, dense_strides_like(impl.shape, impl.strides), impl.dtype, input.device(),
         impl.requires_grad ? &impl : nullptr,
         static_cast<std::uint8_t>(is_half(impl.dtype) ? origins_of(input) & kFromMixedPrecision : 0)});
  }
  return key;
}

std::shared_ptr<Plan> record(const PlanKey& key, const std::vector<Tensor>& inputs, const PlanCache::Body& body) {
  Plan::Ports input_ports;
  Plan::Ports output_ports;
  Recorder recorder;
  record_body(recorder, key, inputs, body, input_ports, output_ports);
  force_recorded();
  Recording recording = recorder.finish();
  merge_sibling_collectives(recording);
  hoist_early_launches(recording);
  interleave_buckets_with_norms(recording);
  merge_agendas(recording);
  std::vector<bool> pinned(recording.buffers.size());
  for (const Plan::Ports* ports : {&input_ports, &output_ports}) {
    for (const auto& port : *ports) {
      if (port) pinned[port->use.buffer] = true;
    }
  }
  if (folds_constants()) fold_constants(recording, pinned);
  if (key.settings.fusion) fuse(recording, pinned);
  pinned.resize(recording.buffers.size());
  add_recomputation(recording, pinned,
                    recording.is_calibration ? MemoryMode::Lean : MemoryMode{key.settings.memory_mode});
  overwrite_dead_inputs(recording, pinned);
  alternate_side_streams(recording);
  return std::make_shared<Plan>(std::move(recording), std::move(input_ports), std::move(output_ports));
}

}  // namespace halftone::detail
