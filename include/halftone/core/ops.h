// Basic tensor ops. Shapes, broadcasting and type promotion follow PyTorch. Half inputs are computed in FP32, and
// sums, means, variances, norms and softmax also return FP32, since their results overflow or vanish in half.
#pragma once

#include <halftone/core/indexing.h>
#include <halftone/core/tensor.h>

#include <initializer_list>
#include <limits>

namespace halftone {

// Creation.

Tensor empty(const Shape& shape, const TensorOptions& options = {});
Tensor zeros(const Shape& shape, const TensorOptions& options = {});
Tensor ones(const Shape& shape, const TensorOptions& options = {});
Tensor full(const Shape& shape, const Operand& value, const TensorOptions& options = {});
// These two have an FP32 master if `other` does, so a sum or an average of half parameters keeps its digits.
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
  if constexpr (kFloating) {
    // FP32 on the way would round large whole numbers.
    if (options.dtype == DType::Int64 || options.dtype == DType::Int32) {
      return tensor(std::vector<std::int64_t>(values.begin(), values.end()), options);
    }
  }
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
/// 0, 1, ..., count - 1 in a random order.
Tensor randperm(std::int64_t count, const TensorOptions& options = {});

// Elementwise.

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
Tensor operator/(const Operand& a, const Operand& b);      ///< True division: integers give FP32.
Tensor pow(const Operand& base, const Operand& exponent);  ///< Integers give FP32.
Tensor maximum(const Operand& a, const Operand& b);        ///< NaN wins, here and in minimum, clamp, amax and amin.
Tensor minimum(const Operand& a, const Operand& b);
// In these two, a finite constant that the result's type cannot hold becomes its largest value, so a mask of -1e9 is
// finite in FP16 too.
Tensor where(const Tensor& condition, const Operand& if_true, const Operand& if_false);
Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value);

// Without a gradient these write in place, as add_() and the others do. With one, `a += b` is short for `a = a + b`,
// and is an error for a parameter or a slice.
Tensor& operator+=(Tensor& a, const Operand& b);
Tensor& operator-=(Tensor& a, const Operand& b);
Tensor& operator*=(Tensor& a, const Operand& b);
Tensor& operator/=(Tensor& a, const Operand& b);
const Tensor& operator+=(const Tensor& a, const Operand& b);
const Tensor& operator-=(const Tensor& a, const Operand& b);
const Tensor& operator*=(const Tensor& a, const Operand& b);
const Tensor& operator/=(const Tensor& a, const Operand& b);
void operator+=(Tensor&& a, const Operand& b);
void operator-=(Tensor&& a, const Operand& b);
void operator*=(Tensor&& a, const Operand& b);
void operator/=(Tensor&& a, const Operand& b);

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
Tensor sign(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor round(const Tensor& x);  ///< Halves go to the even number.
// These four and pow give FP32 inside a mixed-precision model, and for a value that came from one.
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);

Tensor erf(const Tensor& x);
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
Tensor logsumexp(const Tensor& x, const Shape& dims = {}, bool keepdim = false);
/// The vector norm: p is 0, infinity or any positive number. Its gradient at a vector of zeros is 0.
Tensor norm(const Tensor& x, double p = 2, const Shape& dims = {}, bool keepdim = false);
Tensor cumsum(const Tensor& x, std::int64_t dim);  ///< In the type that sum gives.

// Picking and placing by index. An index out of range is an error, which a GPU reports at a later call.

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);
Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index);
/// A copy of `x` with `source` written where gather would read. Of several writes to one place, any may stay.
Tensor scatter(const Tensor& x, std::int64_t dim, const Tensor& index, const Operand& source);
Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Operand& source);
Tensor one_hot(const Tensor& labels, std::int64_t classes);  ///< Int64, with the classes as a new last dimension.

// Splitting into views.

/// A vector, of which a temporary gives its items by value, so that `chunk(x, 2)[0] = y` writes into `x`.
struct TensorParts : std::vector<Tensor> {
  Tensor& operator[](std::size_t index) & { return at(index); }
  const Tensor& operator[](std::size_t index) const& { return at(index); }
  Tensor operator[](std::size_t index) && { return at(index); }
};

TensorParts split(const Tensor& x, std::int64_t size, std::int64_t dim = 0);  ///< The last may be shorter.
TensorParts split_with_sizes(const Tensor& x, const Shape& sizes, std::int64_t dim = 0);
TensorParts chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim = 0);  ///< There may be fewer.
TensorParts unbind(const Tensor& x, std::int64_t dim = 0);

// Everything else.

/// torch.matmul: vectors, matrices, and batches of matrices with broadcasting. Accumulates in FP32.
Tensor matmul(const Tensor& a, const Tensor& b);
/// Products and sums of floating operands, such as "bhqd,bhkd->bhqk", taken from left to right by matmul. A term may
/// have an ellipsis, but no label twice.
Tensor einsum(const std::string& equation, const std::vector<Tensor>& operands);
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
Tensor flip(const Tensor& x, std::int64_t dim);  ///< A copy in reverse order along that dimension.
/// Shifts with wrap-around. Without dimensions, it shifts the flattened tensor.
Tensor roll(const Tensor& x, const Shape& shifts, const Shape& dims = {});
// The lower and upper triangles of the last two dimensions, with zeros elsewhere.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);
Tensor softmax(const Tensor& x, std::int64_t dim);
Tensor log_softmax(const Tensor& x, std::int64_t dim);

struct TopK {
  Tensor values;
  Tensor indices;
};
/// Sorted, with equal values in the order of their indices. NaN counts as the largest.
TopK topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true);
TopK sort(const Tensor& x, std::int64_t dim = -1, bool descending = false);  ///< The whole of topk.

}  // namespace halftone
