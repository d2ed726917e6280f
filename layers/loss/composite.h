#pragma once

#include <halftone/layers/loss.h>

#include <string_view>

namespace halftone::detail {

/// The checks of logits [N, C, ...], integer labels [N, ...] and optional class weights [C].
void require_labels(std::string_view op, const Tensor& scores, const Tensor& target, const Tensor& class_weights);

/// cross_entropy for a target of probabilities, whose arguments are checked already.
Tensor soft_cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options);

}  // namespace halftone::detail
