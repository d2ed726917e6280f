// The collectives that users call. They take tensors of any layout, on either device.
#include <halftone/core/autograd.h>

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "core/tensor/tensor_impl.h"
#include "distributed/job.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// A row-major copy on the ranks' device, since two ranks may lay out the same shape differently.
Tensor to_send(std::string_view op, const Tensor& tensor, std::optional<DType> dtype = {}) {
  require_defined(op, "argument", tensor);
  const NoGrad no_grad;
  const Communicator* ranks = joined_world();
  const Device device = ranks != nullptr ? ranks->device : tensor.device();
  return new_contiguous(tensor.shape(), dtype.value_or(tensor.dtype()), device).copy_(tensor);
}

std::string shape_of(const Tensor& tensor) { return "shape " + text_of(tensor.shape()); }

}  // namespace

Tensor all_reduce(const Tensor& tensor) {
  const bool is_whole = tensor.defined() && !is_floating(tensor.dtype());
  const Tensor sum = to_send("all_reduce", tensor, is_whole ? DType::Int64 : DType::Float32);
  if (world() != nullptr) sum_over(*world(), shape_of(sum), sum, sum);
  return sum.to(tensor.device());
}

Tensor all_gather(const Tensor& tensor) {
  const Tensor own = to_send("all_gather", tensor);
  Shape shape = own.shape();
  shape.insert(shape.begin(), joined_size());
  return (world() != nullptr ? gather_over(*world(), shape_of(own), own) : own).reshape(shape).to(tensor.device());
}

Tensor broadcast(const Tensor& tensor, int root) {
  const Tensor shared = to_send("broadcast", tensor);
  if (root < 0 || root >= joined_size()) fail("broadcast", "there is no rank {} among {}", root, joined_size());
  if (world() != nullptr) broadcast_over(*world(), shape_of(shared), shared, root);
  return shared.to(tensor.device());
}

}  // namespace halftone
