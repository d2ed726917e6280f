#include "layers/conv/own/tiling.h"

#include <algorithm>
#include <tuple>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

// What one multiprocessor of an H100 does in a cycle.
constexpr double kProductsPerCycle = 2048;
constexpr double kLoadedBytesPerCycle = 36;
constexpr double kPrologueBytesPerCycle = 24;
constexpr double kCyclesBetweenTiles = 600;
/// From a kernel's start to its first product, and from its last to its end.
constexpr double kPersistentLatency = 6000;
constexpr double kClusterLatency = 3000;
constexpr double kPortableSlowdown = 10;  ///< Puts the portable kernels last.
constexpr int kLargestGridY = 65535;

/// A box has whole groups of eight lines, which is the period of the swizzle.
Boxes boxes_for(int rows, bool is_narrow) {
  constexpr int kMostBoxRows = 256;
  const int count = ceil_div(rows, kMostBoxRows);
  const int row_bytes = is_narrow ? kRowBytes / 2 : kRowBytes;
  const int period = 8 * kRowBytes / row_bytes;
  return {ceil_div(rows, period * count) * period, count, row_bytes};
}

/// TMA takes an im2col box's corners as signed bytes, and tap offsets as unsigned ones.
bool suits_tma(const Gather& gather) {
  const auto suits = [](const GatherAxis& axis) {
    const int upper = axis.upper();
    const int beyond_result = axis.positions.value() - axis.result;
    return lesser(axis.lower, upper) >= -128 && std::max({axis.lower, upper, beyond_result}) <= 127 && axis.span <= 255;
  };
  return suits(gather.y) && suits(gather.x);
}

/// Capped at what would fill shared memory. Such a halo is refused anyway, and a larger one's bytes could overflow.
int halo_rows(const Gather& gather) {
  const int64_t rows = int64_t{gather.y.span} * gather.x.positions.value() + gather.x.span;
  return gather.halo ? static_cast<int>(lesser<int64_t>(rows, kHopperSharedBytes / (kRowBytes / 2))) : 0;
}

double cycles_for(double products, double loaded_bytes, double prologue_bytes) {
  return std::max(
      {products / kProductsPerCycle, loaded_bytes / kLoadedBytesPerCycle, prologue_bytes / kPrologueBytesPerCycle});
}

std::string name_of(const TileShape& shape, int other_side, const Gather& gather) {
  return fmt::format("{} {}x{}{}", shape.on_hopper ? "hopper" : "portable", shape.out_blocks * kBlock, other_side,
                     gather.halo ? " halo" : "");
}

template <class Tiling>
void sort_by_forecast(std::vector<NamedTiling<Tiling>>& tilings) {
  for (auto& each : tilings) each.cycles *= each.tiling.on_hopper ? 1 : kPortableSlowdown;
  std::stable_sort(tilings.begin(), tilings.end(), [](const auto& a, const auto& b) { return a.cycles < b.cycles; });
}

/// Divides shared memory between the two pipelines. False if too few stages fit to keep the tensor cores fed.
bool allot_stages(ConvTiling& t) {
  t.boxes = boxes_for(t.tile_positions + halo_rows(t.gather), t.gather.is_narrow());
  const int weight_bytes = t.out_blocks * kBlockBytes;
  const int room = kHopperSharedBytes - kBarrierBytes - 2 * t.width * kRowBytes;
  if (t.gather.halo) {
    t.pixel_stages = std::clamp((room - 5 * weight_bytes) / t.boxes.bytes(), 2, 4);
  } else {
    t.pixel_stages = lesser(room / (t.boxes.bytes() + weight_bytes), kMostStages);
  }
  const int64_t steps = int64_t{t.gather.taps()} * t.gather.blocks(t.out_blocks);
  if (steps <= kMostStages && t.gather.phases() == 1 && !t.skips_padding) {
    const int pixel_stages = (room - static_cast<int>(steps) * weight_bytes) / t.boxes.bytes();
    t.keeps_weights = pixel_stages >= (t.gather.halo ? lesser(t.pixel_stages, 3) : 3);
    if (t.keeps_weights) {
      t.pixel_stages = lesser(pixel_stages, kMostStages);
      t.weight_stages = static_cast<int>(steps);
      return true;
    }
  }
  t.weight_stages = lesser((room - t.pixel_stages * t.boxes.bytes()) / weight_bytes, kMostStages);
  return t.weight_stages >= 3 && (t.gather.halo || t.pixel_stages >= 3);
}

