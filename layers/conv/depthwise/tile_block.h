// What the depthwise kernels' thread blocks share: finding their tiles, loading them, and applying the prologue.
//
// The code is written against a Machine, so that tests can run it on an emulated GPU. machine.cuh is the real one.
#pragma once

#include "layers/conv/depthwise/kernels.h"

namespace halftone::detail {

constexpr int kDepthwiseLanes = 32;

/// In unsigned bytes, which takes one instruction.
template <class T>
HT_PORTABLE T* at_pixel(T* first, int pixel, int pitch) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  const auto pitch_bytes = static_cast<std::uint32_t>(pitch * sizeof(T));
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(first) +
                              std::uint64_t{static_cast<std::uint32_t>(pixel)} * pitch_bytes);
}

template <ActivationKind kKind, class Visit>
HT_PORTABLE bool visit_if_norm_then(const ChainView& chain, const Visit& visit) {
  if (chain.last.kind != kKind || chain.norm == nullptr || chain.bias || chain.before_norm) return false;
  ChainView known = chain;
  known.bias = {};
  known.before_norm = {};
  known.last = {kKind};
  visit(known);
  return true;
}

/// For the commonest chains, calls visit() with a copy whose steps are constants, which removes their branches from the
/// loops over pixels. For any other it returns false.
template <bool kUsesLast, class Visit>
HT_PORTABLE bool visit_if_known(const ChainView& chain, const Visit& visit) {
  if (!chain.before_norm && !(kUsesLast && chain.last)) {
    ChainView known = chain;
    known.before_norm = {};
    known.last = {};
    visit(known);
    return true;
  }
  if constexpr (kUsesLast) {
    using enum ActivationKind;
    return visit_if_norm_then<Silu>(chain, visit) || visit_if_norm_then<Relu6>(chain, visit) ||
           visit_if_norm_then<Relu>(chain, visit) || visit_if_norm_then<Hardswish>(chain, visit);
  } else {
    return false;
  }
}

/// A block's boxes are copied by TMA, through the maps with these numbers.
enum BoxMap : std::uint8_t { kSourceMap, kResultMap, kFirstSideMap, kBoxMaps = kFirstSideMap + 2 };

/// When it works on a tile's pixels, a thread keeps to one pack of channels and takes every few pixels.
template <class Machine, class T>
struct TileBlock {
  using Access = GatedAccess<T>;

  const DepthwiseTiling& tiling;
  const typename Machine::Map* maps;
  char* shared = Machine::shared_memory();
  int thread = Machine::thread();
  int part = Machine::block() / tiling.channel_tiles;
  int first_channel = (Machine::block() - part * tiling.channel_tiles) * tiling.tile_channels();
  int real_packs = lesser(tiling.packs, (tiling.channels - first_channel) / kPack);
  int pack = thread & (tiling.packs - 1);
  int turns = tiling.tile_count(part);

  HT_PORTABLE int lane() const { return thread & (kDepthwiseLanes - 1); }
  HT_PORTABLE int warps() const { return tiling.threads / kDepthwiseLanes; }
  HT_PORTABLE bool uses_tma() const { return Machine::kHasTma && tiling.uses_tma; }
  HT_PORTABLE int stage_index(int turn) const { return turn & (tiling.stages - 1); }
  HT_PORTABLE int stage(int turn) const { return stage_index(turn) * tiling.shared.stage_bytes; }
  HT_PORTABLE const TilePlace& place(int turn) const { return places()[turn & (2 * kTileBatch - 1)]; }
  HT_PORTABLE Strip strip(int index) const {
    return Machine::template load<Strip>(shared + tiling.shared.strips + index * sizeof(Strip));
  }

