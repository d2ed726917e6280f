#include "core/tensor/tensor_impl.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/device/gpu.h"
#include "core/launch/recorder.h"

namespace halftone::detail {
namespace {

Tensor make_view(std::shared_ptr<Storage> storage, int64_t offset, Shape shape, Shape strides, DType dtype) {
  if (shape.size() > kMaxDims)
    fail("tensor", "shape {} has {} dimensions, and the limit is {}", text_of(shape), shape.size(), kMaxDims);
  auto impl = std::make_shared<TensorImpl>();
  impl->storage = std::move(storage);
  impl->offset = offset;
  impl->shape = std::move(shape);
  impl->strides = std::move(strides);
  impl->dtype = dtype;
  if (const Recorder* recorder = Recorder::active()) impl->recording = recorder->id();
  return TensorImpl::wrap(std::move(impl));
}

void require_allocatable(const Shape& shape, DType dtype) {
  constexpr double kMostBytes = 0x1p62;
  double bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail("tensor", "shape {} has a negative size", text_of(shape));
    bytes *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  if (bytes > kMostBytes) fail("tensor", "shape {} has too many elements", text_of(shape));
}

}  // namespace

TensorImpl& TensorImpl::of(const Tensor& tensor) {
  if (!tensor.defined()) fail("tensor", "an undefined tensor was used");
  Recorder* recorder = Recorder::active();
  if (recorder != nullptr && tensor.impl_->recording != recorder->id()) recorder->depend_on(tensor.impl_);
  return *tensor.impl_;
}

Tensor TensorImpl::wrap(std::shared_ptr<TensorImpl> impl) {
  Tensor tensor;
  tensor.impl_ = std::move(impl);
  return tensor;
}

Tensor new_tensor(const Shape& shape, const Shape& strides, DType dtype, Device device) {
  require_allocatable(shape, dtype);
  if (device == Device::CUDA && !gpu::unavailable_reason().empty()) fail("cuda", "{}", gpu::unavailable_reason());
  return make_view(std::make_shared<Storage>(device, element_count(shape) * size_of(dtype)), 0, shape, strides, dtype);
}

Tensor new_contiguous(const Shape& shape, DType dtype, Device device) {
  require_allocatable(shape, dtype);
  return new_tensor(shape, contiguous_strides(shape), dtype, device);
}

Tensor new_channels_last(const Shape& shape, DType dtype, Device device) {
  return new_tensor(shape, channels_last_strides(shape), dtype, device);
}

Tensor new_like(const Tensor& other, DType dtype) {
  Tensor like = new_tensor(other.shape(), dense_strides_like(other.shape(), other.strides()), dtype, other.device());
  TensorImpl::handle(like)->arrangement = TensorImpl::handle(other)->arrangement;
  return like;
}

Tensor view_of(const Tensor& base, Shape shape, Shape strides, int64_t shift) {
  const TensorImpl& impl = TensorImpl::of(base);
  // An empty slice may start past the end of the storage.
  const int64_t offset = element_count(shape) == 0 ? 0 : impl.offset + shift;
  Tensor view = make_view(impl.storage, offset, std::move(shape), std::move(strides), impl.dtype);
  TensorImpl::handle(view)->arrangement = impl.arrangement;
  return view;
}

Tensor note_view(Tensor view, const Tensor& base) {
  for (TensorImpl* each : {&TensorImpl::of(view), &TensorImpl::of(base)}) {
    if (!each->is_alias.exchange(true)) ++each->storage->aliases;
  }
  return view;
}

Tensor reinterpret(const Tensor& base, DType dtype) {
  const TensorImpl& impl = TensorImpl::of(base);
  return make_view(impl.storage, impl.offset * size_of(impl.dtype) / size_of(dtype),
                   {byte_count(base) / size_of(dtype)}, {1}, dtype);
}

void replace_data(const Tensor& target, const Tensor& source) {
  TensorImpl& impl = TensorImpl::of(target);
  const TensorImpl& other = TensorImpl::of(source);
  const Claim claim("to", &impl, Access::Write, "this parameter");
  ++impl.revision;
  other.storage->use = impl.storage->use;
  other.storage->origins |= impl.storage->origins;
  impl.leave_aliases();
  impl.storage = other.storage;
  impl.offset = other.offset;
  impl.strides = other.strides;
  impl.dtype = other.dtype;
}

void mark_use(const Tensor& tensor, Use use) {
  if (!tensor.defined()) return;
  Storage& storage = *TensorImpl::of(tensor).storage;
  storage.use = use;
  storage.is_state_copy = false;
  if (Recorder* recorder = Recorder::active()) recorder->note_use(storage);
}

Tensor as_state_copy(Tensor copy) {
  TensorImpl::of(copy).storage->is_state_copy = true;
  return copy;
}

std::uint8_t origins_of(const Tensor& tensor) {
  return tensor.defined() ? TensorImpl::of(tensor).storage->origins.load() : 0;
}

Region region_of(const Tensor& tensor) {
  const TensorImpl& impl = TensorImpl::of(tensor);
  const int64_t element = size_of(impl.dtype);
  Region region{impl.offset * element, impl.offset * element};
  if (element_count(impl.shape) == 0) return region;
  region.end += element;
  for (std::size_t dim = 0; dim < impl.shape.size(); ++dim) {
    region.end += (impl.shape[dim] - 1) * impl.strides[dim] * element;
  }
  if (region.end - region.begin > byte_count(tensor)) {
    const MergedDims merged = merge_dims(impl.shape, {impl.strides});
    if (merged.sizes.size() == 2 && merged.strides[0][0] == 1 && merged.strides[0][1] > merged.sizes[0]) {
      region.pitch = merged.strides[0][1] * element;
      region.width = merged.sizes[0] * element;
    } else if (merged.sizes.size() == 1) {
      region.pitch = merged.strides[0][0] * element;
      region.width = element;
    }
  }
  return region;
}

int64_t alignment_of(const Tensor& tensor) {
  const int64_t address = TensorImpl::of(tensor).offset * size_of(tensor.dtype()) | kStorageAlignment;
  return address & -address;
}

int64_t byte_count(const Tensor& tensor) { return tensor.numel() * size_of(tensor.dtype()); }

void require_defined(std::string_view op, std::string_view role, const Tensor& tensor) {
  if (!tensor.defined()) fail(op, "the {} is an undefined tensor", role);
}

void require_floating(std::string_view op, std::string_view role, const Tensor& tensor) {
  require_defined(op, role, tensor);
  if (!is_floating(tensor.dtype())) fail(op, "the {} must be floating, but is {}", role, text_of(tensor));
}

void require_same_device(std::string_view op, const std::vector<Tensor>& tensors) {
  const Tensor* first = nullptr;
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    if (first == nullptr) first = &tensor;
    if (tensor.device() != first->device()) {
      fail(op, "tensors are on different devices: {} on {} and {} on {}", text_of(*first), name_of(first->device()),
           text_of(tensor), name_of(tensor.device()));
    }
  }
}

}  // namespace halftone::detail
