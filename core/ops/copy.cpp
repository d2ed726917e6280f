#include "core/ops/copy.h"

#include <halftone/core/launch.h>

#include "core/attention/lazy_scores.h"
#include "core/autograd/tape.h"
#include "core/device/fault.h"
#include "core/device/memory.h"
#include "core/fusion/describe.h"
#include "core/kernels/reorder/transpose.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/ops/elementwise.h"
#include "core/tensor/tracer.h"

namespace halftone {
namespace detail {
namespace {

bool try_transpose(const Tensor& target, const Tensor& source) {
  constexpr int64_t kShortestSide = 16;
  const int element = size_of(target.dtype());
  if (target.dtype() != source.dtype() || target.shape() != source.shape() || (element != 2 && element != 4) ||
      target.numel() == 0 || !is_dense(target)) {
    return false;
  }
  const MergedDims merged = merge_dims(target.shape(), {target.strides(), source.strides()});
  const Shape& sizes = merged.sizes;
  if (sizes.size() < 2 || sizes.size() > 3 || lesser(sizes[0], sizes[1]) < kShortestSide) return false;
  Shape transposed{sizes[1], 1, sizes[0] * sizes[1]};
  transposed.resize(sizes.size());
  if (merged.strides[1] != transposed) return false;

  Launch<Transpose> launch("transpose");
  launch->batches = sizes.size() == 3 ? sizes[2] : 1;
  launch->rows = sizes[0];
  launch->columns = sizes[1];
  launch.read(launch->input, source);
  launch.write(launch->output, target);
  launch.run();
  describe_launch([&](ProgramBuilder& program) {
    program.begin(target.shape());
    program.store(target, program.load(source));
  });
  return true;
}

Tensor transfer(const Tensor& source, Device device) {
  const Tensor from = dense(source);
  Tensor to = new_tensor(from.shape(), from.strides(), from.dtype(), device);
  LaunchBuilder builder("transfer");
  if (device == Device::CUDA) {
    builder.declare_host_side(from, Access::Read);
    builder.declare(to, Access::Write);
  } else {
    builder.declare(from, Access::Read);
    builder.declare_host_side(to, Access::Write);
  }
  builder.submit([bytes = byte_count(from)](const Binding& binding) {
    copy_bytes(binding.pointers[1], binding.pointers[0], bytes, binding.stream);
  });
  if (device == Device::CPU && Recorder::active() == nullptr) throw_reported_fault(Waited::ForThisThread);
  return to;
}

/// The conversion's backward converts nothing: the tape does that, and only where it is needed.
Tensor pass_gradient(std::string_view name, const Tensor& output, const Tensor& input) {
  Tensor result = with_backward(name, output, {input}, {}, [device = input.device()](const Backward& context) {
    return std::vector{context.grad.to(device)};
  });
  if (const auto& node = TensorImpl::of(result).node) node->takes_any_dtype = true;
  return result;
}

}  // namespace

void copy_into(const Tensor& target, const Tensor& source) {
  if (try_transpose(target, source)) return;
  map_into(target.dtype() == source.dtype() ? "copy" : "cast", Arithmetic::Copy, target, {source});
}

Tensor copy_as(const Tensor& source, DType dtype) {
  Tensor copy = new_like(source, dtype);
  copy_into(copy, source);
  return copy;
}

Tensor with_strides(const Tensor& source, const Shape& strides, DType dtype) {
  if (source.dtype() == dtype && same_layout(source.shape(), source.strides(), strides)) {
    return view_of(source, source.shape(), strides);
  }
  Tensor copy = new_tensor(source.shape(), strides, dtype, source.device());
  copy_into(copy, source);
  return copy;
}

Tensor with_dtype(const Tensor& source, DType dtype) {
  return source.dtype() == dtype ? source.detach() : copy_as(source, dtype);
}

Tensor dense(const Tensor& source) {
  return with_strides(source, dense_strides_like(source.shape(), source.strides()), source.dtype());
}

Tensor channels_last(const Tensor& source, DType dtype) {
  const Shape strides = channels_last_strides(source.shape());
  Tensor result = with_strides(source, strides, dtype);
  if (alignment_of(result) >= 16) return result;
  Tensor aligned = new_tensor(source.shape(), strides, dtype, source.device());
  copy_into(aligned, result);
  return aligned;
}

bool has_aligned_rows(const Tensor& tensor) {
  const int64_t pitch = row_pitch(tensor);
  return pitch > 0 && pitch % kPack == 0 && pitch <= INT32_MAX && alignment_of(tensor) >= 16 &&
         tensor.numel() / greater<int64_t>(tensor.size(1), 1) * (pitch / kPack) <= UINT32_MAX;
}

Tensor as_rows(const Tensor& source, DType dtype) {
  return source.dtype() == dtype && has_aligned_rows(source) ? source.detach() : channels_last(source, dtype);
}

void read_to_host(const Tensor& source, DType dtype, void* host) {
  forbid_in_capture("read", "reading the value of " + text_of(source) + " on the host");
  const Tensor plain = with_strides(source, contiguous_strides(source.shape()), dtype);
  launch("read", {plain}, {}, [host, bytes = byte_count(plain)](const LaunchContext& context) {
    copy_bytes(host, context.reads[0], bytes, static_cast<GpuStream>(context.stream));
  });
  throw_reported_fault(source.device() == Device::CUDA ? Waited::ForThisThread : Waited::ForNothing);
}

void write_from_host(const Tensor& target, const void* host) {
  const RunNow now;
  launch("write", {}, {target}, [host, bytes = byte_count(target)](const LaunchContext& context) {
    copy_bytes(context.writes[0], host, bytes, static_cast<GpuStream>(context.stream));
  });
}

Tensor device_bytes(const void* value, int64_t bytes, Device device) {
  Tensor tensor = new_contiguous({bytes}, DType::UInt8, device);
  write_from_host(tensor, value);
  return tensor;
}

}  // namespace detail

Tensor Tensor::to(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  if (detail::is_tracing()) return detail::traced("to", {*this}, [&] { return to(dtype); });
  if (Tensor scores = detail::lazy_conversion(*this, dtype); scores.defined()) return scores;
  if (detail::reads_masters({*this})) return detail::with_dtype(detail::precise(*this), dtype);
  return detail::pass_gradient("to", detail::copy_as(*this, dtype), *this);
}

Tensor Tensor::to(Device device) const {
  if (detail::is_tracing()) return detail::traced_alias(*this, [&] { return to(device); });
  return device == this->device() ? *this : detail::pass_gradient("to", detail::transfer(*this, device), *this);
}

Tensor Tensor::contiguous() const {
  if (is_contiguous()) return *this;
  if (detail::is_tracing()) return detail::traced_alias(*this, [&] { return contiguous(); });
  if (detail::reads_masters({*this})) return detail::rounded_with_master(detail::precise(*this).contiguous(), dtype());
  return detail::pass_gradient("contiguous", detail::with_strides(*this, detail::contiguous_strides(shape()), dtype()),
                               *this);
}

Tensor Tensor::clone() const {
  if (detail::is_tracing()) return detail::traced_alias(*this, [&] { return clone(); });
  if (detail::reads_masters({*this})) return detail::rounded_with_master(detail::precise(*this), dtype());
  return detail::pass_gradient("clone", detail::copy_as(*this, dtype()), *this);
}

}  // namespace halftone
