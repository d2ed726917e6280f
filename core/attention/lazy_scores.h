// Attention that is written out in ops:
//
//     matmul(dropout(softmax(masked_fill(matmul(q, k) * scale + bias, mask, fill), -1)), v)
//
// A batched product that could be such scores is left pending (core/launch/pending.h), and so is each op on it that
// fits. Reshapes of the leading dimensions and conversions may come between. The second
// product then runs as attention.h's op, and the others never run unless something else reads their results.
//
// Every op still joins the tape as usual. The gradient goes around those nodes, unless by the time of backward a hook
// or grad() has asked for one of theirs. So nothing that a program can do with the scores is lost.
#pragma once

#include <halftone/core/tensor.h>

#include <functional>

namespace halftone::detail {

/// Whether matmul should leave this product pending.
bool may_be_scores(const Tensor& a, const Tensor& b);
/// Makes `product`, which is contiguous and on the tape, pending. `a` and `b` are the operands as the tape knows them,
/// and `left` and `right` their values in the product's type.
void defer_scores(const Tensor& product, const Tensor& a, const Tensor& b, const Tensor& left, const Tensor& right,
                  std::function<void(const Tensor& output)> compute);

// Each of these is the op's result if the op continues pending scores, and otherwise undefined. They call the op again.
Tensor lazy_arithmetic(char operation, const Operand& a, const Operand& b);  ///< One of + - * /
Tensor lazy_where(const Tensor& condition, const Operand& if_true, const Operand& if_false);
Tensor lazy_conversion(const Tensor& x, DType dtype);
Tensor lazy_softmax(const Tensor& x, std::int64_t dim);

/// The result of `drop`, which drops elements of `x` as drawn from `random`. It is pending if `x` is pending scores,
/// and `drop` is then kept, so it must capture by value.
Tensor lazy_dropout(const Tensor& x, double p, const Tensor& random, const std::function<Tensor()>& drop);

/// The second product, in `dtype`, or undefined if `weights` is not pending probabilities. `attach_matmul` gives an
/// output the tape that the unfused product would have.
Tensor fuse_attention(const Tensor& weights, const Tensor& value, DType dtype,
                      const std::function<Tensor(const Tensor& output)>& attach_matmul);

}  // namespace halftone::detail