/// The one that leaves the busiest block the fewest filter rows. Over many rounds they even out by themselves.
int evenest_rotation(ConvTiling t) {
  constexpr int kMostRounds = 8;
  if (!t.skips_padding || t.position_tiles > kMostRounds * t.parts) return 0;
  std::pair best{INT32_MAX, 0};
  for (t.rotation = 0; t.rotation < t.parts; ++t.rotation) {
    int most = 0;
    for (int part = 0; part < t.parts; ++part) {
      int rows = 0;
      for (int index = 0; index < t.item_count(part); ++index) {
        const auto [first, end] = t.filter_rows(t.item(part, index));
        rows += end - first;
      }
      most = greater(most, rows);
    }
    best = std::min(best, {most, t.rotation});
  }
  return best.second;
}

std::optional<NamedTiling<ConvTiling>> tile_conv(ConvTiling t, bool has_prologue, const OwnCard& card) {
  const Gather& gather = t.gather;
  t.tile_positions = t.width * 2 / t.out_blocks;
  t.position_tiles = ceil_div(gather.positions, t.tile_positions);
  t.channel_tiles = ceil_div(t.out_channels, t.out_blocks * kBlock);
  t.parts = std::clamp(card.multiprocessors / t.channel_tiles, 1, t.position_tiles);
  t.phases = Divisor(gather.phases());
  t.skips_padding = !gather.halo && int64_t{-gather.y.lower} * gather.x.positions.value() >= 2 * t.tile_positions;
  if (t.on_hopper && !(suits_tma(gather) && allot_stages(t))) return std::nullopt;
  t.by_parts = Divisor(t.parts);
  t.rotation = evenest_rotation(t);

  const int blocks = gather.blocks(t.out_blocks);
  const double steps = gather.taps() * blocks;
  const double pixel_bytes = (gather.halo ? gather.phases() * blocks : steps) * t.boxes.bytes();
  const double weight_bytes = t.keeps_weights ? 0 : steps * t.out_blocks * kBlockBytes;
  const double tile_cycles =
      cycles_for(steps * 2 * t.width * kBlock * kBlock, pixel_bytes + weight_bytes, has_prologue ? pixel_bytes : 0);
  return NamedTiling<ConvTiling>{
      name_of(t, t.tile_positions, gather), t,
      kPersistentLatency + ceil_div(t.position_tiles, t.parts) * (tile_cycles + kCyclesBetweenTiles)};
}

std::optional<NamedTiling<ConvTiling>> tile_in_clusters(ConvTiling t, bool has_prologue, const OwnCard& card) {
  constexpr int kMostWaves = 4;
  const Gather& gather = t.gather;
  t.tile_positions = t.width;
  t.position_tiles = ceil_div(gather.positions, t.tile_positions);
  t.channel_tiles = ceil_div(t.out_channels, t.width);
  t.phases = Divisor(gather.phases());
  const int64_t parts = int64_t{t.position_tiles} * gather.phases() * t.cluster_blocks;
  const int64_t waves = ceil_div<int64_t>(parts * t.channel_tiles, card.multiprocessors);
  const int64_t all_steps = ceil_div<int64_t>(int64_t{gather.taps()} * gather.blocks(1), gather.phases());
  if (waves > kMostWaves || all_steps < t.cluster_blocks || !suits_tma(gather)) return std::nullopt;
  t.parts = static_cast<int>(parts);
  t.boxes = {t.width, 1};
  // Two blocks of the smaller tile share a multiprocessor, so that the next kernel can wait beside this one.
  const ClusterLayout layout{t.width};
  const int room = (t.width == kBlock ? kHopperSharedBytes / 2 : kHopperSharedBytes) - layout.stages();
  const int64_t steps = ceil_div<int64_t>(all_steps, t.cluster_blocks);
  t.pixel_stages = static_cast<int>(std::clamp<int64_t>(steps, 2, room / layout.stage_bytes()));

  // Fitted to an H100. A block loads faster while others leave L2 to it, and its consumers also run the prologue.
  const double busy = lesser(static_cast<double>(parts * t.channel_tiles) / card.multiprocessors, 1.0);
  const double step_cycles = layout.stage_bytes() / lesser(1.5 * kLoadedBytesPerCycle / busy, 100.0) +
                             (has_prologue ? t.boxes.bytes() / 16.0 : 0);
  const double exchange_cycles = t.cluster_blocks > 1 ? 2300 : 0;
  const double block_cycles = static_cast<double>(steps) * step_cycles + exchange_cycles + 25 * t.width;
  return NamedTiling<ConvTiling>{fmt::format("cluster {0}x{0}/{1}", t.width, t.cluster_blocks), t,
                                 kClusterLatency + static_cast<double>(waves) * block_cycles};
}

