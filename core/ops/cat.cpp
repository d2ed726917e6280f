#include <algorithm>

#include "core/base/check.h"
#include "core/module/master.h"
#include "core/ops/concatenation.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

void require_parts(std::string_view op, const std::vector<Tensor>& tensors) {
  if (tensors.empty()) fail(op, "the list of tensors is empty");
  for (const Tensor& tensor : tensors) require_defined(op, "part", tensor);
  require_same_device(op, tensors);
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim) {
  if (is_tracing()) return traced("cat", {tensors, dim}, [&] { return cat(tensors, dim); });
  require_parts("cat", tensors);
  const Shape& first = tensors.front().shape();
  if (first.empty()) fail("cat", "scalars have no dimension to join along. Use stack");
  dim = wrap_dim("cat", dim, first);
  Shape bounds{0};
  for (const Tensor& part : tensors) {
    if (part.shape().size() != first.size() || without(part.shape(), dim) != without(first, dim)) {
      fail("cat", "shapes {} and {} cannot be joined along dimension {}", text_of(first), text_of(part.shape()), dim);
    }
    bounds.push_back(bounds.back() + part.shape()[dim]);
  }
  Shape shape = first;
  shape[dim] = bounds.back();
  const bool stays_channels_last = std::any_of(tensors.begin(), tensors.end(), [](const Tensor& part) {
    return is_channels_last(part) && !part.is_contiguous();
  });
  const DType dtype = common_dtype({tensors.begin(), tensors.end()});
  if (reads_masters({tensors.begin(), tensors.end()})) {
    std::vector<Tensor> exact;
    exact.reserve(tensors.size());
    for (const Tensor& part : tensors) exact.push_back(precise(part).to(DType::Float32));
    return rounded_with_master(cat(exact, dim), dtype);
  }
  const auto is_image = [&](const Tensor& part) {
    return part.dtype() == dtype && part.dim() == 4 && part.numel() > 0;
  };
  if (dim == 1 && stays_channels_last && is_floating(dtype) && std::all_of(tensors.begin(), tensors.end(), is_image)) {
    return join_channels(tensors);
  }
  const Tensor output =
      new_tensor(shape, stays_channels_last ? channels_last_strides(shape) : contiguous_strides(shape), dtype,
                 tensors.front().device());
  for (std::size_t i = 0; i < tensors.size(); ++i) copy_into(output.slice(dim, bounds[i], bounds[i + 1]), tensors[i]);

  return attach_cat_backward(output, tensors, dim);
}

Tensor stack(const std::vector<Tensor>& tensors, int64_t dim) {
  require_parts("stack", tensors);
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors) {
    if (tensor.shape() != tensors.front().shape()) {
      fail("stack", "shapes {} and {} differ", text_of(tensors.front().shape()), text_of(tensor.shape()));
    }
    parts.push_back(tensor.unsqueeze(dim));
  }
  return cat(parts, dim);
}

}  // namespace halftone