  /// Fills the tables of strips and places. Only thread 0 may use them before the next barrier, for turn 0.
  HT_PORTABLE void start() const {
    if constexpr (Machine::kHasTma) {
      if (thread == 0) {
        HT_UNROLL
        for (int index = 0; index <= kSideBarrier; ++index) Machine::init_mbarrier(barrier(index));
        Machine::fence_proxy_async();
      }
    }
    find_places(0, 2 * kTileBatch);
    HT_ROLLED
    for (int index = tiling.threads - 1 - thread; index < tiling.strips(); index += tiling.threads)
      Machine::store(shared + tiling.shared.strips + index * sizeof(Strip), tiling.strip(index));
  }

  /// Call it on each turn, after one barrier and before another.
  HT_PORTABLE void look_ahead(int turn) const {
    if (turn > 0 && turn % kTileBatch == 0) find_places(turn + kTileBatch, kTileBatch);
  }

  /// Calls visit(place) for this thread's pixels of the region.
  template <class Visit>
  HT_PORTABLE void for_each_pixel(const TileRegion& shared_region, const TileLayout& layout, const Visit& visit) const {
    if (pack >= real_packs) return;
    const TileRegion region = shared_region;
    const int step = tiling.threads >> tiling.pack_bits;
    int index = thread >> tiling.pack_bits;
    // The next place is worked out while this one's pack is on its way.
    TileRegion::Place next = region.place(index, pack, layout);
    HT_ROLLED
    while (index < region.count) {
      const TileRegion::Place at = next;
      index += step;
      next = region.place(index, pack, layout);
      visit(at);
    }
  }

  // All threads load a group of boxes with begin_group(), load() for each, and end_group(). No thread may be using
  // their buffers.
  HT_PORTABLE void begin_group([[maybe_unused]] int index, [[maybe_unused]] int bytes) const {
    if constexpr (Machine::kHasTma) {
      if (uses_tma() && thread == 0) Machine::expect_bytes(barrier(index), bytes);
    }
  }
  HT_PORTABLE void load([[maybe_unused]] int index, int buffer, const TileRegion& region, const TileLayout& layout,
                        [[maybe_unused]] int map, const InputRows& tensor) const {
    if constexpr (Machine::kHasTma) {
      if (uses_tma()) {
        if (thread == 0) Machine::load_box(shared + buffer, maps[map], first_channel, region, barrier(index));
        return;
      }
    }
    const T* first = own_pack(tensor.as<T>());
    HT_ROLLED
    for (int byte = thread * kPackBytes; byte < layout.bytes; byte += tiling.threads * kPackBytes) {
      const auto [line, column] = layout.columns.divide(byte / kPackBytes >> tiling.pack_bits);
      const auto [image, row] = layout.rows.divide(line);
      const int n = region.origin_image + image;
      const int y = region.origin_y + row * layout.step_y;
      const int x = region.origin_x + column * layout.step_x;
      char* target = shared + buffer + layout.swizzled(byte);
      if (pack < real_packs && n < tiling.batch && y >= 0 && y < layout.height && x >= 0 && x < layout.width) {
        Machine::copy_async(target, at_pixel(first, (n * layout.height + y) * layout.width + x, tensor.pitch));
      } else {
        Machine::store(target, Pack<T>{});
      }
    }
  }
  HT_PORTABLE void end_group() const {
    if (!uses_tma()) Machine::commit_copies();
  }

  /// Waits for group number `count` on that barrier. Without TMA, kLater groups have been started since.
  template <int kLater>
  HT_PORTABLE void await_group([[maybe_unused]] int index, [[maybe_unused]] int count) const {
    if constexpr (Machine::kHasTma) {
      if (uses_tma()) return Machine::await(barrier(index), count & 1);
    }
    Machine::template await_copies<kLater>();
    Machine::sync_block();
  }
  template <int kLater>
  HT_PORTABLE void await_stage(int turn) const {
    await_group<kLater>(stage_index(turn), turn >> (tiling.stages - 1));
  }

