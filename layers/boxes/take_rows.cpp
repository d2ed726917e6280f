#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>
#include <halftone/layers/boxes.h>

#include "core/base/check.h"
#include "core/launch/kernel_launch.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"
#include "layers/boxes/arguments.h"
#include "layers/boxes/take_kernels.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

Tensor take_rows(const Tensor& lists, const Tensor& positions, double fill) {
  if (is_tracing())
    return traced("take_rows", {lists, positions, fill}, [&] { return take_rows(lists, positions, fill); });
  constexpr std::string_view kName = "take_rows";
  require_defined(kName, "lists", lists);
  require_defined(kName, "positions", positions);
  if (lists.dim() < 2 || positions.dim() != 2 || positions.size(0) != lists.size(0)) {
    fail(kName, "lists {} and positions {} must be [N, K, ...] and [N, M]", text_of(lists.shape()),
         text_of(positions.shape()));
  }
  const Tensor places = as_integers(kName, "positions", positions, positions.shape());
  Shape shape = lists.shape();
  shape[1] = positions.size(1);
  const Tensor output = new_contiguous(shape, lists.dtype(), lists.device());
  const Taking taking{output.numel(), lists.size(1), shape[1], element_count({shape.begin() + 2, shape.end()})};
  Launch<TakeRows> forward(kName, {taking, static_cast<float>(fill), {}, {}, {}});
  forward.report(forward->fault, "take_rows: position {0} is out of range for lists of {1}");
  forward.read(forward->positions, places);
  forward.read(forward->source, lists.detach().contiguous());
  forward.write(forward->output, output);
  forward.run();
  return with_backward(kName, output, {lists}, {places}, [taking, whole = lists.shape()](const Backward& context) {
    Tensor grad = zeros(whole, {.dtype = context.grad.dtype(), .device = context.grad.device()});
    Launch<TakeRowsBackward> launch("take_rows_backward", {taking, {}, {}});
    launch.read(launch->positions, context.saved[0]);
    launch.read(launch->grad, context.grad.contiguous());
    launch.write(launch->source_grad, grad);
    launch.run();
    return std::vector{grad};
  });
}

}  // namespace halftone
