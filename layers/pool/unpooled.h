// A max pool's backward, fused into the backward of the chain before it: the pass gathers its leading input from the
// pool's output gradient and the saved argmax, so the gradient of the pool's input is never stored.
#pragma once

#include "core/kernels/divisor.h"
#include "layers/chain/kernels.h"
#include "layers/pool/kernels.h"

namespace halftone::detail {

struct UnpoolAxis {
  Divisor input;
  Divisor stride;
  int output = 0;
  int kernel = 0;
  int padding = 0;

  UnpoolAxis() = default;
  explicit UnpoolAxis(const PoolAxis& axis)
      : input(axis.input), stride(axis.stride), output(axis.output), kernel(axis.kernel), padding(axis.padding) {}

  struct Window {
    int position;
    int tap;
    bool exists;
  };
  /// The last window that starts at or before an input position, or the one `back` windows before that.
  HT_PORTABLE Window window(int position, int back) const {
    const auto [last, tap] = stride.divide(position + padding);
    Window found{last - back, tap + back * stride.value(), false};
    found.exists = found.position >= 0 && found.position < output && found.tap < kernel;
    return found;
  }
};

/// Along each axis a pixel lies in at most kWindows windows. `leading` is the pool's output gradient, of a half type.
template <class Pass, int kWindows>
struct Unpooled : Pass {
  static constexpr int kLoadsPerRow = kWindows == 1 ? 2 : 4;
  UnpoolAxis height;
  UnpoolAxis width;
  const std::uint64_t* winners = nullptr;  ///< Winners<std::uint8_t>, one for each pack of `leading`.

  void cpu() const;
  void gpu(GpuStream stream) const;

  template <class Access>
  struct Worker : Pass::template Worker<Access> {
    using Base = typename Pass::template Worker<Access>;
    using Raw = typename Access::Raw;
    struct Lead {
      Raw grads[kWindows * kWindows];
      std::uint64_t winners[kWindows * kWindows];
      unsigned taps;  ///< A byte for each window: where in it this pixel is.
    };
    const Unpooled& pool;

    HT_PORTABLE Worker(const Unpooled& owner, int pack) : Base(owner, pack), pool(owner) {}

    HT_PORTABLE Lead lead(int64_t row) const {
      const auto [line, x] = pool.width.input.divide(static_cast<int>(row));
      const auto [image, y] = pool.height.input.divide(line);
      Lead found{};
      HT_UNROLL
      for (int i = 0; i < kWindows * kWindows; ++i) {
        const UnpoolAxis::Window down = pool.height.window(y, i / kWindows);
        const UnpoolAxis::Window across = pool.width.window(x, i % kWindows);
        if (!down.exists || !across.exists) continue;
        const int pixel = (image * pool.height.output + down.position) * pool.width.output + across.position;
        found.grads[i] = this->steps.load(pool.leading, pixel);
        found.winners[i] = pool.winners[this->steps.pack_index(pixel)];
        found.taps |= static_cast<unsigned>(down.tap * pool.width.kernel + across.tap) << 8 * i;
      }
      return found;
    }

    HT_PORTABLE Raw leading_of(const Lead& lead) const {
      if constexpr (kWindows == 1) {
        return share_of(lead, 0);
      } else {
        float total[kPack];
        unpack(share_of(lead, 0), total);
        HT_UNROLL
        for (int window = 1; window < kWindows * kWindows; ++window) {
          float grads[kPack];
          unpack(share_of(lead, window), grads);
          HT_UNROLL
          for (int i = 0; i < kPack; ++i) total[i] += grads[i];
        }
        return Access::rounded(total);
      }
    }

   private:
    HT_PORTABLE static Raw share_of(const Lead& lead, int window) {
      return where_won(lead.grads[window], lead.winners[window], lead.taps >> 8 * window & 0xFF);
    }
  };
};

}  // namespace halftone::detail