  /// Stores the tile of results, after a barrier. It may be overwritten after await_store() and another barrier.
  HT_PORTABLE void store(const TileRegion& region, const OutputRows& tensor) const {
    const char* results = shared + tiling.shared.results;
    if constexpr (Machine::kHasTma) {
      if (uses_tma()) {
        if (thread == 0) Machine::store_box(results, maps[kResultMap], first_channel, region);
        return;
      }
    }
    T* first = own_pack(tensor.as<T>());
    for_each_pixel(region, tiling.result, [&](TileRegion::Place at) {
      store_pack(at_pixel(first, at.pixel, tensor.pitch), Machine::template load<Pack<T>>(results + at.byte));
    });
  }
  HT_PORTABLE void await_store() const {
    if constexpr (Machine::kHasTma) {
      if (thread == 0) Machine::await_box_stores();
    }
  }

  template <class Element>
  HT_PORTABLE Element* own_pack(Element* tensor) const {
    return tensor + first_channel + pack * kPack;
  }

  // A chain's coefficients are read again for each tile. From global memory they would queue behind the next tile's
  // loads, so the block keeps those of its channels in shared memory.
  HT_PORTABLE float* coefficients(int table) const {
    float* rows = reinterpret_cast<float*>(shared + tiling.shared.coefficients) +
                  table * kCoefficientRows * tiling.tile_channels();
#ifdef __CUDA_ARCH__
    // Or a chain that is known to have a norm would still test for it at each pixel.
    __builtin_assume(rows != nullptr);
#endif
    return rows;
  }
  HT_PORTABLE void keep_coefficients(int table, const float* norm, const Input& bias) const {
    static_assert(kCoefficientRows == kNormRows + 1);
    if (thread >= real_packs * kPack) return;
    float* column = coefficients(table) + thread;
    if (norm != nullptr) {
      HT_UNROLL
      for (int row = 0; row < kNormRows; ++row)
        column[row * tiling.tile_channels()] = norm[row * tiling.channels + first_channel + thread];
    }
    if (bias) column[kNormRows * tiling.tile_channels()] = bias.get(first_channel + thread);
  }
  /// The chain over the tile's channels alone, with the coefficients that were kept.
  HT_PORTABLE ChainView with_kept_coefficients(int table, const ChainView& chain) const {
    ChainView local = chain;
    local.channels = tiling.tile_channels();
    if (chain.norm != nullptr) local.norm = coefficients(table);
    local.bias = {chain.bias ? coefficients(table) + kNormRows * local.channels : nullptr, DType::Float32};
    return local;
  }

  /// Applies the chain in place to a turn's source. The padding stays zero.
  HT_PORTABLE void apply_prologue(int turn, const ChainView& chain) const {
    if (!chain.has_steps()) return;
    char* buffer = shared + stage(turn);
    const auto apply = [&](const ChainView& known) {
      const ChainView local = with_kept_coefficients(0, known);
      const ChainSteps<Access> steps(local, pack);
      for_each_pixel(place(turn).source, tiling.source, [&](TileRegion::Place at) {
        float values[kPack];
        steps.norm_output(Machine::template load<Pack<T>>(buffer + at.byte), values);
        local.last.apply<Access::kCurves>(values);
        Machine::store(buffer + at.byte, pack_of<T>(values));
      });
    };
    if (!visit_if_known<true>(chain, apply)) apply(chain);
    Machine::fence_proxy_async();
  }

 private:
  HT_PORTABLE char* barrier(int index) const { return shared + tiling.shared.barriers + index * sizeof(std::uint64_t); }
  HT_PORTABLE TilePlace* places() const { return reinterpret_cast<TilePlace*>(shared + tiling.shared.places); }
  HT_PORTABLE void find_places(int first_turn, int count) const {
    const int turn = first_turn + thread;
    if (thread < count && turn < turns) places()[turn & (2 * kTileBatch - 1)] = tiling.place(part, turn);
  }
};

}  // namespace halftone::detail
