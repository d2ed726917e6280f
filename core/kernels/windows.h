// Index arithmetic along one axis of a sliding window.
#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

struct IndexRange {
  int begin;
  int end;
};

/// Whether 0 <= index < end, in one comparison.
HT_PORTABLE bool is_below(int index, int end) { return static_cast<unsigned>(index) < static_cast<unsigned>(end); }

/// Those of `count` windows that hold a position, which is counted from the start of the padding.
HT_PORTABLE IndexRange windows_holding(int padded, int length, int stride, int count) {
  return {padded < length ? 0 : (padded - length) / stride + 1, lesser(padded / stride + 1, count)};
}

}  // namespace halftone::detail
