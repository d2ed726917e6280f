#include "train/tasks/segmentation/scanner.h"

#include <fmt/ranges.h>
#include <halftone/core/autograd.h>
#include <halftone/core/capture.h>
#include <halftone/core/ops.h>
#include <halftone/layers/resize.h>

#include <algorithm>

namespace halftone::train {
namespace {

using detail::fail;
using std::int64_t;

Tensor channels_last_zeros(int64_t count, int64_t channels, Size2d size) {
  return zeros({count, size.height, size.width, channels}).permute({0, 3, 1, 2});
}

Tensor resized(const Tensor& x, Size2d size) {
  if (x.size(2) == size.height && x.size(3) == size.width) return x;
  return interpolate(x, size, {.mode = Interpolation::Bilinear, .align_corners = false});
}

/// The last window ends at the edge.
std::vector<int64_t> window_starts(int64_t length, int64_t window, int64_t stride) {
  std::vector<int64_t> starts{0};
  while (starts.back() + window < length) starts.push_back(std::min(starts.back() + stride, length - window));
  return starts;
}

}  // namespace

Scanner::Scanner(Module& model, const RunDescription& run, ScanOptions options)
    : classes_(std::ssize(run.class_names)),
      options_(std::move(options)),
      model_(capture([&model, name = run.model, classes = classes_](const Tensor& images) {
        Tensor logits = model(images);
        if (const Shape wanted{images.size(0), classes, images.size(2), images.size(3)}; logits.shape() != wanted) {
          fail(name, "gives {} for the images {}, and a segmenter must give {}", logits.shape(), images.shape(),
               wanted);
        }
        return logits;
      })) {
  constexpr double kMaxScale = 8;
  auto& window = options_.window;
  const auto& stride = options_.stride;
  auto& scales = options_.scales;
  if (!window) window = run.window;
  if (stride && !window) fail("--stride", "needs a --window");
  if (stride && window && (stride->height > window->height || stride->width > window->width)) {
    fail("--stride", "{}x{} would leave gaps between windows of {}x{}", stride->height, stride->width, window->height,
         window->width);
  }
  if (scales.empty()) scales = {1};
  for (const double scale : scales) {
    if (!(scale > 0 && scale <= kMaxScale))
      fail("--scales", "has {}; each must be above 0 and at most {}", scale, kMaxScale);
  }
}

Tensor Scanner::operator()(const Tensor& images) {
  const NoGrad no_grad;
  if (options_.scales.size() == 1 && !options_.flip) return at_scale(images, options_.scales.front());
  const Tensor total = channels_last_zeros(images.size(0), classes_, {images.size(2), images.size(3)});
  for (const double scale : options_.scales) {
    total.add_(softmax(at_scale(images, scale), 1));
    if (options_.flip) total.add_(softmax(flip(at_scale(flip(images, 3), scale), 3), 1));
  }
  const std::size_t views = options_.scales.size() * (options_.flip ? 2 : 1);
  // A probability that has underflowed would make the loss infinite.
  return log(clamp(total / views, std::numeric_limits<float>::min()));
}

Tensor Scanner::at_scale(const Tensor& images, double scale) {
  const auto scaled = [&](int dim) {
    return std::max<int64_t>(std::llround(static_cast<double>(images.size(dim)) * scale), 1);
  };
  const Tensor input = resized(images, {scaled(2), scaled(3)});
  return resized(options_.window ? in_windows(input, *options_.window) : model_(input),
                 {images.size(2), images.size(3)});
}

Tensor Scanner::in_windows(const Tensor& images, Size2d window) {
  const Size2d size(images.size(2), images.size(3));
  const Size2d stride = options_.stride.value_or(Size2d((2 * window.height + 2) / 3, (2 * window.width + 2) / 3));
  const Tensor total = channels_last_zeros(images.size(0), classes_, size);
  const Tensor visits = zeros({1, 1, size.height, size.width});
  const Tensor one = ones({});
  // An image that is smaller than the window is padded as in training.
  const Tensor input = channels_last_zeros(images.size(0), images.size(1), window);
  const auto part = [&](const Tensor& x, int64_t top, int64_t left) {
    return x.slice(2, top, top + std::min(window.height, size.height))
        .slice(3, left, left + std::min(window.width, size.width));
  };
  for (const int64_t top : window_starts(size.height, window.height, stride.height)) {
    for (const int64_t left : window_starts(size.width, window.width, stride.width)) {
      part(input, 0, 0).copy_(part(images, top, left));
      part(total, top, left).add_(part(model_(input), 0, 0));
      part(visits, top, left).add_(one);
    }
  }
  return total / visits;
}

}  // namespace halftone::train
