// Writing into a tensor. Every write goes through the tensor's master, if it has one.
#include "core/ops/in_place.h"

#include <halftone/core/ops.h>

#include <algorithm>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/launch/pending.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// Attached to the storage of a copy that reshape made where PyTorch would have made a view.
struct ReshapedFrom {
  std::weak_ptr<Storage> storage;
  int64_t offset = 0;
  Shape shape;
  Shape strides;
  bool takes_writes = false;
  Atomic<std::uint64_t> copied_at;  ///< See Storage::now().
};

constexpr const char* kAdviceOnReshapes =
    "Write into the original: x.copy_(flat.reshape(x.shape())), or x.index_put_({indices}, value)";

/// Null unless the tensor is part of such a copy, and the original is still there.
std::shared_ptr<ReshapedFrom> original_of(const Tensor& tensor) {
  auto original = TensorImpl::of(tensor).storage->attachments.find<ReshapedFrom>();
  return original && !original->storage.expired() ? original : nullptr;
}

/// Edits the original, which may have changed since it was copied, and brings the copy up to date.
void write_through(std::string_view op, const Tensor& target, ReshapedFrom& original, std::shared_ptr<Storage> storage,
                   const std::function<void(const Tensor&)>& edit) {
  const NoGrad no_grad;
  const int64_t offset = TensorImpl::of(target).offset;
  const Shape row_major = contiguous_strides(original.shape);
  const Tensor copy = view_of(target, original.shape, row_major, -offset);
  const Tensor source = view_of(copy, original.shape, original.strides, original.offset);
  TensorImpl::of(source).storage = std::move(storage);
  if (TensorImpl::of(source).storage->written_since(original.copied_at, region_of(source))) {
    warn(op,
         "the target was reshaped from a channels-last tensor that has changed since. The write reaches that tensor, "
         "but what was read from the target before it is out of date. Call reshape or flatten again for each use");
  }
  write_in_place(op, source, [&](const Tensor& values) {
    const Tensor ordered = with_strides(values, row_major, values.dtype());
    edit(view_of(ordered, target.shape(), target.strides(), offset));
    for (const Tensor& each : {values, master_of(copy), copy}) {
      if (each.defined()) copy_into(each, ordered);
    }
  });
  original.copied_at = Storage::now();
}

/// A kernel that reads and writes overlapping memory in different orders would read what it has written.
Tensor apart_from(const Tensor& target, const Tensor& source) {
  const TensorImpl& to = TensorImpl::of(target);
  const TensorImpl& from = TensorImpl::of(source);
  const bool in_step = to.offset == from.offset && to.shape == from.shape && to.strides == from.strides;
  const bool overlap = to.storage == from.storage && region_of(target).overlaps(region_of(source));
  return overlap && !in_step ? copy_as(source, source.dtype()) : source;
}

Operand checked_operand(std::string_view op, const Tensor& target, const Operand& operand) {
  const OperandContents& given = contents_of(operand);
  if (!given.is_number) require_defined(op, "operand", given.tensor);
  require_writable(op, target, given.tensor);
  if (!given.is_number) {
    if (is_floating(given.tensor.dtype())) require_floating(op, "target of a floating operand", target);
    return apart_from(target, reads_masters({operand}) ? precise(given.tensor) : given.tensor);
  }
  if (given.is_integer || is_floating(target.dtype())) return operand;
  const bool is_whole = std::trunc(given.number) == given.number && std::abs(given.number) < 0x1p63;
  if (!is_whole) require_floating(op, "target of a fractional factor", target);
  return static_cast<int64_t>(given.number);
}

template <class Function>
void combine(std::string_view op, Function function, const Tensor& target, const Operand& operand) {
  if (is_tracing()) {
    require_writable(op, target);
    const std::string_view formula = op.substr(0, op.size() - 1);
    return Tracer::active()->assign(target, map(formula, function, common_dtype({target, operand}), {target, operand}));
  }
  const Operand other = checked_operand(op, target, operand);
  write_in_place(op, target, [&](const Tensor& values) { map_into(op, function, values, {values, other}); });
}

/// For the edits that are short for `target.copy_(formula(target))`.
void replace_values(std::string_view op, const Tensor& target, const Tensor& other,
                    const std::function<Tensor(const Tensor&)>& formula) {
  require_writable(op, target, other);
  if (is_tracing()) return Tracer::active()->assign(target, formula(target));
  write_in_place(op, target, [&](const Tensor& values) {
    const Tensor result = formula(values);
    if (result.shape() != target.shape() || (is_floating(result.dtype()) && !is_floating(target.dtype()))) {
      fail(op, "the result {} does not fit the target {}", text_of(result), text_of(target));
    }
    copy_into(values, result);
  });
}

