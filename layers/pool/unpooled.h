// A max pool's backward, fused into the backward of the chain before it: the pass gathers its leading input from the
// pool's output gradient and the saved argmax, so the gradient of the pool's input is never stored.
#pragma once

#include "core/kernels/divisor.h"
#include "layers/chain/kernels.h"
#include "layers/pool/kernels.h"

namespace halftone::detail {

struct UnpoolAxis : PoolAxis {
  Divisor by_walked;  ///< The extent that the pass walks: the pool's input, or its cells.
  Divisor by_stride;

  struct Window {
    int position;
    int tap;
    bool exists;
  };
  /// The last window that starts at or before an input position, or the one `back` windows before that.
  HT_PORTABLE Window window_over(int position, int back) const {
    const auto [last, tap] = by_stride.divide(position + padding);
    Window found{last - back, tap + back * stride, false};
    found.exists = is_below(found.position, output) && found.tap < kernel;
    return found;
  }
};

/// `leading` is the pool's output gradient, of a half type.
template <class Kernel, class Pass>
struct UnpoolPass : Pass {
  UnpoolAxis height;
  UnpoolAxis width;
  const std::uint64_t* winners = nullptr;  ///< Winners<std::uint8_t>, one for each pack of `leading`.

  void cpu() const;
  void gpu(GpuStream stream) const;
};

/// Along each axis a pixel lies in at most kWindows windows.
template <class Pass, int kWindows>
struct Unpooled : UnpoolPass<Unpooled<Pass, kWindows>, Pass> {
  static constexpr int kLoadsPerRow = kWindows == 1 ? 2 : 4;
  static int walked_extent(const PoolAxis& axis) { return axis.input; }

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
      const auto [line, x] = pool.width.by_walked.divide(static_cast<int>(row));
      const auto [image, y] = pool.height.by_walked.divide(line);
      Lead found{};
      HT_UNROLL
      for (int i = 0; i < kWindows * kWindows; ++i) {
        const UnpoolAxis::Window down = pool.height.window_over(y, i / kWindows);
        const UnpoolAxis::Window across = pool.width.window_over(x, i % kWindows);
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

/// The same for square windows of kSide 2 or 3 at stride 2, and a pass whose only other input is the chain's source.
/// The chain's rows are cells of 2x2 pixels, each where a window starts. A cell's pixels share their loads, and their
/// places in the windows are constants.
template <class Pass, int kSide>
struct UnpooledCells : UnpoolPass<UnpooledCells<Pass, kSide>, Pass> {
  static constexpr int kLoadsPerRow = 8;
  static int walked_extent(const PoolAxis& axis) { return ceil_div(axis.input + axis.padding, 2); }

  template <class Access>
  struct Worker : Pass::template Worker<Access> {
    using Base = typename Pass::template Worker<Access>;
    using Raw = typename Access::Raw;
    /// Along each axis: the cell's own window, and the one before it, which reaches the cell's first pixel.
    static constexpr int kWindows = kSide - 1;
    struct Cell {
      Raw grads[kWindows][kWindows];
      std::uint64_t winners[kWindows][kWindows];
      int pixels[4];  ///< -1 for padding.
      Raw sources[4];
    };
    struct Loaded {};
    const UnpooledCells& pool;

    HT_PORTABLE Worker(const UnpooledCells& owner, int pack) : Base(owner, pack), pool(owner) {}

    HT_PORTABLE Cell lead(int64_t row) const {
      const auto [line, cell_x] = pool.width.by_walked.divide(static_cast<int>(row));
      const auto [image, cell_y] = pool.height.by_walked.divide(line);
      Cell cell{};
      HT_UNROLL
      for (int i = 0; i < kWindows * kWindows; ++i) {
        const int y = cell_y - i / kWindows;
        const int x = cell_x - i % kWindows;
        if (!is_below(y, pool.height.output) || !is_below(x, pool.width.output)) continue;
        const int window = (image * pool.height.output + y) * pool.width.output + x;
        cell.grads[i / kWindows][i % kWindows] = this->steps.load(pool.leading, window);
        cell.winners[i / kWindows][i % kWindows] = pool.winners[this->steps.pack_index(window)];
      }
      HT_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int y = 2 * cell_y - pool.height.padding + i / 2;
        const int x = 2 * cell_x - pool.width.padding + i % 2;
        const bool exists = is_below(y, pool.height.input) && is_below(x, pool.width.input);
        cell.pixels[i] = exists ? (image * pool.height.input + y) * pool.width.input + x : -1;
        if (exists) cell.sources[i] = this->steps.load(pool.chain.source, cell.pixels[i]);
      }
      return cell;
    }

    HT_PORTABLE Cell leading_of(const Cell& cell) const { return cell; }
    HT_PORTABLE Loaded load(int64_t /*row*/) const { return {}; }
    HT_PORTABLE void start(const Cell& /*cell*/) {}

    HT_PORTABLE void use(int64_t /*row*/, const Cell& cell, const Loaded& /*loaded*/) {
      HT_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (cell.pixels[i] >= 0)
          Base::use(cell.pixels[i], gradient_of(cell, i / 2, i % 2), Base::with_source(cell.sources[i]));
      }
    }

   private:
    HT_PORTABLE static Raw gradient_of(const Cell& cell, int y, int x) {
      const auto share = [&](int up, int left) {
        return where_won(cell.grads[up][left], cell.winners[up][left], (y + 2 * up) * kSide + x + 2 * left);
      };
      if constexpr (kWindows == 1) {
        return share(0, 0);
      } else {
        if (y + x == 2) return share(0, 0);
        if (y + x == 1) return add_packs(share(0, 0), share(1 - y, 1 - x));
        float total[kPack] = {};
        HT_UNROLL
        for (int window = 0; window < 4; ++window) {
          float grads[kPack];
          unpack(share(window / 2, window % 2), grads);
          HT_UNROLL
          for (int i = 0; i < kPack; ++i) total[i] += grads[i];
        }
        return Access::rounded(total);
      }
    }
  };
};

}  // namespace halftone::detail
