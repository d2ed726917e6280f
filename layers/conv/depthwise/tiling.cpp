#include "layers/conv/depthwise/tiling.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/check.h"

namespace halftone::detail {
namespace {

/// At 128 registers each.
constexpr int kResidentDepthwiseThreads = 512;

constexpr int kLargestTmaStep = 8;

int dilation_of(const ConvAxis& conv) { return conv.kernel == 1 ? 1 : conv.dilation; }

DepthwiseAxis depthwise_axis(const ConvAxis& conv, ConvPass pass) {
  const int dilation = dilation_of(conv);
  const bool is_backward = pass == ConvPass::DataGradient;
  DepthwiseAxis axis;
  axis.source = is_backward ? conv.output : conv.input;
  axis.result = is_backward ? conv.input : conv.output;
  axis.kernel = conv.kernel;
  axis.dilation = axis.phases = Divisor(dilation);
  if (!is_backward) {
    axis.stride = conv.stride;
    axis.taps[0] = {0, conv.kernel, -conv.padding};
  } else if (conv.stride == 1) {
    axis.tap_step = -1;
    axis.taps[0] = {conv.kernel - 1, conv.kernel, conv.padding - (conv.kernel - 1) * dilation};
  } else {
    // Input pixel i takes tap k from output pixel (i + padding - k) / 2, where that is whole.
    axis.is_transposed = true;
    axis.phases = Divisor(2);
    axis.tap_step = -2;
    for (int phase = 0; phase < 2; ++phase) {
      const int lowest = (phase + conv.padding) % 2;
      const int count = (conv.kernel - lowest + 1) / 2;
      const int highest = lowest + 2 * (count - 1);
      axis.taps[phase] = {highest, count, (phase + conv.padding - highest) / 2};
    }
  }
  return axis;
}

int results_in_phase(const DepthwiseAxis& axis) { return ceil_div(axis.result, axis.phases.value()); }

void cut_axis(DepthwiseAxis& axis, int tile) {
  axis.tile = lesser(tile, results_in_phase(axis));
  axis.tiles = Divisor(ceil_div(results_in_phase(axis), tile) * axis.phases.value());
}

struct BoxSide {
  int extent;
  int step;
  int cells;
};

TileLayout tile_layout(const DepthwiseShape& shape, const BoxSide& down, const BoxSide& across) {
  TileLayout layout{down.extent,
                    across.extent,
                    down.step,
                    across.step,
                    shape.images,
                    Divisor(down.cells),
                    Divisor(ceil_div(across.cells, 4) * 4),
                    shape.packs * kPackBytes};
  layout.row_bytes = layout.columns.value() * layout.pixel_bytes;
  layout.image_bytes = down.cells * layout.row_bytes;
  layout.bytes = shape.images * layout.image_bytes;
  return layout;
}

bool suits_tma(const TileLayout& layout) {
  constexpr int kLargestSpan = 256;
  return greater(layout.rows.value() * layout.step_y, layout.columns.value() * layout.step_x) <= kLargestSpan;
}

DepthwiseTiling::Shared shared_layout(const DepthwiseTiling& tiling, const DepthwiseRequest& request) {
  DepthwiseTiling::Shared shared;
  const auto take = [&shared](int bytes) { return std::exchange(shared.bytes, shared.bytes + bytes); };
  constexpr int kFloat = sizeof(float);
  // Each tile starts where the permutation of the packs does.
  const int period = 8 * tiling.source.pixel_bytes;
  shared.stage_bytes = ceil_div(tiling.source.bytes, period) * period;
  if (request.pass == ConvPass::WeightGradient) {
    shared.results = std::exchange(shared.stage_bytes, shared.stage_bytes + tiling.result.bytes);
    take(tiling.stages * shared.stage_bytes);
    shared.weights = take((tiling.y.kernel * tiling.x.kernel + 1) * tiling.tile_channels() * kFloat);
  } else {
    take(tiling.stages * shared.stage_bytes);
    shared.results = take(tiling.result.bytes);
    for (int index = 0; index < request.side_inputs; ++index) shared.side_inputs[index] = take(tiling.result.bytes);
    // In the end the threads' sums are added up where the tiles were.
    shared.bytes = greater(shared.bytes, 2 * kPack * (tiling.threads + tiling.packs) * kFloat);
    const int sets = (tiling.y.is_transposed ? 2 : 1) * tiling.bands();
    shared.weights = take(sets * tiling.x.kernel * tiling.tile_channels() * kPackBytes);
  }
  shared.coefficients = take(kCoefficientTables * kCoefficientRows * tiling.tile_channels() * kFloat);
  shared.strips = take(tiling.strips() * static_cast<int>(sizeof(Strip)));
  shared.places = take(2 * kTileBatch * static_cast<int>(sizeof(TilePlace)));
  shared.barriers = take((kSideBarrier + 1) * static_cast<int>(sizeof(std::uint64_t)));
  return shared;
}

int resident_blocks(const DepthwiseTiling& tiling, const Card& card) {
  constexpr int kReservedBytes = 1 << 10;  // For each block, by the driver.
  return lesser((card.shared_bytes + kReservedBytes) / (tiling.shared.bytes + kReservedBytes),
                kResidentDepthwiseThreads / tiling.threads);
}

/// These kernels are bound by their instructions more than by memory. The costs were fitted to timings on an H100.
double forecast_cycles(const DepthwiseTiling& tiling, const DepthwiseRequest& request, const Card& card) {
  const DepthwiseAxis& y = tiling.y;
  const DepthwiseAxis& x = tiling.x;
  const int warps = tiling.threads / 32;
  const auto sweeps = [&](int pixels) {
    return ceil_div(tiling.images * pixels * tiling.packs, tiling.threads) * warps;
  };
  const auto read = [](const DepthwiseAxis& axis) {
    return lesser((axis.tile - 1) * axis.stride + axis.most_taps(), axis.source);
  };
  const double tap_pairs = 0.5 * tiling.strips() / 2 * tiling.packs * x.most_taps();
  const double products = tap_pairs * tiling.strip_rows * y.most_taps();
  // A stride makes two lanes of each ldmatrix meet in a bank.
  const double loads = tap_pairs * ((tiling.strip_rows - 1) * y.stride + y.most_taps()) * x.stride;
  double work = 1.5 * products + 5 * loads + 42 * warps;
  if (request.has_prologue) work += 17 * sweeps(read(y) * read(x));
  if (request.pass != ConvPass::WeightGradient) work += 73 * (1 + request.side_inputs) * sweeps(y.tile * x.tile);
  const int neighbours =
      lesser(resident_blocks(tiling, card), ceil_div(tiling.parts * tiling.channel_tiles, card.multiprocessors));
  const int waves = ceil_div(tiling.parts * tiling.channel_tiles, neighbours * card.multiprocessors);
  const double waiting = 4 * work / warps + (tiling.stages == 1 ? 780 : 0);
  return waves * (tiling.tile_count(0) + 0.15) * (neighbours * work + waiting);
}

/// The shapes that are not much larger than the images, and that give each warp one to four pairs of short strips.
std::vector<DepthwiseShape> plausible_shapes(const DepthwiseAxis& y, const DepthwiseAxis& x, int packs) {
  std::vector<DepthwiseShape> shapes;
  for (const int rows : {kShortStripRows, kTallStripRows}) {
    const int most_down = ceil_div(results_in_phase(y), rows);
    const int most_across = ceil_div(results_in_phase(x), kStripColumns);
    for (const int images : {1, 2, 4, 8}) {
      for (const int down : {1, 2, 4}) {
        for (const int across : {1, 2, 4, 7, 8}) {
          const bool is_whole = down >= most_down && across >= most_across;
          if (down >= 2 * most_down || across >= 2 * most_across || (images > 1 && !is_whole)) continue;
          const int jobs = images * down * across / 2 * packs;
          for (const int warps : {4, 8}) {
            if (jobs < warps || jobs * rows / kShortStripRows > 4 * warps) continue;
            for (const int stages : {1, 2}) shapes.push_back({images, down, across, packs, 32 * warps, stages, rows});
          }
        }
      }
    }
  }
  return shapes;
}

std::string route_name(const DepthwiseTiling& tiling) {
  return fmt::format("depthwise {}x{}x{}x{}{}, {} threads{}", tiling.images, tiling.result.rows.value(),
                     tiling.result.columns.value(), tiling.tile_channels(),
                     tiling.strip_rows == kTallStripRows ? " tall" : "", tiling.threads,
                     tiling.stages > 1 ? ", 2 stages" : "");
}

}  // namespace

bool suits_depthwise_kernels(const ConvProblem& problem) {
  const auto suits = [](const ConvAxis& axis) {
    return axis.stride == 1 ? dilation_of(axis) <= kLargestTmaStep : axis.stride == 2 && dilation_of(axis) == 1;
  };
  return problem.groups > 1 && problem.groups == problem.in_channels && problem.groups == problem.out_channels &&
         suits(problem.height) && suits(problem.width);
}

std::optional<DepthwiseTiling> depthwise_tiling(const DepthwiseRequest& request, const DepthwiseShape& shape,
                                                const Card& card) {
  const ConvProblem& problem = request.problem;
  // With room for the sums of TileRegion::place() that pass an image's end on the way.
  constexpr int64_t kMostPixels = 1 << 29;
  const auto reach = [](const ConvAxis& axis) { return axis.input + 2 * int64_t{axis.padding} + axis.dilation; };
  if (reach(problem.height) * reach(problem.width) > kMostPixels / problem.batch) return {};

  DepthwiseTiling tiling;
  tiling.y = depthwise_axis(problem.height, request.pass);
  tiling.x = depthwise_axis(problem.width, request.pass);
  tiling.batch = problem.batch;
  tiling.channels = problem.in_channels;
  tiling.images = shape.images;
  tiling.packs = shape.packs;
  tiling.pack_bits = std::countr_zero<unsigned>(shape.packs);
  tiling.strip_rows = shape.strip_rows;
  tiling.strips_down = shape.strips_down;
  tiling.strips_across = shape.strips_across;
  tiling.threads = shape.threads;
  tiling.stages = shape.stages;
  const int rows = shape.strips_down * shape.strip_rows;
  const int columns = shape.strips_across * kStripColumns;
  cut_axis(tiling.y, rows);
  cut_axis(tiling.x, columns);
  const int source_rows = (rows - 1) * tiling.y.stride + tiling.y.most_taps();
  const int source_columns = (tiling.x.tile - 1) * tiling.x.stride + tiling.x.most_taps();
  const bool may_be_tall =
      problem.height.stride == 1 && (problem.height.kernel == 5 || problem.height.kernel == kBandTaps);
  if (tiling.strips() % 2 != 0 || greater(source_rows, source_columns) > TileRegion::kMostSide ||
      shape.images * source_rows * source_columns > TileRegion::kMostPixels ||
      (shape.strip_rows == kTallStripRows && !may_be_tall)) {
    return std::nullopt;
  }

  const DepthwiseAxis& y = tiling.y;
  const DepthwiseAxis& x = tiling.x;
  tiling.source =
      tile_layout(shape, {y.source, y.dilation.value(), source_rows}, {x.source, x.dilation.value(), source_columns});
  tiling.result = tile_layout(shape, {y.result, y.phases.value(), rows}, {x.result, x.phases.value(), columns});
  tiling.uses_tma = card.capability >= 90 && suits_tma(tiling.source) && suits_tma(tiling.result);
  tiling.shared = shared_layout(tiling, request);
  // A weight gradient reads one row past its source tile, and ignores what comes of it.
  if (tiling.shared.bytes > card.shared_bytes || tiling.source.row_bytes > tiling.result.bytes) return std::nullopt;
  tiling.tiles = ceil_div(problem.batch, shape.images) * tiling.y.tiles.value() * tiling.x.tiles.value();
  tiling.channel_tiles = ceil_div(tiling.channels, tiling.tile_channels());
  const int resident = card.multiprocessors * resident_blocks(tiling, card);
  tiling.parts = std::clamp(resident / tiling.channel_tiles, 1, tiling.tiles);
  return tiling;
}

std::vector<NamedTiling<DepthwiseTiling>> depthwise_tilings(const DepthwiseRequest& request, const Card& card) {
  const DepthwiseAxis y = depthwise_axis(request.problem.height, request.pass);
  const DepthwiseAxis x = depthwise_axis(request.problem.width, request.pass);
  // The forecast knows nothing of memory, which likes some widths of a tile better than others. So each is tried.
  std::vector<NamedTiling<DepthwiseTiling>> best;
  const auto by_cycles = [](const auto& a, const auto& b) { return a.cycles < b.cycles; };
  for (const int packs : {4, 8, 2}) {
    const int channels = request.problem.in_channels;
    const bool is_needless = packs == 8 ? channels < 8 * kPack : packs == 2 && channels % (4 * kPack) == 0;
    if (is_needless && !best.empty()) continue;
    std::vector<NamedTiling<DepthwiseTiling>> all;
    for (const DepthwiseShape& shape : plausible_shapes(y, x, packs)) {
      if (const std::optional<DepthwiseTiling> tiling = depthwise_tiling(request, shape, card))
        all.push_back({route_name(*tiling), *tiling, forecast_cycles(*tiling, request, card)});
    }
    std::stable_sort(all.begin(), all.end(), by_cycles);
    best.insert(best.end(), all.begin(), all.begin() + lesser<std::ptrdiff_t>(std::ssize(all), packs == 8 ? 2 : 4));
  }
  std::stable_sort(best.begin(), best.end(), by_cycles);
  return best;
}

}  // namespace halftone::detail
