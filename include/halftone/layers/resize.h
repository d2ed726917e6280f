// Resizing and padding.
#pragma once

#include <halftone/core/module.h>
#include <halftone/layers/size2d.h>

namespace halftone {

enum class Interpolation : std::uint8_t {
  Nearest,       ///< PyTorch's "nearest", which rounds down.
  NearestExact,  ///< Between the pixels' centres, as in Pillow.
  Bilinear,
};

struct InterpolateOptions {
  Interpolation mode = Interpolation::Nearest;
  /// The centres of the corner pixels coincide, and not their outer edges. Both nearest modes then round.
  bool align_corners = false;
};

/// Resizes [N, C, H, W], without antialiasing. If cross_entropy is all that uses the result, it is never stored.
Tensor interpolate(const Tensor& input, Size2d size, const InterpolateOptions& options = {});

class Upsample : public Module {
 public:
  explicit Upsample(Size2d factor, const InterpolateOptions& options = {}) : factor_(factor), options_(options) {}

 protected:
  Tensor forward(const Tensor& input) override;

 private:
  Size2d factor_;
  InterpolateOptions options_;
};

/// [N, C * factor^2, H, W] to [N, C, H * factor, W * factor].
Tensor pixel_shuffle(const Tensor& input, std::int64_t factor);

class PixelShuffle : public Module {
 public:
  explicit PixelShuffle(std::int64_t factor) : factor_(factor) {}

 protected:
  Tensor forward(const Tensor& input) override { return pixel_shuffle(input, factor_); }

 private:
  std::int64_t factor_;
};

enum class PadMode : std::uint8_t { Constant, Reflect, Replicate };

struct PadOptions {
  PadMode mode = PadMode::Constant;
  double value = 0;
};

/// `amounts` are pairs of (before, after), from the last dimension backwards: {left, right, top, bottom}. A negative
/// one crops. Reflect and Replicate pad the last dimensions of [N, C, H, W] or [N, C, L], with or without the N.
Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options = {});

class Pad : public Module {
 public:
  explicit Pad(Shape amounts, const PadOptions& options = {}) : amounts_(std::move(amounts)), options_(options) {}

 protected:
  Tensor forward(const Tensor& input) override { return pad(input, amounts_, options_); }

 private:
  Shape amounts_;
  PadOptions options_;
};

}  // namespace halftone