std::optional<NamedTiling<WeightTiling>> tile_weights(WeightTiling t, bool has_prologue, const OwnCard& card) {
  const Gather& gather = t.gather;
  const bool is_fp8 = t.element_bytes == 1;
  t.blocks_per_tap = Divisor(is_fp8 ? ceil_div(gather.channels, t.block_channels) : gather.blocks(t.out_blocks));
  t.tile_blocks = gather.halo ? gather.taps() : t.width * 2 / t.out_blocks / kBlock;
  t.column_tiles = ceil_div(t.column_blocks(), t.tile_blocks);
  t.out_tiles = ceil_div(t.out_channels, t.out_blocks * kBlock);
  t.step_positions = gather.halo ? 2 * kBlock : kBlock;
  t.steps = ceil_div(gather.positions, t.step_positions);
  t.taps_per_row = Divisor(gather.x.kernel);
  t.boxes = gather.halo ? boxes_for(t.step_positions + halo_rows(gather), is_fp8 || gather.is_narrow())
                        : Boxes{kBlock, t.tile_blocks, t.block_channels * t.element_bytes};
  // Every warp tests every step, so this must spare a good share of them.
  t.skips_padding = !gather.halo && int64_t{-gather.y.lower} * gather.x.positions.value() >= 2 * t.step_positions &&
                    -gather.y.lower >= gather.y.extent / 8;
  const int stage_bytes = t.grad_bytes() + t.boxes.bytes();
  t.stages = lesser((kHopperSharedBytes - kBarrierBytes) / stage_bytes, kMostStages);
  if (t.column_tiles > kLargestGridY || (t.on_hopper && (!suits_tma(gather) || t.stages < 3))) return std::nullopt;

  const double accumulators =
      t.out_blocks * t.tile_blocks * kBlock * (t.boxes.row_bytes / static_cast<double>(t.element_bytes));
  const double step_cycles = cycles_for(accumulators * t.step_positions * t.element_bytes / 2, stage_bytes,
                                        has_prologue ? t.boxes.bytes() : 0);
  // Each split's accumulators are written as FP32 and read again by SplitKReduce.
  const double finish_cycles = kCyclesBetweenTiles + 8 * accumulators / kLoadedBytesPerCycle;
  const int tiles = t.out_tiles * t.column_tiles;
  double best = INFINITY;
  // Blocks that skip differ in length, and more of them even that out.
  for (int waves = 1; waves <= (t.skips_padding ? 4 : 3); ++waves) {
    const int split_k = std::clamp(waves * card.multiprocessors / tiles, 1, t.steps);
    const double cycles =
        ceil_div(tiles * split_k, card.multiprocessors) * (ceil_div(t.steps, split_k) * step_cycles + finish_cycles);
    if (cycles < best) std::tie(best, t.split_k) = std::pair{cycles, split_k};
  }
  return NamedTiling<WeightTiling>{name_of(t, t.tile_blocks * t.block_channels, gather), t, best};
}

}  // namespace

std::vector<NamedTiling<ConvTiling>> conv_tilings(const ConvProblem& problem, ConvPass pass, bool has_prologue,
                                                  const OwnCard& card) {
  std::vector<NamedTiling<ConvTiling>> tilings;
  const auto add = [&](const TileShape& shape, bool halo, int cluster_blocks = 0) {
    const std::optional<Gather> gather = make_gather(problem, pass, halo, !has_prologue);
    if (!gather) return;
    ConvTiling tiling;
    static_cast<TileShape&>(tiling) = shape;
    tiling.gather = *gather;
    tiling.transposes_weights = pass == ConvPass::DataGradient;
    tiling.out_channels = tiling.transposes_weights ? problem.in_channels : problem.out_channels;
    if (shape.on_hopper && shape.out_blocks == 2 && (tiling.out_channels <= kBlock || gather->is_grouped())) return;
    tiling.cluster_blocks = cluster_blocks;
    if (auto made = (tiling.is_clustered() ? tile_in_clusters : tile_conv)(tiling, has_prologue, card))
      tilings.push_back(std::move(*made));
  };
  if (card.runs_hopper_kernels) {
    for (const int width : {256, 192, 128}) {
      // The widest tiles leave a data gradient's epilogue too few registers.
      if (width == 256 && pass == ConvPass::DataGradient) continue;
      for (const int out_blocks : {2, 1}) {
        for (const bool halo : {false, true}) add({true, width, out_blocks}, halo);
      }
    }
    for (const int cluster_blocks : {1, 2, 4, 8}) add({true, kBlock, 1}, false, cluster_blocks);
    add({true, 2 * kBlock, 2}, false, 1);
  }
  add({}, false);
  sort_by_forecast(tilings);
  return tilings;
}

