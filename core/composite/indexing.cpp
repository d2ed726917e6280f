// Indexing as in NumPy and PyTorch, on top of views, gather and scatter.
#include <halftone/core/autograd.h>
#include <halftone/core/ops.h>

#include <algorithm>
#include <numeric>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/indexing/scatter.h"
#include "core/launch/recorder.h"
#include "core/ops/copy.h"
#include "core/ops/in_place.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kIndex = "index";

/// A view with the numbers, slices and new axes applied, and the tensors that still have to pick from it.
struct Picking {
  struct Pick {
    int64_t dim;
    Tensor index;  ///< A mask covers as many dimensions as it has.
  };
  Tensor view;
  std::vector<Pick> picks;
};

bool is_mask_type(const Tensor& index) { return index.dtype() == DType::Bool || index.dtype() == DType::UInt8; }

int64_t dimensions_taken(const Index& index) {
  if (const auto* tensor = std::get_if<Tensor>(&index.value)) {
    require_defined(kIndex, "index", *tensor);
    return is_mask_type(*tensor) ? tensor->dim() : 1;
  }
  return std::holds_alternative<int64_t>(index.value) || std::holds_alternative<Slice>(index.value) ? 1 : 0;
}

Picking apply_views(const Tensor& x, const std::vector<Index>& indices) {
  require_defined(kIndex, "input", x);
  int64_t unnamed = x.dim();
  for (const Index& index : indices) unnamed -= dimensions_taken(index);
  if (unnamed < 0) fail(kIndex, "{} indices are too many for shape {}", x.dim() - unnamed, text_of(x.shape()));
  const auto is_ellipsis = [](const Index& index) { return std::holds_alternative<Ellipsis>(index.value); };
  if (std::ranges::count_if(indices, is_ellipsis) > 1) fail(kIndex, "there can be only one Ellipsis");

  Picking picking{x, {}};
  int64_t dim = 0;
  for (const Index& index : indices) {
    Tensor& view = picking.view;
    if (const auto* number = std::get_if<int64_t>(&index.value)) {
      view = view.select(dim, *number);
    } else if (const auto* slice = std::get_if<Slice>(&index.value)) {
      const bool is_whole = !slice->start && !slice->stop && slice->step == 1;
      if (!is_whole) view = view.slice(dim, slice->start.value_or(0), slice->stop.value_or(INT64_MAX), slice->step);
      ++dim;
    } else if (const auto* tensor = std::get_if<Tensor>(&index.value)) {
      const auto first = view.shape().begin() + dim;
      if (is_mask_type(*tensor) && (tensor->dim() == 0 || Shape(first, first + tensor->dim()) != tensor->shape())) {
        fail(kIndex, "the mask {} does not fit shape {} at dimension {}", text_of(*tensor), text_of(view.shape()), dim);
      }
      picking.picks.push_back({dim, (tensor->dtype() == DType::UInt8 ? *tensor != 0 : *tensor).to(x.device())});
      dim += dimensions_taken(index);
    } else if (is_ellipsis(index)) {
      dim += unnamed;
    } else {
      view = view.unsqueeze(dim++);
    }
  }
  return picking;
}

/// The row-major positions of a mask's true elements.
Tensor true_positions(const Tensor& mask) {
  forbid_in_capture(kIndex,
                    "selecting by a mask, whose result's size depends on its values (use where or masked_fill),");
  const Tensor flat = mask.flatten();
  const auto count = sum(flat).item<int64_t>();
  // The false elements all go to one spare place at the end.
  const Tensor places = where(flat, cumsum(flat, 0) - 1, count);
  const TensorOptions integers{DType::Int64, mask.device()};
  return scatter(zeros({count + 1}, integers), 0, places, arange(flat.numel(), integers)).slice(0, 0, count);
}

/// `positions` are in range and may have any shape, which takes the place of `dim`.
Tensor take_along(const Tensor& x, int64_t dim, const Tensor& positions) {
  if (is_tracing()) return traced("take_along", {x, dim, positions}, [&] { return take_along(x, dim, positions); });
  Shape line(x.dim(), 1);
  Shape picked = x.shape();
  line[dim] = picked[dim] = positions.numel();
  Shape shape = without(x.shape(), dim);
  shape.insert(shape.begin() + dim, positions.shape().begin(), positions.shape().end());
  return gather(x, dim, positions.reshape(line).expand(picked)).reshape(shape);
}

