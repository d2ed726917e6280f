// What a Tensor handle points to, and the ways of making one that the public API leaves out.
#pragma once

#include <halftone/core/tensor.h>

#include <string_view>

#include "core/tensor/layout.h"
#include "core/tensor/storage.h"

namespace halftone::detail {

struct Node;

using GradientHook = std::function<Tensor(const Tensor&)>;

/// Why a tensor's dimensions lie in memory as they do. Its views, and the tensors that are made like it, inherit this.
enum class Arrangement : std::uint8_t {
  Chosen,    ///< By the op that made it. PyTorch's would be row-major.
  Filters,   ///< The same, for a convolution's weight.
  Permuted,  ///< By permute or transpose, as PyTorch's would be.
};

struct TensorImpl {
  TensorImpl() = default;
  ~TensorImpl() { leave_aliases(); }
  TensorImpl(const TensorImpl&) = delete;
  TensorImpl& operator=(const TensorImpl&) = delete;

  std::shared_ptr<Storage> storage;
  int64_t offset = 0;  ///< In elements.
  Shape shape;
  Shape strides;
  DType dtype = DType::Float32;
  Atomic<Arrangement> arrangement = Arrangement::Chosen;
  std::atomic<bool> is_alias = false;  ///< It counts among its storage's aliases.
  void leave_aliases() {
    if (is_alias.exchange(false)) --storage->aliases;
  }

  Atomic<bool> requires_grad = false;
  std::shared_ptr<Node> node;  ///< Null for a leaf.
  /// A leaf's gradient: dense, laid out as the leaf, and in whatever floating type it arrived. Use leaf_gradient().
  Tensor gradient;
  /// The loss scale that `gradient` carries, as an FP32 scalar; undefined for none. Use gradient_scale().
  Tensor gradient_scale;
  std::vector<GradientHook> hooks;  ///< A leaf's; others are on their node.

  /// Rises when the storage, the hooks or an attachment change, which ends the plans that use this tensor.
  std::atomic<std::uint64_t> revision = 0;
  std::uint64_t recording = 0;  ///< The one that it was made in, or 0.

  template <class T>
  std::shared_ptr<T> attached() const {
    return attachments_.find<T>();
  }
  template <class T>
  void attach(std::shared_ptr<T> value) {
    attachments_.set(std::move(value));
    ++revision;
  }

  /// Throws for an undefined tensor. Tells a recording in progress that its plan depends on the tensor.
  static TensorImpl& of(const Tensor& tensor);
  static const std::shared_ptr<TensorImpl>& handle(const Tensor& tensor) { return tensor.impl_; }
  static Tensor wrap(std::shared_ptr<TensorImpl> impl);
  /// The handle that a module gives out for its parameter or buffer, which warns if it is assigned another tensor.
  static Tensor as_member(const Tensor& tensor, std::string description);

 private:
  Attachments attachments_;
};

/// Uninitialised. `strides` must be dense.
Tensor new_tensor(const Shape& shape, const Shape& strides, DType dtype, Device device);
Tensor new_contiguous(const Shape& shape, DType dtype, Device device);
Tensor new_channels_last(const Shape& shape, DType dtype, Device device);
/// With `other`'s shape, device and order of dimensions.
Tensor new_like(const Tensor& other, DType dtype);

/// A view that the tape knows nothing of. `shift` is in elements, from `base`'s first.
Tensor view_of(const Tensor& base, Shape shape, Shape strides, int64_t shift = 0);
/// Returns `view`, which shares `base`'s elements, and counts both among the storage's aliases while they live.
Tensor note_view(Tensor view, const Tensor& base);
/// The same bytes as one row of `dtype`. `base` must be dense.
Tensor reinterpret(const Tensor& base, DType dtype);
/// Makes every handle of `target` name `source`'s elements.
void replace_data(const Tensor& target, const Tensor& source);

/// Also tells a recording in progress.
void mark_use(const Tensor& tensor, Use use);

/// For a new tensor that a state_dict() returns.
Tensor as_state_copy(Tensor copy);

/// The bits of Origin; 0 for an undefined tensor.
std::uint8_t origins_of(const Tensor& tensor);

Region region_of(const Tensor& tensor);
/// The largest power of two, up to kStorageAlignment, that divides the first element's address.
int64_t alignment_of(const Tensor& tensor);
int64_t byte_count(const Tensor& tensor);

void require_defined(std::string_view op, std::string_view role, const Tensor& tensor);
void require_floating(std::string_view op, std::string_view role, const Tensor& tensor);
/// Undefined tensors are passed over.
void require_same_device(std::string_view op, const std::vector<Tensor>& tensors);

}  // namespace halftone::detail
