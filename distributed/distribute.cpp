// Making one model of the ranks' copies.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <sstream>

#include "core/base/check.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/tensor/layout.h"
#include "core/tensor/tensor_impl.h"
#include "distributed/buckets.h"
#include "distributed/job.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kDistribute = "distribute";

/// A line for each thing that the ranks must have alike.
std::string describe(const Module& model, const DistributeOptions& options) {
  std::string text = fmt::format(
      "the options sync_batch_norm={}, half_reduction={}, shard_optimizer={}, overlap={}, bucket_bytes={}\n",
      options.sync_batch_norm, options.half_reduction, options.shard_optimizer, options.overlap, options.bucket_bytes);
  for (const auto& [name, parameter] : model.named_parameters()) {
    text += fmt::format("the {}parameter {} of {} with strides {}\n", parameter.requires_grad() ? "" : "frozen ", name,
                        text_of(parameter), text_of(parameter.strides()));
  }
  for (const auto& [name, buffer] : model.named_buffers()) {
    text += fmt::format("the buffer {} of {}\n", name, text_of(buffer));
  }
  return text;
}

void require_same_model(Communicator& ranks, const Module& model, const DistributeOptions& options) {
  const std::vector<std::string> texts = gather_texts(ranks, "comparing the models", describe(model, options));
  for (int other = 1; other < ranks.size; ++other) {
    if (texts[other] == texts[0]) continue;
    std::istringstream streams[2] = {std::istringstream(texts[0]), std::istringstream(texts[other])};
    std::string lines[2];
    while (lines[0] == lines[1]) {
      for (const int side : {0, 1}) {
        if (!std::getline(streams[side], lines[side])) lines[side] = "nothing more";
      }
    }
    fail(kDistribute, "the ranks hold different models: where rank 0 has {}, rank {} has {}", lines[0], other,
         lines[1]);
  }
}

/// In one broadcast for each type.
void take_values_of_rank_0(Module& model) {
  StateDict state = model.state_dict();
  std::map<DType, std::vector<Tensor*>> by_type;
  for (auto& [name, tensor] : state) by_type[tensor.dtype()].push_back(&tensor);
  for (const auto& [dtype, tensors] : by_type) {
    std::vector<Tensor> rows;
    for (const Tensor* tensor : tensors) rows.push_back(tensor->reshape({tensor->numel()}));
    const Tensor all = broadcast(cat(rows));
    int64_t first = 0;
    for (Tensor* tensor : tensors) {
      *tensor = all.slice(0, first, first + tensor->numel()).reshape(tensor->shape());
      first += tensor->numel();
    }
  }
  model.load_state_dict(state);
}

}  // namespace

void distribute(Module& model, const DistributeOptions& options) {
  forbid_in_capture(kDistribute, "distributing a model");
  if (options.bucket_bytes < 1) fail(kDistribute, "bucket_bytes must be positive, but is {}", options.bucket_bytes);
  Communicator* ranks = joined_world();
  if (ranks == nullptr) return;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (replicas_of(parameter) != nullptr) fail(kDistribute, "the parameter {} is distributed already", name);
    if (parameter.device() != ranks->device) {
      fail(kDistribute, "the parameter {} is on {}, but this job's ranks work on {}", name, name_of(parameter.device()),
           name_of(ranks->device));
    }
  }
  const Claim claim = ModuleImpl::of(model).claim_all(kDistribute, Access::Write);
  const NoGrad no_grad;
  require_same_model(*ranks, model, options);
  take_values_of_rank_0(model);

  const auto replicas = std::make_shared<Buckets>(*ranks, model, options);
  for (const Tensor& parameter : model.parameters()) {
    const Tensor master = master_of(parameter);
    TensorImpl::of(parameter).attach<Replicas>(replicas);
    if (master.defined()) set_master(parameter, kept_part(parameter, master));
  }
  if (options.sync_batch_norm) convert_sync_batch_norm(model);
}

void convert_sync_batch_norm(Module& model, int group_size) {
  forbid_in_capture("convert_sync_batch_norm", "converting a model");
  if (group_size < 0) fail("convert_sync_batch_norm", "the group size must not be negative, but is {}", group_size);
  if (joined_world() == nullptr) return;
  Communicator& group = group_of(group_size);
  ModuleImpl::of(model).visit([&](ModuleImpl& module, const std::string& /*prefix*/) {
    if (module.is_norm) assign(module.shared_from_this(), module.norm_ranks, &group);
  });
}

}  // namespace halftone
