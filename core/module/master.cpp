#include "core/module/master.h"

#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include "core/comm/replicas.h"
#include "core/ops/copy.h"
#include "core/tensor/tensor_impl.h"

namespace halftone::detail {
namespace {

struct Master {
  Tensor values;
};

}  // namespace

Tensor master_of(const Tensor& parameter) {
  const auto master = TensorImpl::of(parameter).attached<Master>();
  return master ? master->values : Tensor();
}

void set_master(const Tensor& parameter, const Tensor& master) {
  mark_use(master, Use::Masters);
  TensorImpl::of(parameter).attach(std::make_shared<Master>(Master{master}));
}

Tensor full_precision_copy(const Tensor& parameter) {
  const NoGrad no_grad;
  const Tensor own = master_of(parameter);
  if (!own.defined()) return copy_as(parameter, DType::Float32);
  const Tensor master = gather_whole(parameter, own);
  return where(master.to(parameter.dtype()) == parameter, master, parameter);
}

}  // namespace halftone::detail