Tensor apply_picks(const Tensor& view, const std::vector<Picking::Pick>& picks) {
  if (picks.empty()) return view;
  Shape picked_dims;
  Tensor positions;
  for (const auto& [dim, index] : picks) {
    const bool is_mask = index.dtype() == DType::Bool;
    for (int64_t each = 0; each < (is_mask ? index.dim() : 1); ++each) picked_dims.push_back(dim + each);
    const Tensor own = is_mask ? true_positions(index)
                               : checked_positions(kIndex, index, view.size(dim), true,
                                                   "index: {0} is out of range for a dimension of size {1}");
    if (positions.defined()) broadcast_shape(kIndex, positions.shape(), own.shape());
    positions = positions.defined() ? positions * (is_mask ? index.numel() : view.size(dim)) + own : own;
  }
  // Dimensions that are picked side by side stay in their place. Otherwise the picked ones come first.
  const bool are_adjacent = picked_dims.back() - picked_dims.front() + 1 == std::ssize(picked_dims);
  Shape order = picked_dims;
  for (int64_t dim = 0; dim < view.dim(); ++dim) {
    if (std::ranges::count(picked_dims, dim) == 0) order.push_back(dim);
  }
  const int64_t first = are_adjacent ? picked_dims.front() : 0;
  const Tensor ordered = are_adjacent ? view : view.permute(order);
  return take_along(ordered.flatten(first, first + std::ssize(picked_dims) - 1), first, positions);
}

}  // namespace

Tensor Tensor::index(const std::vector<Index>& indices) const {
  const auto [view, picks] = apply_views(*this, indices);
  return apply_picks(view, picks);
}

Tensor Tensor::operator[](const Index& position) const { return index({position}); }

const Tensor& Tensor::index_put_(const std::vector<Index>& indices, const Operand& value) const {
  const OperandContents& given = contents_of(value);
  require_writable("index_put_", *this, given.tensor);
  const auto [view, picks] = apply_views(*this, indices);
  if (picks.empty()) {
    view.fill_(value);
    return *this;
  }
  const Tensor& first = picks.front().index;
  if (picks.size() == 1 && first.dtype() == DType::Bool && (given.is_number || given.tensor.dim() == 0)) {
    Shape shape = first.shape();
    shape.resize(view.dim() - picks.front().dim, 1);
    view.masked_fill_(first.reshape(shape), value);
    return *this;
  }
  const Tensor places = apply_picks(arange(view.numel(), {.device = device()}).reshape(view.shape()), picks);
  const DType wide = is_floating(dtype()) ? DType::Float32 : DType::Int64;
  const Tensor source = empty(places.shape(), {wide, device()}).fill_(value);
  require_writable("index_put_", view);
  const auto with_source = [&](const Tensor& values) {
    return scatter(values.to(wide).flatten(), 0, places.flatten(), source.flatten()).reshape(values.shape());
  };
  if (is_tracing()) {
    view.copy_(with_source(view));
  } else {
    write_in_place("index_put_", view, [&](const Tensor& values) { copy_into(values, with_source(values)); });
  }
  return *this;
}

Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  constexpr std::string_view kName = "index_select";
  require_defined(kName, "input", x);
  require_defined(kName, "index", index);
  require_same_device(kName, {x, index});
  if (x.dim() == 0 || index.dim() > 1) {
    fail(kName, "the input needs a dimension and the index must be a list, but they are {} and {}", text_of(x),
         text_of(index));
  }
  dim = wrap_dim(kName, dim, x.shape());
  return take_along(x, dim,
                    checked_positions(kName, index.flatten(), x.size(dim), false,
                                      "index_select: index {0} is out of range for a dimension of size {1}"));
}

Tensor one_hot(const Tensor& labels, int64_t classes) {
  if (classes < 1) fail("one_hot", "the number of classes must be positive, but is {}", classes);
  const Tensor checked =
      checked_positions("one_hot", labels, classes, false, "one_hot: label {0} is out of range for {1} classes");
  return (checked.unsqueeze(-1) == arange(classes, {.device = labels.device()})).to(DType::Int64);
}

}  // namespace halftone
