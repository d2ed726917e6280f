#pragma once

#include <halftone/layers/loss.h>

#include <string_view>

namespace halftone::detail {

/// The checks of logits [N, C, ...], integer labels [N, ...] and optional class weights [C].
void require_labels(std::string_view op, const Tensor& scores, const Tensor& target, const Tensor& class_weights);

/// Each label's cross-entropy, for the loss `op`. `bad_label` is its message, with {0} and {1} for label and classes.
Tensor cross_entropies(std::string_view op, const char* bad_label, const Tensor& logits, const Tensor& target,
                       std::int64_t ignore_index);

/// cross_entropy for a target of probabilities, whose arguments are checked already.
Tensor soft_cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options);

}  // namespace halftone::detail
