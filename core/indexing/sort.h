// Sorting rows, without the tape. See core/kernels/reorder/sort.h for the keys.
#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone::detail {

constexpr std::int64_t kLongestSortedRow = std::int64_t{1} << 30;

/// The largest `kept` keys of each row of a dense Int64 [rows, length], in falling order. `kept` is at most the length.
Tensor largest_keys(std::string_view name, const Tensor& keys, std::int64_t kept);

/// Int64 [..., count]: where the best floating scores are along the last dimension, equal ones in order. Those that are
/// not `valid` (Bool, or undefined) are left out, and -1 fills the rest.
Tensor best_positions(std::string_view name, const Tensor& scores, std::int64_t count, bool largest,
                      const Tensor& valid = {});

}  // namespace halftone::detail
