#include "core/ops/create.h"

#include <halftone/core/ops.h>
#include <halftone/core/runtime.h>

#include "core/kernels/generate.h"
#include "core/launch/kernel_launch.h"
#include "core/launch/recorder.h"
#include "core/module/master.h"
#include "core/ops/copy.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

Tensor detail::create(const Shape& shape, const TensorOptions& options, DType default_dtype,
                      const std::function<void(const Tensor&)>& fill) {
  Tensor tensor =
      new_contiguous(shape, options.dtype.value_or(default_dtype), options.device ? *options.device : default_device());
  if (is_tracing()) Tracer::active()->add("empty", {shape}, {tensor});
  fill(tensor);
  if (options.requires_grad) tensor.set_requires_grad();
  return tensor;
}

namespace {

Tensor filled_like(const Tensor& other, int value) {
  if (is_tracing()) return traced("broadcast_like", {other, value}, [&] { return filled_like(other, value); });
  if (!reads_masters({other.detach()})) return new_like(other, other.dtype()).fill_(value);
  return rounded_with_master(new_like(other, DType::Float32).fill_(value), other.dtype());
}

}  // namespace

Tensor empty(const Shape& shape, const TensorOptions& options) {
  return create(shape, options, DType::Float32, [](const Tensor& /*tensor*/) {});
}

Tensor full(const Shape& shape, const Operand& value, const TensorOptions& options) {
  return create(shape, options, DType::Float32, [&](const Tensor& tensor) { tensor.fill_(value); });
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1, options); }
Tensor zeros_like(const Tensor& other) { return filled_like(other, 0); }
Tensor ones_like(const Tensor& other) { return filled_like(other, 1); }

Tensor arange(int64_t count, const TensorOptions& options) {
  if (is_tracing()) return traced("arange", {count}, [&] { return arange(count, options); });
  if (count < 0) fail("arange", "the count is negative: {}", count);
  return create({count}, options, DType::Int64, [count](const Tensor& tensor) {
    Launch<Iota> launch("arange");
    launch->count = count;
    launch.write(launch->output, tensor);
    launch.run();
  });
}

Tensor from_memory(const void* data, DType stored, const Shape& shape, const TensorOptions& options) {
  if (is_tracing()) {
    // It becomes one of the trace's constants, and the copy may be written.
    const Tensor constant = untraced([&] {
      const RunNow now;
      return from_memory(data, stored, shape, options);
    });
    return constant.clone();
  }
  return create(shape, options, stored, [&](const Tensor& tensor) {
    if (data == nullptr && tensor.numel() > 0) fail("from_memory", "the data for shape {} is null", text_of(shape));
    // Inside capture the upload happens once, and each replay starts from a fresh copy of it.
    const bool directly = tensor.dtype() == stored && Recorder::active() == nullptr;
    const Tensor uploaded = directly ? tensor : new_contiguous(shape, stored, tensor.device());
    write_from_host(uploaded, data);
    if (!directly) copy_into(tensor, uploaded);
  });
}

}  // namespace halftone
