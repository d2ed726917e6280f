#include <dlpack/dlpack.h>
#include <halftone/core/dlpack.h>
#include <halftone/core/runtime.h>

#include <algorithm>

#include "core/base/check.h"
#include "core/device/gpu.h"
#include "core/launch/pending.h"
#include "core/launch/recorder.h"
#include "core/tensor/tensor_impl.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

constexpr std::string_view kImport = "from_dlpack";
constexpr std::uint8_t kDlpackBool = 6;  // kDLBool, which headers before 0.8 lack.

/// It has no lanes for a number that is no type, which ends a search through them all.
DLDataType dlpack_type(DType dtype) {
  switch (dtype) {
    case DType::Float32: return {kDLFloat, 32, 1};
    case DType::Float16: return {kDLFloat, 16, 1};
    case DType::BFloat16: return {kDLBfloat, 16, 1};
    case DType::Int64: return {kDLInt, 64, 1};
    case DType::Int32: return {kDLInt, 32, 1};
    case DType::UInt8: return {kDLUInt, 8, 1};
    case DType::Bool: return {kDlpackBool, 8, 1};
  }
  return {};
}

DType imported_type(DLDataType type) {
  for (DType dtype{}; dlpack_type(dtype).lanes != 0; dtype = DType(static_cast<int>(dtype) + 1)) {
    if (dlpack_type(dtype).code == type.code && dlpack_type(dtype).bits == type.bits && type.lanes == 1) return dtype;
  }
  fail(kImport, "no tensor has the type with code {}, {} bits and {} lane(s)", type.code, type.bits, type.lanes);
}

Device imported_device(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return Device::CPU;
  if (device.device_type != kDLCUDA) {
    fail(kImport, "the device type {} is neither the CPU nor CUDA", static_cast<int>(device.device_type));
  }
  if (const int own = gpu::properties().index; device.device_id != own) {
    fail(kImport, "the tensor is on GPU {}, and this process drives GPU {}", device.device_id, own);
  }
  return Device::CUDA;
}

struct Exported {
  std::shared_ptr<Storage> storage;
  Shape shape;
  Shape strides;
  DLManagedTensor managed;
};

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  constexpr std::string_view kExport = "to_dlpack";
  require_defined(kExport, "input", tensor);
  forbid_in_capture(kExport, "sharing a tensor's memory");
  const TensorImpl& impl = TensorImpl::of(tensor);
  Storage& storage = *impl.storage;
  force_before(storage, Access::Write);
  storage.allocate(kExport);
  storage.is_exported = true;
  const bool on_gpu = tensor.device() == Device::CUDA;
  if (on_gpu) synchronize();

  // Many consumers take no byte offset.
  const DLTensor described{storage.data() + region_of(tensor).begin,
                           {on_gpu ? kDLCUDA : kDLCPU, on_gpu ? gpu::properties().index : 0},
                           static_cast<int>(tensor.dim()),
                           dlpack_type(impl.dtype),
                           nullptr,
                           nullptr,
                           0};
  const auto deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); };
  auto* const exported = new Exported{impl.storage, impl.shape, impl.strides, {described, nullptr, deleter}};
  exported->managed.manager_ctx = exported;
  exported->managed.dl_tensor.shape = exported->shape.data();
  exported->managed.dl_tensor.strides = exported->strides.data();
  return &exported->managed;
}

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail(kImport, "the pointer is null");
  forbid_in_capture(kImport, "sharing a tensor's memory");
  const DLTensor& given = managed->dl_tensor;
  if (given.ndim < 0 || given.ndim > kMaxDims)
    fail(kImport, "the tensor has {} dimensions, and the limit is {}", given.ndim, kMaxDims);
  const Shape shape(given.shape, given.shape + given.ndim);
  Tensor tensor = new_contiguous(shape, imported_type(given.dtype), imported_device(given.device));
  TensorImpl& impl = TensorImpl::of(tensor);
  const auto release = [managed] {
    if (managed->deleter != nullptr) managed->deleter(managed);
  };
  if (tensor.numel() == 0) {
    release();
    return tensor;
  }

  if (given.strides != nullptr) impl.strides.assign(given.strides, given.strides + given.ndim);
  if (std::ranges::any_of(impl.strides, [](int64_t stride) { return stride < 0; }))
    fail(kImport, "the strides {} must not be negative", text_of(impl.strides));
  char* const first = static_cast<char*>(given.data) + given.byte_offset;
  // Ops tell a tensor's alignment from its offset, so the storage starts on the boundary before it.
  const int64_t lead = reinterpret_cast<std::uintptr_t>(first) % kStorageAlignment;
  if (given.data == nullptr || lead % size_of(impl.dtype) != 0)
    fail(kImport, "the data is null, or not aligned for {}", name_of(impl.dtype));
  impl.offset = lead / size_of(impl.dtype);
  impl.storage = std::make_shared<Storage>(tensor.device(), first - lead, region_of(tensor).end, release);
  return tensor;
}

}  // namespace halftone