std::vector<NamedTiling<WeightTiling>> weight_tilings(const ConvProblem& problem, bool has_prologue,
                                                      const OwnCard& card) {
  std::vector<NamedTiling<WeightTiling>> tilings;
  const auto add = [&](const TileShape& shape, bool halo) {
    const std::optional<Gather> gather = make_gather(problem, ConvPass::WeightGradient, halo, !has_prologue && !halo);
    if (!gather || (shape.on_hopper && shape.out_blocks == 2 && gather->is_grouped())) return;
    WeightTiling tiling;
    static_cast<TileShape&>(tiling) = shape;
    tiling.gather = *gather;
    tiling.out_channels = problem.out_channels;
    if (auto made = tile_weights(tiling, has_prologue, card)) tilings.push_back(std::move(*made));
  };
  if (card.runs_hopper_kernels) {
    for (const TileShape& shape : {TileShape{true, 256, 2}, {true, 192, 2}, {true, 128, 2}, {true, 128, 1}})
      add(shape, false);
    if (problem.height.kernel == 3 && problem.width.kernel == 3) add({true, 3 * kBlock, 1}, true);
  }
  add({}, false);
  sort_by_forecast(tilings);
  return tilings;
}

std::vector<NamedTiling<ConvTiling>> fp8_conv_tilings(const ConvProblem& problem, ConvPass pass, const OwnCard& card) {
  ConvProblem in_pairs = problem;
  (pass == ConvPass::Forward ? in_pairs.in_channels : in_pairs.out_channels) /= 2;
  std::vector<NamedTiling<ConvTiling>> tilings = conv_tilings(in_pairs, pass, false, card);
  std::erase_if(tilings, [](const auto& each) { return !each.tiling.on_hopper || each.tiling.is_clustered(); });
  for (auto& each : tilings) each.tiling.transposes_weights = false;
  return tilings;
}

std::vector<NamedTiling<WeightTiling>> fp8_weight_tilings(const ConvProblem& problem, const OwnCard& card) {
  std::vector<NamedTiling<WeightTiling>> tilings;
  const auto add = [&](int out_blocks, int block_channels, bool halo) {
    const std::optional<Gather> gather = make_gather(problem, ConvPass::WeightGradient, halo, false);
    const bool has_idle_half = (out_blocks == 2 && problem.out_channels <= kBlock) ||
                               (block_channels > kBlock && problem.in_channels <= kBlock);
    if (!gather || has_idle_half || !card.runs_hopper_kernels) return;
    WeightTiling tiling;
    static_cast<TileShape&>(tiling) = {true, out_blocks * kBlock, out_blocks};
    tiling.gather = *gather;
    tiling.out_channels = problem.out_channels;
    tiling.block_channels = block_channels;
    tiling.element_bytes = 1;
    const auto made = tile_weights(tiling, false, card);
    if (!made) return;
    tilings.push_back(*made);
    // Where tiles are about as many as multiprocessors, the forecast cannot tell the best split.
    const int tiles = made->tiling.out_tiles * made->tiling.column_tiles;
    if (tiles * 4 < card.multiprocessors || tiles > 2 * card.multiprocessors) return;
    for (int waves = 1, last = 0; waves <= 5; ++waves) {
      NamedTiling<WeightTiling> other = *made;
      other.tiling.split_k = std::clamp(waves * card.multiprocessors / tiles, 1, other.tiling.steps);
      other.name += fmt::format("/{}", other.tiling.split_k);
      other.cycles += 1;
      if (other.tiling.split_k != last && other.tiling.split_k != made->tiling.split_k) tilings.push_back(other);
      last = other.tiling.split_k;
    }
  };
  for (const int out_blocks : {2, 1}) {
    for (const int block_channels : {2 * kBlock, kBlock}) add(out_blocks, block_channels, false);
  }
  if (problem.height.kernel == 3 && problem.width.kernel == 3) add(1, kBlock, true);
  sort_by_forecast(tilings);
  return tilings;
}

}  // namespace halftone::detail
