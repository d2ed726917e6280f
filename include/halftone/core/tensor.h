#pragma once

#include <halftone/core/dtype.h>
#include <halftone/core/error.h>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace halftone {

namespace detail {
struct TensorImpl;
}

/// Sizes, strides or dimension numbers. A tensor has at most 8 dimensions. Negative numbers count from the last.
using Shape = std::vector<std::int64_t>;

/// A shared handle to a strided array: a copy of a Tensor names the same elements, as in PyTorch.
class Tensor {
 public:
  /// An undefined tensor, which stands for an absent argument or gradient.
  Tensor() = default;

  bool defined() const { return impl_ != nullptr; }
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
  // strides allow no view.
  Tensor reshape(Shape shape) const;  ///< One size may be -1.
  Tensor flatten(std::int64_t first = 0, std::int64_t last = -1) const;
  Tensor permute(const Shape& order) const;
  Tensor transpose(std::int64_t a, std::int64_t b) const;
  /// Python's [start:stop:step] along `dim`, with a positive step.
  Tensor slice(std::int64_t dim, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  Tensor select(std::int64_t dim, std::int64_t index) const;
  Tensor squeeze(std::int64_t dim) const;
  Tensor unsqueeze(std::int64_t dim) const;
  Tensor expand(Shape shape) const;  ///< -1 keeps a size.

  // Writes in place. They are not differentiable: a tensor that requires a gradient takes them only under NoGrad.
  const Tensor& copy_(const Tensor& source) const;  ///< Broadcasts, converts, and crosses devices.
  const Tensor& fill_(double value) const;
  const Tensor& add_(const Tensor& other) const;
  const Tensor& mul_(double factor) const;

  // Reads wait for the device, and are errors inside a captured step.
  /// The elements in logical (row-major) order.
  template <class T = float>
  std::vector<T> to_vector() const {
    if constexpr (std::is_floating_point_v<T>) {
      const std::vector<float> values = read_floats();
      return {values.begin(), values.end()};
    } else {
      const std::vector<std::int64_t> values = read_integers();
      return {values.begin(), values.end()};
    }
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
  /// carries the loss scale.
  Tensor grad() const;
  void clear_grad() const;
  /// Adds the gradient of this tensor to every leaf behind it, and frees the tape. `gradient` may be left out
  /// for a tensor of one element.
  void backward(const Tensor& gradient = {}) const;
  /// `hook` sees this tensor's whole gradient, and returns a replacement or an undefined tensor. Register it
  /// before the tensor is used: afterwards it may have been fused away, which is an error.
  void register_hook(std::function<Tensor(const Tensor&)> hook) const;

  /// Whether both handles name the same tensor object.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

 private:
  friend struct detail::TensorImpl;

  std::vector<float> read_floats() const;
  std::vector<std::int64_t> read_integers() const;
  void require_one_element() const;

  std::shared_ptr<detail::TensorImpl> impl_;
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
