#include <halftone/core/autograd.h>
#include <halftone/layers/resize.h>

#include "core/base/check.h"
#include "core/ops/copy.h"
#include "core/tensor/layout.h"
#include "core/tensor/tracer.h"
#include "layers/resize/resample.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// Positions are FP32, which counts this far in halves.
constexpr int64_t kLargestSide = 1 << 22;

void check_images(std::string_view op, const Tensor& input, Size2d size) {
  require_floating(op, "input", input);
  const auto fits = [](int64_t height, int64_t width) {
    return lesser(height, width) >= 1 && greater(height, width) <= kLargestSide;
  };
  if (input.dim() != 4 || !fits(input.size(2), input.size(3))) {
    fail(op, "the input must be [N, C, H, W] with H and W from 1 to 2^22, but is {}", text_of(input.shape()));
  }
  if (!fits(size.height, size.width)) {
    fail(op, "the result's height and width must be from 1 to 2^22, but are [{}, {}]", size.height, size.width);
  }
}

ResizeAxis resized_axis(int64_t input, int64_t output, const InterpolateOptions& options) {
  ResizeAxis axis{static_cast<int>(input), static_cast<int>(output)};
  const bool aligns = options.align_corners;
  const int64_t span = aligns ? output - 1 : output;
  axis.scale = span > 0 ? static_cast<float>(aligns ? input - 1 : input) / static_cast<float>(span) : 0;
  switch (options.mode) {
    case Interpolation::Nearest: axis.shift = aligns ? 0.5F : 0; break;
    case Interpolation::NearestExact: axis.shift = aligns ? 0.5F : axis.scale / 2; break;
    case Interpolation::Bilinear:
      axis.map = AxisMap::Linear;
      axis.shift = aligns ? 0 : axis.scale / 2 - 0.5F;
      break;
  }
  return axis;
}

Tensor pad_with_pixels(const Tensor& input, Shape amounts, AxisMap map) {
  const bool is_line = amounts.size() <= 2 && input.dim() < 4;
  if (input.dim() > 4 || amounts.size() > 4 || input.dim() < (is_line ? 2 : 3)) {
    fail("pad",
         "reflecting and replicating pad the last two dimensions of [N, C, H, W] or the last of [N, C, L], but {} is "
         "to be padded by {}",
         text_of(input.shape()), text_of(amounts));
  }
  Tensor images = is_line ? input.unsqueeze(-2) : input;
  const bool lacks_batch = images.dim() == 3;
  if (lacks_batch) images = images.unsqueeze(0);
  amounts.resize(4);
  const Size2d size{images.size(2) + amounts[2] + amounts[3], images.size(3) + amounts[0] + amounts[1]};
  check_images("pad", images, size);
  const auto axis = [&](int64_t length, int64_t before, int64_t after) {
    if (map == AxisMap::Reflect && greater(before, after) >= length) {
      fail("pad", "a reflection of {} is too wide for {}", greater(before, after), text_of(input.shape()));
    }
    return ResizeAxis{static_cast<int>(length), static_cast<int>(length + before + after), map, 1,
                      static_cast<float>(-before)};
  };
  Tensor padded =
      Resampling{axis(images.size(2), amounts[2], amounts[3]), axis(images.size(3), amounts[0], amounts[1])}.apply(
          "pad", images);
  if (lacks_batch) padded = padded.squeeze(0);
  return is_line ? padded.squeeze(-2) : padded;
}

/// No amount is negative.
Tensor pad_with_value(const Tensor& input, const Shape& amounts, double value) {
  Shape shape = input.shape();
  for (std::size_t i = 0; i < amounts.size(); ++i) shape[shape.size() - 1 - i / 2] += amounts[i];
  const auto middle_of = [amounts](Tensor padded) {
    for (int64_t i = 0; i < std::ssize(amounts); i += 2) {
      padded = padded.slice(-1 - i / 2, amounts[i], padded.size(-1 - i / 2) - amounts[i + 1]);
    }
    return padded;
  };
  const Tensor output = new_tensor(shape, dense_strides_like(shape, input.strides()), input.dtype(), input.device());
  copy_into(middle_of(output.fill_(value)), input);
  return with_backward("pad", output, {input}, {},
                       [middle_of](const Backward& context) { return std::vector{middle_of(context.grad)}; });
}

}  // namespace

Tensor interpolate(const Tensor& input, Size2d size, const InterpolateOptions& options) {
  if (is_tracing())
    return traced("interpolate", {input, size, options.mode, options.align_corners},
                  [&] { return interpolate(input, size, options); });
  check_images("interpolate", input, size);
  return Resampling{resized_axis(input.size(2), size.height, options), resized_axis(input.size(3), size.width, options)}
      .apply("interpolate", input);
}

Tensor Upsample::forward(const Tensor& input) {
  check_images("Upsample", input, factor_);
  return interpolate(input, {input.size(2) * factor_.height, input.size(3) * factor_.width}, options_);
}

Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options) {
  if (is_tracing())
    return traced("pad", {input, amounts, options.mode, options.value}, [&] { return pad(input, amounts, options); });
  require_defined("pad", "input", input);
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * input.dim()) {
    fail("pad", "the amounts {} must be pairs, at most one for each dimension of {}", text_of(amounts),
         text_of(input.shape()));
  }
  constexpr int64_t kLargestAmount = int64_t{1} << 40;
  Tensor cropped = input;
  Shape added = amounts;
  for (int64_t i = 0; i < std::ssize(amounts); i += 2) {
    const int64_t first = -lesser<int64_t>(greater(amounts[i], -kLargestAmount), 0);
    const int64_t end = input.size(-1 - i / 2) + lesser<int64_t>(amounts[i + 1], 0);
    if (first > end || greater(amounts[i], amounts[i + 1]) > kLargestAmount) {
      fail("pad", "the amounts {} do not fit {}", text_of(amounts), text_of(input.shape()));
    }
    if (end - first < input.size(-1 - i / 2)) cropped = cropped.slice(-1 - i / 2, first, end);
    added[i] = greater<int64_t>(amounts[i], 0);
    added[i + 1] = greater<int64_t>(amounts[i + 1], 0);
  }
  switch (options.mode) {
    case PadMode::Reflect: return pad_with_pixels(cropped, added, AxisMap::Reflect);
    case PadMode::Replicate: return pad_with_pixels(cropped, added, AxisMap::Replicate);
    case PadMode::Constant: break;
  }
  return pad_with_value(cropped, added, options.value);
}

}  // namespace halftone
