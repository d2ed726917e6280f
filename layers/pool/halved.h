// A 2x2 max pool of stride 2 (a halving), fused into the passes of the chain that follows it (see chain/kernels.h). The
// chain's rows are the pooled pixels, and its type is FP16 or BF16.
#pragma once

#include "core/kernels/divisor.h"
#include "layers/chain/kernels.h"
#include "layers/pool/kernels.h"

namespace halftone::detail {

/// The windows tile the input, but for a last row or column where that is odd.
struct Halving {
  Divisor pooled_height;
  Divisor pooled_width;
  int height = 0;
  int width = 0;

  struct Window {
    int first_pixel;
    // 2, or 3 to take in an odd last row or column, whose gradient backward must set to zero.
    int rows;
    int columns;
  };
  HT_PORTABLE Window window(int64_t row) const {
    const auto [line, x] = pooled_width.divide(static_cast<int>(row));
    const auto [image, y] = pooled_height.divide(line);
    return {(image * height + 2 * y) * width + 2 * x, 2 * y + 3 == height ? 3 : 2, 2 * x + 3 == width ? 3 : 2};
  }
};

/// A forward pass whose `leading` is the pool's input.
template <class Pass>
struct AfterHalving : Pass {
  static constexpr int kLoadsPerRow = 4;
  Halving halving;
  Output pooled;                             ///< Null if only the pass needs it.
  Winners<std::uint8_t>* winners = nullptr;  ///< Null if backward will not run.

  void cpu() const;
  void gpu(GpuStream stream) const;

  template <class Access>
  struct Worker : Pass::template Worker<Access> {
    using Base = typename Pass::template Worker<Access>;
    using Raw = typename Access::Raw;
    struct Lead {
      Raw taps[4];
    };
    const AfterHalving& pool;

    HT_PORTABLE Worker(const AfterHalving& owner, int pack) : Base(owner, pack), pool(owner) {}

    HT_PORTABLE Lead lead(int64_t row) const {
      const int first = pool.halving.window(row).first_pixel;
      Lead found;
      HT_UNROLL
      for (int tap = 0; tap < 4; ++tap) {
        found.taps[tap] = this->steps.load(pool.leading, first + tap / 2 * pool.halving.width + tap % 2);
      }
      return found;
    }

    HT_PORTABLE Maxima leading_of(const Lead& lead) const {
      Maxima maxima(0);
      HT_UNROLL
      for (int tap = 0; tap < 4; ++tap) {
        float values[kPack];
        unpack(lead.taps[tap], values);
        maxima.compare(values, tap);
      }
      return maxima;
    }

    HT_PORTABLE void start(const Maxima& maxima) { Base::start(Access::rounded(maxima.best)); }

    HT_PORTABLE void use(int64_t row, const Maxima& maxima, const typename Base::Loaded& loaded) {
      if (pool.pooled) this->steps.store(pool.pooled, row, maxima.best);
      if (pool.winners != nullptr) pool.winners[this->steps.pack_index(row)] = maxima.winners<std::uint8_t>();
      Base::use(row, Access::rounded(maxima.best), loaded);
    }
  };
};

/// ChainSourceGradient without its sums, which writes the gradient of the pool's input.
struct HalvingBackward : ChainSourceGradient {
  static constexpr int kLoadsPerRow = 3;
  Halving halving;
  const std::uint64_t* winners = nullptr;  ///< Winners<std::uint8_t>.

  void cpu() const;
  void gpu(GpuStream stream) const;

  template <class Access>
  struct Worker : SourceGradientWorker<HalvingBackward, Access> {
    using Base = SourceGradientWorker<HalvingBackward, Access>;
    using Base::Base, Base::kernel, Base::steps;
    using Raw = typename Access::Raw;
    struct Loaded {
      Raw source;
      std::uint64_t winners;
    };

    HT_PORTABLE Loaded load(int64_t row) const {
      return {Base::load_source(row), kernel.winners[steps.pack_index(row)]};
    }
    HT_PORTABLE void use(int64_t row, const Raw& grad, const Loaded& loaded) {
      float grads[kPack];
      Base::go_back(grad, loaded.source, grads);
      const Raw pooled = Access::rounded(grads);
      const Halving::Window window = kernel.halving.window(row);
      HT_UNROLL
      for (int i = 0; i < 9; ++i) {
        const int y = i / 3;
        const int x = i % 3;
        if (y >= window.rows || x >= window.columns) continue;
        Access::store(kernel.source_grad, steps.offset(window.first_pixel + y * kernel.halving.width + x),
                      y < 2 && x < 2 ? where_won(pooled, loaded.winners, 2 * y + x) : Raw{});
      }
    }
  };
};

}  // namespace halftone::detail
