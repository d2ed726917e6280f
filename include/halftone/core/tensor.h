#pragma once

#include <halftone/core/dtype.h>
#include <halftone/core/error.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace halftone {

namespace detail {
class OuterHandles;
struct TensorImpl;
}  // namespace detail

class Operand;
struct Index;

/// Sizes, strides or dimension numbers. A tensor has at most 8 dimensions. Negative numbers count from the last.
using Shape = std::vector<std::int64_t>;

struct BackwardOptions {
  bool retain_graph = false;  ///< Keeps the tape, so that it can be walked again.
};

/// A shared handle to a strided array: a copy of a Tensor names the same elements, as in PyTorch.
class Tensor {
 public:
  /// An undefined tensor, which stands for an absent argument or gradient.
  Tensor() noexcept;
  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept;
  ~Tensor();
  // Assigning to a variable makes it name another tensor.
  Tensor& operator=(const Tensor& other) &;
  Tensor& operator=(Tensor&& other) & noexcept;
  /// Assigning to a view, as in `x[0] = y`, writes its elements.
  void operator=(const Operand& value) &&;  // NOLINT(misc-unconventional-assign-operator)

  bool defined() const;
  const Shape& shape() const;
  /// In elements. Convolutions, norms and pools return channels-last strides under an N, C, H, W shape.
  const Shape& strides() const;
  std::int64_t dim() const;
  std::int64_t size(std::int64_t dim) const;
  std::int64_t numel() const;
  DType dtype() const;
  Device device() const;
  bool is_contiguous() const;

  // Conversions return the tensor itself when there is nothing to do. All but detach pass gradients on.
  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor contiguous() const;
  Tensor clone() const;
  Tensor detach() const;

  // Views share their elements with this tensor. reshape and flatten follow the logical order, and copy where the
  // strides allow no view. A write into such a copy of a convolution's weight or its gradient reaches the original.
  Tensor reshape(Shape shape) const;  ///< One size may be -1.
  Tensor flatten(std::int64_t first = 0, std::int64_t last = -1) const;
  Tensor permute(const Shape& order) const;
  Tensor transpose(std::int64_t a, std::int64_t b) const;
  /// Python's [start:stop:step] along `dim`, with a positive step.
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  Tensor select(std::int64_t dim, std::int64_t index) const;
  Tensor squeeze(std::int64_t dim) const;
  Tensor unsqueeze(std::int64_t dim) const;
  Tensor expand(Shape shape) const;           ///< -1 keeps a size.
  Tensor repeat(const Shape& repeats) const;  ///< A copy, tiled so many times along each dimension.

  /// PyTorch's x[a, b, ...]: a view, unless an index is a tensor. See core/indexing.h.
  Tensor index(const std::vector<Index>& indices) const;
  Tensor operator[](const Index& position) const;

  // Writes in place. They are not differentiable: a tensor that requires a gradient takes them only under NoGrad. On a
  // half parameter, or a view of one, they read and write its FP32 master.
  const Tensor& copy_(const Tensor& source) const;  ///< Broadcasts, converts, and crosses devices.
  const Tensor& fill_(const Operand& value) const;
  const Tensor& zero_() const;
  const Tensor& add_(const Operand& other) const;
  const Tensor& sub_(const Operand& other) const;
  const Tensor& mul_(const Operand& other) const;
  const Tensor& div_(const Operand& other) const;
  const Tensor& clamp_(double low, double high = std::numeric_limits<double>::infinity()) const;
  const Tensor& lerp_(const Tensor& end, const Operand& weight) const;  ///< Moves that share of the way to `end`.
  const Tensor& masked_fill_(const Tensor& mask, const Operand& value) const;
  const Tensor& index_put_(const std::vector<Index>& indices, const Operand& value) const;  ///< x[a, b, ...] = value

  // Reads wait for the device, and are errors inside a captured step.
  /// The elements in logical (row-major) order.
  template <class T = float>
  std::vector<T> to_vector() const {
    if (std::is_floating_point_v<T> && is_floating(dtype())) {
      const std::vector<float> values = read_floats();
      return std::vector<T>(values.begin(), values.end());
    }
    const std::vector<std::int64_t> values = read_integers();
    return std::vector<T>(values.begin(), values.end());
  }
  template <class T = float>
  T item() const {
    require_one_element();
    return to_vector<T>().front();
  }

  bool requires_grad() const;
  /// Only for a floating tensor that no differentiable op produced.
  const Tensor& set_requires_grad(bool required = true) const;
  /// The gradient accumulated in this leaf, in FP32; undefined if there is none. After Amp::backward it still
  /// carries the loss scale, until Amp::unscale(). It has no derivative of its own.
  Tensor grad() const;
  void clear_grad() const;
  /// Adds the gradient of this tensor to every leaf behind it, and frees the tape. `gradient` may be left out
  /// for a tensor of one element.
  void backward(const Tensor& gradient = {}, const BackwardOptions& options = {}) const;
  /// `hook` sees this tensor's whole gradient, and returns a replacement or an undefined tensor. Register it
  /// before the tensor is used: afterwards it may have been fused away, which is an error.
  void register_hook(std::function<Tensor(const Tensor&)> hook) const;

  /// Whether both handles name the same tensor object.
  bool is_same(const Tensor& other) const;

 private:
  friend class detail::OuterHandles;
  friend struct detail::TensorImpl;

  std::vector<float> read_floats() const;
  std::vector<std::int64_t> read_integers() const;
  void require_one_element() const;
  void check_member(const Tensor& next) const noexcept;

  std::shared_ptr<detail::TensorImpl> impl_;
  // These let a captured step notice the variables that it shares with the code around it.
  std::uint64_t made_in_;
  mutable std::atomic<bool> is_watched_ = false;
  /// This is the variable that took the result of add_parameter or add_buffer. A move passes that on, and a copy not.
  bool is_member_ = false;
};

namespace detail {

struct OperandContents {
  Tensor tensor;
  double number = 0;
  bool is_number = false;
  bool is_integer = false;
  std::int64_t integer = 0;  ///< Exact, where `number` may be rounded.
};

const OperandContents& contents_of(const Operand& operand);

}  // namespace detail

/// A tensor or a plain number. A number does not widen a tensor of its own kind: half * 2.0 is half.
class Operand {
 public:
  Operand(Tensor tensor) : contents_{std::move(tensor)} {}  // NOLINT(google-explicit-constructor)
  template <class T, std::enable_if_t<std::is_scalar_v<T> && std::is_convertible_v<T, double>, int> = 0>
  Operand(T number)  // NOLINT(google-explicit-constructor)
      : contents_{{}, static_cast<double>(number), true} {
    if constexpr (std::is_integral_v<T>) {
      contents_.integer = static_cast<std::int64_t>(number);
      // An unsigned number past the largest int64 is only a floating one.
      contents_.is_integer = std::is_signed_v<T> || contents_.integer >= 0;
    }
  }

 private:
  friend const detail::OperandContents& detail::contents_of(const Operand& operand);

  detail::OperandContents contents_;
};

struct TensorOptions {
  /// FP32 if unset; Int64 for arange, randint and lists of integers.
  std::optional<DType> dtype{};
  /// default_device() if unset.
  std::optional<Device> device{};
  bool requires_grad = false;
};

/// The values (long dimensions abridged), shape, type and device.
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace halftone
