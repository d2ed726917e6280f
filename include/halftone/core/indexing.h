// What goes between Python's brackets: x[1:, ..., None, rows] is x.index({Slice{1}, Ellipsis{}, NewAxis{}, rows}).
#pragma once

#include <halftone/core/tensor.h>

#include <variant>

namespace halftone {

/// Python's start:stop:step, with a positive step. Slice{} is `:`.
struct Slice {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

struct Ellipsis {};
struct NewAxis {};

/// A number, a Slice, an Ellipsis, a NewAxis, a tensor of integers, or a mask (Bool or UInt8). Negative numbers count
/// from the end. What a mask selects has a size that only the device knows, so reading it waits, and is an error inside
/// a captured step; masked_fill and where do neither.
struct Index {
  template <class T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>, int> = 0>
  Index(T number) : value(static_cast<std::int64_t>(number)) {}  // NOLINT(google-explicit-constructor)
  Index(Slice slice) : value(slice) {}                           // NOLINT(google-explicit-constructor)
  Index(Ellipsis ellipsis) : value(ellipsis) {}                  // NOLINT(google-explicit-constructor)
  Index(NewAxis axis) : value(axis) {}                           // NOLINT(google-explicit-constructor)
  Index(Tensor tensor) : value(std::move(tensor)) {}             // NOLINT(google-explicit-constructor)

  std::variant<std::int64_t, Slice, Ellipsis, NewAxis, Tensor> value;
};

}  // namespace halftone
