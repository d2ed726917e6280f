#pragma once

#include <halftone/core/tensor.h>

namespace halftone::detail {

/// The RandomState that this thread draws from on `device`, as bytes.
Tensor generator_on(Device device);

/// A RandomState on the device that no other op will be given. Backward can save it to draw the same numbers again.
Tensor draw_random_state(Device device);

/// Normal numbers from a fixed key, which leaves the user's sequence alone.
Tensor fixed_noise(std::int64_t count, DType dtype, Device device);

}  // namespace halftone::detail
