#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

namespace halftone::detail {

/// The checks that gather and the scatters share. `index` may be longer than `x` only along `dim`.
void require_index(std::string_view op, const Tensor& x, std::int64_t dim, const Tensor& index);

/// Writes or adds each element of `source` to `target`, at the place along `dim` that `index` gives. `target` is FP32
/// or Int64. A place that is out of range raises `bad_index`, or is passed over if that is null. No tape is made.
void scatter_into(std::string_view name, const Tensor& target, std::int64_t dim, const Tensor& index,
                  const Tensor& source, bool adds, const char* bad_index);

/// Int64 positions in [0, size), from integers that may count from the end if `wraps`. Others raise `bad_index`.
Tensor checked_positions(std::string_view op, const Tensor& index, std::int64_t size, bool wraps,
                         const char* bad_index);

}  // namespace halftone::detail
