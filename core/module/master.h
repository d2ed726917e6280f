// At O2 a half parameter has a master: the FP32 copy that the optimizer updates. Where an element of the master no
// longer rounds to the parameter's, someone has written the parameter directly, and its value wins. The master of a
// sharded parameter is this rank's part.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Undefined if there is none.
Tensor master_of(const Tensor& parameter);
void set_master(const Tensor& parameter, const Tensor& master);

/// A parameter's value in FP32, with the precision of its master where it has one. Always a copy, and a collective
/// if the master is sharded.
Tensor full_precision_copy(const Tensor& parameter);

}  // namespace halftone::detail
