#pragma once

#include "core/kernels/elements.h"

namespace halftone::detail {

/// Converts [N, C, H, W] with any strides to a dense channels-last half tensor with zeros in its added channels. One
/// index writes four channels.
struct PadChannels {
  int64_t count = 0;
  int channels = 0;
  int quads = 0;
  int64_t height = 0;
  int64_t width = 0;
  int64_t stride[4] = {};
  Input input;
  Output output;

  HT_PORTABLE void operator()(int64_t index) const {
    const int64_t pixel = index / quads;
    const int first = static_cast<int>(index - pixel * quads) * 4;
    const int64_t line = pixel / width;
    const int64_t image = line / height;
    const int64_t start = image * stride[0] + (line - image * height) * stride[2] + (pixel - line * width) * stride[3];
    std::uint64_t bits = 0;
    HT_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float value = first + i < channels ? input.get(start + (first + i) * stride[1]) : 0;
      const std::uint64_t half =
          output.dtype == DType::Float16 ? from_float<Float16>(value).bits : from_float<BFloat16>(value).bits;
      bits |= half << 16 * i;
    }
#ifdef __CUDA_ARCH__
    output.as<std::uint64_t>()[index] = bits;
#else
    memcpy(output.as<std::uint64_t>() + index, &bits, sizeof(bits));
#endif
  }
};

}  // namespace halftone::detail
