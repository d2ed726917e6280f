#pragma once

#include <halftone/core/dtype.h>

/// `case HT_INTEGRAL_DTYPES:` replaces `default:` in a switch over the floating types, so -Wswitch reports a new one.
#define HT_INTEGRAL_DTYPES DType::Int64 : case DType::Int32 : case DType::UInt8 : case DType::Bool

namespace halftone::detail {

/// How many values of an 8-bit enum pass `test`. Hot GPU code, which a switch would make longer, asserts such a count
/// beside its if-chain, so that a new enumerator fails to compile there too.
template <class Enum, class Test>
constexpr int count_values(Test test) {
  int count = 0;
  for (int value = 0; value <= UINT8_MAX; ++value) count += test(static_cast<Enum>(value)) ? 1 : 0;
  return count;
}
constexpr int kFloatingDTypes = count_values<DType>(is_floating);

/// For a dispatch that meets a type which its caller should have refused.
[[noreturn]] void fail_to_dispatch(DType dtype);

}  // namespace halftone::detail
