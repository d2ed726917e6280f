// Copies and conversions, without the tape.
#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// Broadcasts and converts. Both are on one device, and do not overlap.
void copy_into(const Tensor& target, const Tensor& source);

/// A new dense tensor with its dimensions in `source`'s order.
Tensor copy_as(const Tensor& source, DType dtype);

// These return a detached view if `source` is already as asked, and otherwise a copy.
Tensor with_strides(const Tensor& source, const Shape& strides, DType dtype);
Tensor with_dtype(const Tensor& source, DType dtype);
Tensor dense(const Tensor& source);
/// Also aligned for 16-byte accesses.
Tensor channels_last(const Tensor& source, DType dtype);
/// The same, but a slice of channels may stay where it is.
Tensor as_rows(const Tensor& source, DType dtype);

/// Whether kernels can take the tensor as InputRows or OutputRows, in whole packs.
bool has_aligned_rows(const Tensor& tensor);

/// Writes the elements to `host` in row-major order, as `dtype`. Waits for the device and throws its faults.
void read_to_host(const Tensor& source, DType dtype, void* host);

/// Overwrites a dense tensor with bytes from the host, at once, also inside capture.
void write_from_host(const Tensor& target, const void* host);

/// A new row of bytes that holds `value`: the way a kernel's struct lives on the device.
Tensor device_bytes(const void* value, std::int64_t bytes, Device device);

template <class T>
Tensor to_device(const T& value, Device device) {
  return device_bytes(&value, sizeof(T), device);
}

template <class T>
T from_device(const Tensor& bytes) {
  T value;
  read_to_host(bytes, DType::UInt8, &value);
  return value;
}

}  // namespace halftone::detail
