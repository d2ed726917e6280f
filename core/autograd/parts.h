// Gradients of parts of a tensor. An op may write several of them side by side into one new block, as attention does
// for a packed projection. The whole's gradient is then a view of that block.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// cat(parts, dim) as a view, if the parts follow each other in one storage. Otherwise undefined.
Tensor joined_view(const std::vector<Tensor>& parts, std::int64_t dim);

/// Makes the new tensor `whole` pending, as zeros but for `grad` from `start` on along `dim`.
void defer_part_gradient(const Tensor& whole, std::int64_t dim, std::int64_t start, const Tensor& grad);
/// The sum of two of those without adding, if their parts lie apart. Otherwise undefined. Needs a FusionScope.
Tensor merge_part_gradients(const Tensor& earlier, const Tensor& later);

}  // namespace halftone::detail
