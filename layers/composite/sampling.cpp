#include <halftone/core/ops.h>
#include <halftone/layers/sampling.h>

#include "core/base/check.h"
#include "core/tensor/tensor_impl.h"
#include "core/tensor/tracer.h"

namespace halftone {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

/// From [-1, 1] to a position in pixels, with pixel i's centre at i, and folded into the image as the padding asks.
Tensor pixel_position(const Tensor& coordinate, int64_t size, const GridSampleOptions& options) {
  const auto last = static_cast<double>(size - 1);
  const double span = options.align_corners ? last : last + 1;
  const double low = options.align_corners ? 0 : -0.5;
  Tensor position = (coordinate + 1) * (span / 2) + low;
  // Unlike clamp, this passes no gradient at the bounds themselves.
  const auto held_inside = [&](const Tensor& x) { return where(x <= 0, 0, where(x >= last, last, x)); };
  switch (options.padding) {
    case GridPadding::Zeros: return position;
    case GridPadding::Border: return held_inside(position);
    case GridPadding::Reflection: {
      if (span == 0) return held_inside(position);
      const Tensor from_low = position - low;
      return held_inside(abs(from_low - round(from_low.detach() / (2 * span)) * (2 * span)) + low);
    }
  }
  fail("grid_sample", "there is no padding {}", static_cast<int>(options.padding));
}

/// [N, C, points]: the pixels at these whole positions, which are [N, 1, points], and 0 outside the image.
Tensor pixels_at(const Tensor& input, const Tensor& flat, const Tensor& x, const Tensor& y) {
  const Tensor inside = logical_and(logical_and(x >= 0, x < input.size(3)), logical_and(y >= 0, y < input.size(2)));
  const Tensor places = where(inside, y, 0).to(DType::Int64) * input.size(3) + where(inside, x, 0).to(DType::Int64);
  return where(inside, gather(flat, 2, places.expand({-1, input.size(1), -1})), 0);
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
  if (is_tracing())
    return traced("grid_sample", {input, grid, options.mode, options.padding, options.align_corners},
                  [&] { return grid_sample(input, grid, options); });
  require_floating("grid_sample", "input", input);
  require_floating("grid_sample", "grid", grid);
  require_same_device("grid_sample", {input, grid});
  if (input.dim() != 4 || grid.dim() != 4 || grid.size(0) != input.size(0) || grid.size(3) != 2 ||
      input.size(2) * input.size(3) == 0) {
    fail("grid_sample", "the input {} and the grid {} must be [N, C, H, W] and [N, h, w, 2]", text_of(input),
         text_of(grid));
  }
  const std::vector<Tensor> coordinates = unbind(grid.to(DType::Float32).flatten(1, 2).unsqueeze(1), 3);
  const Tensor x = pixel_position(coordinates[0], input.size(3), options);
  const Tensor y = pixel_position(coordinates[1], input.size(2), options);
  const Tensor flat = input.flatten(2);
  const auto shaped = [&](const Tensor& sampled) {
    return sampled.to(input.dtype()).reshape({input.size(0), input.size(1), grid.size(1), grid.size(2)});
  };
  switch (options.mode) {
    case Interpolation::Nearest:
    case Interpolation::NearestExact: return shaped(pixels_at(input, flat, round(x.detach()), round(y.detach())));
    case Interpolation::Bilinear: break;
  }
  const Tensor left = floor(x.detach());
  const Tensor top = floor(y.detach());
  const Tensor across = x - left;
  const Tensor down = y - top;
  const auto row = [&](const Tensor& at) {
    return pixels_at(input, flat, left, at) * (1 - across) + pixels_at(input, flat, left + 1, at) * across;
  };
  return shaped(row(top) * (1 - down) + row(top + 1) * down);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
  require_floating("affine_grid", "theta", theta);
  if (size.size() != 4 || size[2] < 1 || size[3] < 1 || theta.shape() != Shape{size[0], 2, 3}) {
    fail("affine_grid", "theta {} and the size {} must be [N, 2, 3] and [N, C, H, W]", text_of(theta), text_of(size));
  }
  const auto centres = [&](int64_t count) {
    const Tensor doubled = arange(count, {DType::Float32, theta.device()}) * 2 - (count - 1);
    return doubled / (align_corners ? greater<int64_t>(count - 1, 1) : count);
  };
  // Without matmul, which a mixed-precision model would run in half.
  const std::vector<Tensor> columns = unbind(theta.to(DType::Float32).reshape({size[0], 1, 1, 2, 3}), 4);
  return columns[0] * centres(size[3]).reshape({-1, 1}) + columns[1] * centres(size[2]).reshape({-1, 1, 1}) +
         columns[2];
}

}  // namespace halftone