/// A write into a temporary that shares its elements with nothing would be lost.
void require_lasting(std::string_view op, const Tensor& temporary) {
  if (!temporary.defined()) require_writable(op, temporary);
  if (const auto original = original_of(temporary)) {
    if (original->takes_writes) return;
    fail(op,
         "the target is a copy that reshape or flatten made of a channels-last tensor, so the write would be lost. {}",
         kAdviceOnReshapes);
  }
  if (TensorImpl::handle(temporary).use_count() == 1 && TensorImpl::of(temporary).storage.use_count() == 1) {
    fail(op,
         "the target is a temporary copy, so the write would be lost. For x[indices] or x[mask], use "
         "x.index_put_({{indices}}, value). For a reshape of a permuted x, use x.copy_(value.reshape(x.shape()))");
  }
}

/// Whether anything but the two operands names `target`'s elements.
bool has_other_names(const Tensor& target, const Tensor& operand) {
  const auto& own = TensorImpl::handle(target);
  const auto& other = TensorImpl::handle(operand);
  const bool is_temporary_view = other && other.use_count() == 1 && other->storage == own->storage && other->is_alias;
  // A recording holds handles of its own.
  return (Recorder::active() == nullptr && own.use_count() > (own == other ? 2 : 1)) ||
         own->storage->aliases > (own->is_alias ? 1 : 0) + (is_temporary_view ? 1 : 0);
}

/// `a += b` with a gradient makes `a` name a new tensor. That is all that PyTorch's write would do, unless other
/// variables or views share `a`'s elements.
Tensor& rebind(std::string_view op, Tensor& target, const Operand& other,
               Tensor (*formula)(const Operand&, const Operand&)) {
  const TensorImpl& impl = TensorImpl::of(target);
  if (target.requires_grad() && !impl.node) require_writable(op, target);
  if (byte_count(target) != impl.storage->bytes() && impl.storage.use_count() > 1 && target.dim() > 0) {
    fail(op,
         "{} is part of a larger tensor, and writing there is not differentiable. Build the whole with stack, cat, "
         "scatter or where",
         text_of(target));
  }
  // Pending values hold handles too, until they are computed.
  const Tensor& operand = contents_of(other).tensor;
  if (has_other_names(target, operand)) force_before(*impl.storage, Access::Write);
  if (has_other_names(target, operand)) {
    warn(op,
         "another variable names the same tensor or a view of it, and keeps the old values, where in PyTorch it would "
         "change too. Write a = a + b if that is what you mean");
  }
  const Tensor result = formula(target, other);
  if (result.shape() != target.shape())
    fail(op, "the result {} does not fit the target {}", text_of(result), text_of(target));
  if (is_floating(result.dtype())) require_floating(op, "target of a floating operand", target);
  return target = result;
}

bool is_differentiated(const Tensor& target, const Operand& other) {
  return needs_tape({target, contents_of(other).tensor});
}

}  // namespace

void detail::note_reshaped_copy(const Tensor& copy, const Tensor& source) {
  const TensorImpl& impl = TensorImpl::of(source);
  // A loader's batch is channels-last by a permutation that its user never wrote.
  if (impl.arrangement == Arrangement::Permuted && !(source.dim() == 4 && is_channels_last(source))) return;
  Shape steps;
  for (int64_t dim = 0; dim < source.dim(); ++dim) {
    if (impl.shape[dim] > 1 && impl.strides[dim] != 0) steps.push_back(impl.strides[dim]);
  }
  // In order, it was gaps that forced the copy, as they would in PyTorch.
  if (std::ranges::is_sorted(steps, std::greater())) return;
  const bool takes_writes = impl.arrangement == Arrangement::Filters && is_dense(source);
  TensorImpl::of(copy).storage->attachments.set(std::make_shared<ReshapedFrom>(
      ReshapedFrom{impl.storage, impl.offset, impl.shape, impl.strides, takes_writes, Storage::now()}));
}

