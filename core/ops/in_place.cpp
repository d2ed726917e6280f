// Writing into a tensor. Every write goes through the tensor's master, if it has one.
#include <halftone/core/ops.h>

#include "core/autograd/tape.h"
#include "core/base/check.h"
#include "core/launch/pending.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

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
const Tensor& combine(std::string_view op, Function function, const Tensor& target, const Operand& operand) {
  const Operand other = checked_operand(op, target, operand);
  edit_precisely(target, [&](const Tensor& values) { map_into(op, function, values, {values, other}); });
  return target;
}

/// For the edits that are short for `target.copy_(formula(target))`.
const Tensor& replace_values(std::string_view op, const Tensor& target, const Tensor& other,
                             const std::function<Tensor(const Tensor&)>& formula) {
  require_writable(op, target, other);
  edit_precisely(target, [&](const Tensor& values) {
    const Tensor result = formula(values);
    if (result.shape() != target.shape() || (is_floating(result.dtype()) && !is_floating(target.dtype()))) {
      fail(op, "the result {} does not fit the target {}", text_of(result), text_of(target));
    }
    copy_into(values, result);
  });
  return target;
}

/// A write into a temporary that shares its elements with nothing would be lost.
void require_lasting(std::string_view op, const Tensor& temporary) {
  const bool is_alone =
      TensorImpl::handle(temporary).use_count() == 1 && TensorImpl::of(temporary).storage.use_count() == 1;
  if (is_alone) {
    fail(op,
         "the target is a temporary copy, as x[indices] and x[mask] are, so the write would be lost. Use "
         "x.index_put_({{indices}}, value)");
  }
}

/// `a += b` with a gradient makes `a` name a new tensor. That is all that PyTorch's write would do, unless other
/// variables or views share `a`'s elements.
Tensor& rebind(std::string_view op, Tensor& target, const Operand& other,
               Tensor (*formula)(const Operand&, const Operand&)) {
  const TensorImpl& impl = TensorImpl::of(target);
  if (target.requires_grad() && !impl.node) require_writable(op, target);
  if (byte_count(target) != impl.storage->bytes() && impl.storage.use_count() > 1 && target.dim() > 0) {
    fail(op,
         "{} is part of a larger tensor, and writing there is not differentiable. Build the whole with cat, where or "
         "scatter",
         text_of(target));
  }
  // Pending values hold handles too, until they are computed.
  if (TensorImpl::handle(target).use_count() > 1) force_before(*impl.storage, Access::Write);
  if (TensorImpl::handle(target).use_count() > 1 && Recorder::active() == nullptr) {
    warn(op,
         "another variable names the same tensor, and keeps the old values, where in PyTorch it would change too. "
         "Write a = a + b if that is what you mean");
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

const Tensor& Tensor::copy_(const Tensor& source) const {
  require_defined("copy_", "source", source);
  require_writable("copy_", *this, source);
  broadcast_strides("copy_", source, shape());
  const Tensor exact = reads_masters({source}) ? precise(source.detach()) : source.detach();
  const Tensor near = apart_from(*this, exact.to(device()));
  edit_precisely(*this, [&](const Tensor& values) {
    // A half source that equals the target says nothing about the master's finer digits, so they stay.
    values.dtype() != dtype() && near.dtype() == dtype() ? reconcile(values, near) : copy_into(values, near);
  });
  return *this;
}

const Tensor& Tensor::fill_(const Operand& value) const {
  const OperandContents& given = contents_of(value);
  if (!given.is_number) return copy_(given.tensor);
  require_writable("fill_", *this);
  if (is_floating(dtype()) || dtype() == DType::Bool) {
    edit_precisely(*this, [&](const Tensor& values) { map_into("fill", Arithmetic::Copy, values, {given.number}); });
  } else {
    if (!std::isfinite(given.number)) fail("fill_", "{} cannot hold {}", text_of(*this), given.number);
    run_elementwise("fill", ArithmeticFunction<std::int64_t>{}, *this, {value});
  }
  return *this;
}

const Tensor& Tensor::zero_() const { return fill_(0); }
const Tensor& Tensor::add_(const Operand& other) const { return combine("add_", Arithmetic::Add, *this, other); }
const Tensor& Tensor::sub_(const Operand& other) const { return combine("sub_", Arithmetic::Sub, *this, other); }
const Tensor& Tensor::mul_(const Operand& other) const { return combine("mul_", Arithmetic::Mul, *this, other); }

const Tensor& Tensor::div_(const Operand& other) const {
  require_floating("div_", "target", *this);
  return combine("div_", Transcendental::Div, *this, other);
}

const Tensor& Tensor::clamp_(double low, double high) const {
  return replace_values("clamp_", *this, {}, [&](const Tensor& values) { return clamp(values, low, high); });
}

const Tensor& Tensor::lerp_(const Tensor& end, const Operand& weight) const {
  require_defined("lerp_", "end", end);
  return replace_values("lerp_", *this, end, [&](const Tensor& values) {
    return values + (precise(end).to(DType::Float32) - values) * weight;
  });
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  const Operand saturated = saturate(value, dtype());
  return replace_values("masked_fill_", *this, contents_of(value).tensor,
                        [&](const Tensor& values) { return masked_fill(values, mask, saturated); });
}

void Tensor::operator=(const Operand& value) && {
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
