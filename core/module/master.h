// At O2 a half parameter has a master: the FP32 copy that the optimizer updates. Where an element of the master no
// longer rounds to the half's, a custom kernel or another library has written the half, and its value wins. The master
// of a sharded parameter is this rank's part.
//
// A master belongs to the storage, so views have it too. So that `w.copy_(w * 0.999)` loses nothing, an expression of
// parameters that is not differentiated reads their masters, and its half result gets a master of its own.
#pragma once

#include <halftone/core/ops.h>

namespace halftone::detail {

/// Undefined if there is none.
Tensor master_of(const Tensor& tensor);
/// `master` is laid out as `tensor`, which fills its storage, unless that is a sharded parameter.
void set_master(const Tensor& tensor, const Tensor& master);

/// A parameter's value in FP32, with the precision of its master where it has one. Always a copy, and a collective
/// if the master is sharded.
Tensor full_precision_copy(const Tensor& parameter);
/// The reverse: sets the parameter and its master. Each rank must be given the same value, and no collective is made.
void set_full_precision(const Tensor& parameter, const Tensor& value);

/// Whether an op on these operands should compute from their masters.
bool reads_masters(const std::vector<Operand>& operands);
/// An FP32 copy with the master's precision, or the operand itself if it has no master.
Operand precise(const Operand& operand);
Tensor precise(const Tensor& tensor);
/// `value` is new, dense and FP32. It becomes the result's master if `dtype` is half.
Tensor rounded_with_master(const Tensor& value, DType dtype);

/// Calls `edit` on the target's master and rounds the result into the target, or on the target if it has no master.
/// For a sharded parameter it is a collective.
void edit_precisely(const Tensor& target, const std::function<void(const Tensor& values)>& edit);
/// Where `master` does not round to `half`, it takes that value.
void reconcile(const Tensor& master, const Tensor& half);

}  // namespace halftone::detail