void detail::write_in_place(std::string_view op, const Tensor& target, const std::function<void(const Tensor&)>& edit) {
  const auto original = original_of(target);
  if (auto storage = original ? original->storage.lock() : nullptr) {
    if (original->takes_writes) return write_through(op, target, *original, std::move(storage), edit);
    warn(op, fmt::format("the target is a copy that reshape or flatten made of a channels-last tensor, which keeps its "
                         "values, where in PyTorch it may change too. {}. If you want a copy, clone() it",
                         kAdviceOnReshapes));
  }
  edit_precisely(target, edit);
  Storage& storage = *TensorImpl::of(target).storage;
  if (storage.is_state_copy && Recorder::active() == nullptr) storage.has_unused_edit = true;
}

const Tensor& Tensor::copy_(const Tensor& source) const {
  require_defined("copy_", "source", source);
  require_writable("copy_", *this, source);
  broadcast_strides("copy_", source, shape());
  if (is_tracing()) {
    Tracer::active()->assign(*this, source);
    return *this;
  }
  const Tensor exact = reads_masters({source}) ? precise(source.detach()) : source.detach();
  const Tensor near = apart_from(*this, exact.to(device()));
  write_in_place("copy_", *this, [&](const Tensor& values) {
    // A half source that equals the target says nothing about the master's finer digits, so they stay.
    values.dtype() != dtype() && near.dtype() == dtype() ? reconcile(values, near) : copy_into(values, near);
  });
  return *this;
}

const Tensor& Tensor::fill_(const Operand& value) const {
  const OperandContents& given = contents_of(value);
  if (!given.is_number) return copy_(given.tensor);
  require_writable("fill_", *this);
  if (is_tracing()) {
    Tracer::active()->assign(*this, value);
  } else if (is_floating(dtype()) || dtype() == DType::Bool) {
    write_in_place("fill_", *this,
                   [&](const Tensor& values) { map_into("fill", Arithmetic::Copy, values, {given.number}); });
  } else {
    if (!std::isfinite(given.number)) fail("fill_", "{} cannot hold {}", text_of(*this), given.number);
    write_in_place("fill_", *this,
                   [&](const Tensor& values) { map_integers_into("fill", Arithmetic::Copy, values, {value}); });
  }
  return *this;
}

const Tensor& Tensor::zero_() const { return fill_(0); }
const Tensor& Tensor::add_(const Operand& other) const {
  combine("add_", Arithmetic::Add, *this, other);
  return *this;
}
const Tensor& Tensor::sub_(const Operand& other) const {
  combine("sub_", Arithmetic::Sub, *this, other);
  return *this;
}
const Tensor& Tensor::mul_(const Operand& other) const {
  combine("mul_", Arithmetic::Mul, *this, other);
  return *this;
}

const Tensor& Tensor::div_(const Operand& other) const {
  require_floating("div_", "target", *this);
  combine("div_", Transcendental::Div, *this, other);
  return *this;
}

const Tensor& Tensor::clamp_(double low, double high) const {
  replace_values("clamp_", *this, {}, [&](const Tensor& values) { return clamp(values, low, high); });
  return *this;
}

const Tensor& Tensor::lerp_(const Tensor& end, const Operand& weight) const {
  require_defined("lerp_", "end", end);
  replace_values("lerp_", *this, end,
                 [&](const Tensor& values) { return values + (precise(end).to(DType::Float32) - values) * weight; });
  return *this;
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  const Operand saturated = saturate(value, dtype());
  replace_values("masked_fill_", *this, contents_of(value).tensor,
                 [&](const Tensor& values) { return masked_fill(values, mask, saturated); });
  return *this;
}

void Tensor::operator=(const Operand& value) && {
  if (const OperandContents& given = contents_of(value); !given.is_number && !given.tensor.defined()) {
    fail("=", "an undefined tensor cannot be written into a temporary. To drop a gradient, write w.clear_grad()");
  }
  require_lasting("=", *this);
  fill_(value);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are operators and names.
#define HT_COMPOUND(compound, plain, method)                                                 \
  Tensor& operator compound(Tensor& a, const Operand& b) {                                   \
    if (is_differentiated(a, b)) return rebind(#compound, a, b, operator plain);             \
    a.method(b);                                                                             \
    return a;                                                                                \
  }                                                                                          \
  const Tensor& operator compound(const Tensor& a, const Operand& b) { return a.method(b); } \
  void operator compound(Tensor&& a, const Operand& b) {                                     \
    require_lasting(#compound, a);                                                           \
    a.method(b);                                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

HT_COMPOUND(+=, +, add_)
HT_COMPOUND(-=, -, sub_)
HT_COMPOUND(*=, *, mul_)
HT_COMPOUND(/=, /, div_)
#undef HT_COMPOUND

}  // namespace halftone
