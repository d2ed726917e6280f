// Basic tensor ops. Shapes, broadcasting and type promotion follow PyTorch. Half inputs are computed in FP32, and
// sum, mean, var, softmax and log_softmax also return FP32, since their results overflow or vanish in half.
#pragma once

#include <halftone/core/tensor.h>

#include <initializer_list>
#include <limits>

namespace halftone {

// Creation.

Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, double value, const TensorOptions& options = {});
Tensor zeros_like(const Tensor& other);
Tensor ones_like(const Tensor& other);
/// 0, 1, ..., count - 1.
Tensor arange(std::int64_t count, const TensorOptions& options = {});
/// Copies row-major host elements of type `stored`, which is also the result's type unless `options` names one.
Tensor from_memory(const void* data, DType stored, const Shape& shape, const TensorOptions& options = {});

/// A 1-D tensor of the given numbers.
template <class T>
Tensor tensor(const std::vector<T>& values, const TensorOptions& options = {}) {
  constexpr bool kFloating = std::is_floating_point_v<T>;
  const std::vector<std::conditional_t<kFloating, float, std::int64_t>> stored(values.begin(), values.end());
  return from_memory(stored.data(), kFloating ? DType::Float32 : DType::Int64,
                     {static_cast<std::int64_t>(stored.size())}, options);
}
template <class T>
Tensor tensor(std::initializer_list<T> values, const TensorOptions& options = {}) {
  return tensor(std::vector<T>(values), options);
}

// Random numbers come from a Philox counter on the device, so each replay of a captured step draws new ones.

Tensor rand(const Shape& shape, const TensorOptions& options = {});  ///< Uniform in [0, 1).
Tensor randn(const Shape& shape, const TensorOptions& options = {});
/// Uniform in [low, high).
Tensor randint(std::int64_t low, std::int64_t high, const Shape& shape, const TensorOptions& options = {});

// Elementwise.

class Operand;

namespace detail {

struct OperandContents {
  Tensor tensor;
  double number = 0;
  bool is_number = false;
  bool is_integer = false;
};

const OperandContents& contents_of(const Operand& operand);

}  // namespace detail

/// A tensor or a plain number. A number does not widen a tensor of its own kind: half * 2.0 is half.
class Operand {
 public:
  Operand(Tensor tensor) : contents_{std::move(tensor)} {}  // NOLINT(google-explicit-constructor)
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(T number)  // NOLINT(google-explicit-constructor)
      : contents_{{}, static_cast<double>(number), true, std::is_integral_v<T>} {}

 private:
  friend const detail::OperandContents& detail::contents_of(const Operand& operand);

  detail::OperandContents contents_;
};

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);      ///< True division: integers give FP32.
Tensor pow(const Operand& base, const Operand& exponent);  ///< Integers give FP32.
Tensor maximum(const Operand& a, const Operand& b);        ///< NaN wins, here and in minimum, clamp, amax and amin.
Tensor minimum(const Operand& a, const Operand& b);
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);

Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);
Tensor isfinite(const Tensor& x);

Tensor operator-(const Tensor& x);
Tensor abs(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor clamp(const Tensor& x, double low, double high = std::numeric_limits<double>::infinity());

// Reductions, over all dimensions if `dims` is empty. Integers and bools sum to Int64.

Tensor sum(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor mean(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
/// Divides by the count less `correction`.
Tensor var(const Tensor& x, const Shape& dims = {}, bool keepdim = false, std::int64_t correction = 1);
Tensor amax(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor amin(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
Tensor argmax(const Tensor& x, std::int64_t dim, bool keepdim = false);  ///< The first among equals.
Tensor argmin(const Tensor& x, std::int64_t dim, bool keepdim = false);

// Everything else.

/// torch.matmul: vectors, matrices, and batches of matrices with broadcasting. Accumulates in FP32.
Tensor matmul(const Tensor& a, const Tensor& b);
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);
Tensor flip(const Tensor& x, std::int64_t dim);  ///< A copy in reverse order along that dimension.
Tensor softmax(const Tensor& x, std::int64_t dim);
Tensor log_softmax(const Tensor& x, std::int64_t dim);

struct TopK {
  Tensor values;
  Tensor indices;
};
/// Sorted, with equal values in the order of their indices. For integers, the time grows with k times the length.
TopK topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true);

}  // namespace halftone
