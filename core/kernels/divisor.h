#pragma once

#include "core/base/portable.h"

namespace halftone::detail {

/// Divides numbers from 0 to 2^31 - 1 by a multiplication and a shift (Granlund and Montgomery, 1994).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int value) : value_(value) {
    while ((int64_t{1} << shift_) < value) ++shift_;
    multiplier_ = static_cast<std::uint32_t>((((int64_t{1} << shift_) - value) << 32) / value + 1);
  }

  struct Result {
    int quotient;
    int remainder;
  };

  HT_PORTABLE int value() const { return value_; }
  HT_PORTABLE Result divide(int number) const {
    const auto bits = static_cast<std::uint32_t>(number);
    const auto high = static_cast<std::uint32_t>(std::uint64_t{bits} * multiplier_ >> 32);
    const auto quotient = static_cast<int>((high + bits) >> shift_);
    return {quotient, number - quotient * value_};
  }

 private:
  int value_ = 1;
  std::uint32_t multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace halftone::detail
