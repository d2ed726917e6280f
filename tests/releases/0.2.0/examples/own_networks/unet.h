// U-Net (Ronneberger, Fischer and Brox) with batch norm and padding, from 64 to 1,024 channels.
#pragma once

#include <halftone/halftone.h>

namespace ht = halftone;

inline ht::Sequential two_convolutions(std::int64_t in, std::int64_t out) {
  return ht::Sequential(ht::Conv2d(in, out, 3, {.padding = 1, .bias = false}), ht::BatchNorm2d(out), ht::ReLU(),
                        ht::Conv2d(out, out, 3, {.padding = 1, .bias = false}), ht::BatchNorm2d(out), ht::ReLU());
}

/// One resolution, with all the coarser ones inside it.
class UNetLevel : public ht::Module {
 public:
  UNetLevel(std::int64_t in, std::int64_t width) : down_(add("down", two_convolutions(in, width))) {
    if (width == 1024) return;
    inner_ = &add("inner", ht::Sequential(ht::MaxPool2d(2), UNetLevel(width, 2 * width),
                                          ht::ConvTranspose2d(2 * width, width, 2, {.stride = 2})));
    up_ = &add("up", two_convolutions(2 * width, width));
  }

  ht::Tensor forward(const ht::Tensor& x) override {
    const ht::Tensor skip = down_(x);
    return inner_ == nullptr ? skip : (*up_)(ht::cat({skip, (*inner_)(skip)}, 1));
  }

 private:
  ht::Module& down_;
  ht::Module* inner_ = nullptr;
  ht::Module* up_ = nullptr;
};

inline ht::Sequential unet(std::int64_t classes) {
  return ht::Sequential(UNetLevel(3, 64), ht::Conv2d(64, classes, 1));
}
