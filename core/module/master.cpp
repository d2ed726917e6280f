#include "core/module/master.h"

#include <halftone/core/autograd.h>

#include <algorithm>

#include "core/comm/replicas.h"
#include "core/launch/recorder.h"
#include "core/module/module_impl.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"

namespace halftone::detail {
namespace {

struct Master {
  Tensor values;
  std::weak_ptr<TensorImpl> sharded;  ///< The parameter, if `values` is only this rank's part of it.
};

std::shared_ptr<Master> find_master(const Tensor& tensor) {
  if (!tensor.defined() || !is_half(tensor.dtype())) return nullptr;
  auto master = TensorImpl::of(tensor).storage->attachments.find<Master>();
  return master && master->values.defined() ? master : nullptr;
}

/// The elements of `whole`, which is laid out as `view`'s storage, that `view` names.
Tensor same_elements(const Tensor& whole, const Tensor& view) {
  return view_of(whole, view.shape(), view.strides(), TensorImpl::of(view).offset);
}

void reconcile_into(const Tensor& result, const Tensor& master, const Tensor& half) {
  map_into("master", Transcendental::Reconcile, result, {master, half, half.dtype() == DType::BFloat16});
}

/// A sharded parameter in FP32: this rank's part from its master, and the others from their halves.
Tensor with_own_master(const Tensor& parameter, const Tensor& part) {
  Tensor whole = copy_as(parameter, DType::Float32);
  reconcile_into(own_part(parameter, whole), part, own_part(parameter, parameter));
  return whole;
}

}  // namespace

Tensor master_of(const Tensor& tensor) {
  const auto master = find_master(tensor);
  if (!master) return {};
  return master->sharded.expired() ? same_elements(master->values, tensor) : master->values;
}

void set_master(const Tensor& tensor, const Tensor& master) {
  mark_use(master, Use::Masters);
  TensorImpl& impl = TensorImpl::of(tensor);
  const auto sharded = is_sharded(tensor) ? TensorImpl::handle(tensor) : nullptr;
  impl.storage->attachments.set(std::make_shared<Master>(Master{master, sharded}));
  ++impl.revision;
}

Tensor full_precision_copy(const Tensor& parameter) {
  const NoGrad no_grad;
  const Tensor own = master_of(parameter);
  if (!own.defined()) return copy_as(parameter, DType::Float32);
  Tensor result = new_like(parameter, DType::Float32);
  reconcile_into(result, gather_whole(parameter, own), parameter);
  return result;
}

void set_full_precision(const Tensor& parameter, const Tensor& value) {
  const NoGrad no_grad;
  const Tensor near = precise(value.detach()).to(parameter.device());
  if (const Tensor master = master_of(parameter); master.defined()) {
    copy_into(master, part_of_value(parameter, near));
    copy_into(parameter, near);
  } else {
    parameter.copy_(near);
  }
}

bool reads_masters(const std::vector<Operand>& operands) {
  const auto has_master = [](const Operand& each) { return find_master(contents_of(each).tensor) != nullptr; };
  const auto is_differentiated = [](const Operand& each) {
    const Tensor& tensor = contents_of(each).tensor;
    return grad_enabled() && tensor.defined() && tensor.requires_grad();
  };
  // A module's own arithmetic must round alike in training and inference. A NoGrad scope inside a training pass is
  // something else: a constraint on its weights, say, or the update of a momentum encoder.
  const ModuleFrame* module = ModuleFrame::innermost();
  const bool is_in_a_pass = in_backward() || (module != nullptr && (grad_enabled() || !module->began_with_grad));
  return !is_in_a_pass && std::ranges::any_of(operands, has_master) &&
         std::ranges::none_of(operands, is_differentiated);
}

Tensor precise(const Tensor& tensor) {
  const auto master = find_master(tensor);
  if (!master) return tensor;
  if (const auto sharded = master->sharded.lock()) {
    return copy_as(same_elements(with_own_master(TensorImpl::wrap(sharded), master->values), tensor), DType::Float32);
  }
  Tensor result = new_like(tensor, DType::Float32);
  reconcile_into(result, same_elements(master->values, tensor), tensor);
  return result;
}

Operand precise(const Operand& operand) {
  return contents_of(operand).is_number ? operand : Operand(precise(contents_of(operand).tensor));
}

Tensor rounded_with_master(const Tensor& value, DType dtype) {
  Tensor result = with_dtype(value, dtype);
  if (is_half(dtype)) {
    may_outlive_step(value);
    TensorImpl::of(result).storage->attachments.set(std::make_shared<Master>(Master{value, {}}));
  }
  return result;
}

void reconcile(const Tensor& master, const Tensor& half) { reconcile_into(master, master, half); }

void edit_precisely(const Tensor& target, const std::function<void(const Tensor&)>& edit) {
  const auto master = find_master(target);
  if (!master) return edit(target);
  const NoGrad no_grad;
  if (const auto sharded = master->sharded.lock()) {
    const Tensor parameter = TensorImpl::wrap(sharded);
    const Tensor whole = with_own_master(parameter, master->values);
    edit(same_elements(whole, target));
    set_full_precision(parameter, whole);
    return replicas_of(parameter)->share_updates({parameter});
  }
  const Tensor values = same_elements(master->values, target);
  reconcile(values, target);
  edit(values);
  copy_into(target, values);
}

}  // namespace halftone::detail
