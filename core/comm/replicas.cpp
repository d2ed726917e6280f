#include "core/comm/replicas.h"

#include <halftone/core/ops.h>

#include "core/base/check.h"
#include "core/kernels/elements.h"
#include "core/ops/copy.h"
#include "core/tensor/layout.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {

Replicas* replicas_of(const Tensor& parameter) { return TensorImpl::of(parameter).attached<Replicas>().get(); }

Replicas* replicas_of(std::string_view op, const std::vector<Tensor>& parameters) {
  Replicas* first = nullptr;
  const Tensor* stray = nullptr;
  for (const Tensor& parameter : parameters) {
    Replicas* replicas = replicas_of(parameter);
    if (first == nullptr) first = replicas;
    if (replicas == nullptr && parameter.requires_grad()) stray = &parameter;
  }
  if (first != nullptr && stray != nullptr) {
    fail(op, "the parameter {} is in no distributed model, while others are. Put it in a module, and distribute that",
         text_of(*stray));
  }
  return first;
}

bool is_sharded(const Tensor& parameter) {
  const Replicas* replicas = replicas_of(parameter);
  return replicas != nullptr && replicas->sharded;
}

int64_t part_size(const Tensor& parameter) {
  return ceil_div<int64_t>(parameter.numel(), replicas_of(parameter)->ranks.size * kPack) * kPack;
}

Tensor own_part(const Tensor& parameter, const Tensor& whole) {
  if (!is_sharded(parameter)) return whole;
  const int64_t size = part_size(parameter);
  const int64_t first = lesser(replicas_of(parameter)->ranks.rank * size, parameter.numel());
  return view_of(whole, {lesser(size, parameter.numel() - first)}, {1}, first);
}

Tensor kept_part(const Tensor& parameter, const Tensor& whole) {
  return is_sharded(parameter) ? copy_as(own_part(parameter, whole), whole.dtype()) : whole;
}

Tensor gather_whole(const Tensor& parameter, const Tensor& part) {
  if (!is_sharded(parameter)) return part;
  const Tensor padded = zeros({part_size(parameter)}, {part.dtype(), part.device()});
  copy_into(padded.slice(0, 0, part.numel()), part);
  return view_of(gather_over(replicas_of(parameter)->ranks, "sharded state, for state_dict", padded), parameter.shape(),
                 parameter.strides());
}

Tensor part_of_value(const Tensor& parameter, const Tensor& value) {
  if (!is_sharded(parameter)) return value;
  return own_part(parameter,
                  with_strides(value.detach().expand(parameter.shape()), parameter.strides(), value.dtype()));
}

}  // namespace halftone::detail
