// The CPU's convolutions ignore the tiling, so these tests walk the tiles as the GPU kernels do, with indices for data.
#include <random>
#include <set>

#include "layers/conv/own/tiling.h"
#include "tests/support/catch.h"

namespace halftone::test::conv_tiling {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// For each output pixel and tap, 2^32 plus the input pixel that they read, or 0 for padding.
struct Terms {
  const ConvProblem& p;
  std::vector<int64_t> inputs = std::vector<int64_t>(p.output_pixels() * p.height.kernel * p.width.kernel);

  /// A term that is added twice shows in the high bits. A tap that the gather has merged stands for a filter row.
  void add(int output, int tap, int input, int merged = 1) {
    for (int i = 0; i < merged && input >= 0 && output >= 0; ++i)
      inputs.at(output * p.height.kernel * p.width.kernel + tap * merged + i) += (int64_t{1} << 32) + input + i;
  }
};

std::vector<int64_t> terms_by_definition(const ConvProblem& p) {
  Terms terms{p};
  const ConvAxis &h = p.height, &w = p.width;
  for (int pixel = 0; pixel < p.output_pixels(); ++pixel) {
    for (int tap = 0; tap < h.kernel * w.kernel; ++tap) {
      const int y = pixel / w.output % h.output * h.stride - h.padding + tap / w.kernel * h.dilation;
      const int x = pixel % w.output * w.stride - w.padding + tap % w.kernel * w.dilation;
      if (y >= 0 && y < h.input && x >= 0 && x < w.input)
        terms.add(pixel, tap, (pixel / w.output / h.output * h.input + y) * w.input + x);
    }
  }
  return terms.inputs;
}

/// The pixel in a stage's `row`. With a halo it is loaded without an offset, and must lie within the stage's boxes.
int staged_pixel(const Gather& gather, const Boxes& boxes, int first_position, int row, Gather::Tap tap) {
  if (!gather.halo) return gather.source_pixel(gather.place(first_position + row), tap);
  row += gather.shift(tap.y, tap.x);
  if (row < 0 || row >= boxes.rows * boxes.count) FAIL("row " << row << " is outside the stage");
  return gather.source_pixel(gather.place(first_position + row), {});
}

/// A cluster's blocks must take each step along K once between them. The first block of channels stands for the terms.
void check_cluster_terms(const ConvProblem& p, const ConvTiling& t, const std::vector<int64_t>& expected) {
  const Gather& gather = t.gather;
  Terms terms{p};
  for (int index = 0; index < t.parts / t.cluster_blocks; ++index) {
    std::set<std::pair<int, int>> steps;
    int count = 0;
    for (int rank = 0; rank < t.cluster_blocks; ++rank) {
      auto [item, step, left] = t.cluster_share(0, index, rank);
      if (rank == 0) count = gather.tap_count(item.phase) * gather.blocks(1);
      for (; left > 0; --left, step = t.after(step, item.phase)) {
        const Gather::Tap tap = gather.tap(item.phase, step.i, step.j);
        if (step.k_channel >= gather.channels || !steps.emplace(step.k_channel, tap.index).second) FAIL("a stray step");
        for (int row = 0; row < t.tile_positions && step.k_channel == 0; ++row) {
          const Gather::Place at = gather.place(item.first_position + row);
          const int result = gather.result_pixel(at, item.phase);
          if (result < 0) continue;
          t.transposes_weights
              ? terms.add(gather.source_pixel(at, tap), tap.index, result)
              : terms.add(result, tap.index, gather.source_pixel(at, tap), p.width.kernel / gather.x.kernel);
        }
      }
    }
    if (std::ssize(steps) != count) FAIL("a step is missing");
  }
  REQUIRE((terms.inputs == expected));
}

void check_terms(const ConvProblem& p, const ConvTiling& t, const std::vector<int64_t>& expected) {
  if (t.is_clustered()) return check_cluster_terms(p, t, expected);
  const Gather& gather = t.gather;
  Terms terms{p};
  std::vector<int> writes(t.transposes_weights ? p.input_pixels() : p.output_pixels());
  for (int part = 0; part < t.parts; ++part) {
    for (int index = 0; index < t.item_count(part); ++index) {
      const ConvTiling::Item item = t.item(part, index);
      const auto [first, end] = t.filter_rows(item);
      const int across = gather.x.taps[item.phase.x].count;
      for (int row = 0; row < t.tile_positions; ++row) {
        const int result = gather.result_pixel(gather.place(item.first_position + row), item.phase);
        if (result < 0) continue;
        ++writes.at(result);
        for (int k = first * across; k < end * across; ++k) {
          const Gather::Tap tap = gather.tap(item.phase, k / across, k % across);
          const int source = staged_pixel(gather, t.boxes, item.first_position, row, tap);
          t.transposes_weights ? terms.add(source, tap.index, result)
                               : terms.add(result, tap.index, source, p.width.kernel / gather.x.kernel);
        }
      }
    }
  }
  REQUIRE(std::ranges::count(writes, 1) == std::ssize(writes));
  REQUIRE((terms.inputs == expected));
}

void check_terms(const ConvProblem& p, const WeightTiling& t, const std::vector<int64_t>& expected) {
  const Gather& gather = t.gather;
  const Gather grad = gather.over_result(p.out_channels);
  Terms terms{p};
  std::vector<int> writes(t.columns());
  for (int column = 0; column < t.column_tiles * t.tile_blocks; ++column) {
    const auto [tap, channel] = t.column_block(0, column / t.tile_blocks, column % t.tile_blocks);
    for (int c = channel; c < lesser(channel + kBlock, gather.channels); ++c)
      ++writes.at(tap.index * gather.channels + c);
    for (int split = 0; split < t.split_k && channel == 0; ++split) {
      for (int first = split * t.step_positions; first < t.steps * t.step_positions;
           first += t.split_k * t.step_positions) {
        if (t.skips_padding &&
            gather.reads_only_padding(gather.place(first), gather.place(first + t.step_positions - 1), tap.y)) {
          continue;
        }
        for (int row = 0; row < t.step_positions; ++row) {
          terms.add(grad.source_pixel(grad.place(first + row), {}), tap.index,
                    staged_pixel(gather, t.boxes, first, row, tap), p.width.kernel / gather.x.kernel);
        }
      }
    }
  }
  // With groups, the first tile of filters meets only its own channels.
  const int channels = p.groups > 1 ? lesser(t.out_blocks * kBlock, p.in_channels) : p.in_channels;
  REQUIRE(std::ranges::count(writes, 1) == p.height.kernel * p.width.kernel * channels);
  REQUIRE((terms.inputs == expected));
}

void check_limits(const ConvTiling& t) {
  if (t.is_clustered()) {
    REQUIRE((t.channel_tiles * t.width >= t.out_channels && t.pixel_stages >= 2 && t.pixel_stages <= kMostStages &&
             ClusterLayout{t.width}.bytes(t.pixel_stages) <= kHopperSharedBytes && t.parts <= 65535));
    REQUIRE((t.cluster_blocks == 1 || ClusterLayout{t.width}.may_split()));
    return;
  }
  REQUIRE((t.channel_tiles * t.out_blocks * kBlock >= t.out_channels && t.parts <= lesser(t.position_tiles, 65535)));
  const int64_t bytes =
      (2 * t.width + t.weight_stages * t.out_blocks * kBlock) * kRowBytes + int64_t{t.pixel_stages} * t.boxes.bytes();
  REQUIRE((!t.on_hopper || (kBarrierBytes + bytes <= kHopperSharedBytes && t.pixel_stages >= 2 &&
                            t.weight_stages >= (t.keeps_weights ? 1 : 2))));
}

void check_limits(const WeightTiling& t) {
  REQUIRE((t.out_tiles * t.out_blocks * kBlock >= t.out_channels && t.split_k <= t.steps &&
           greater(t.column_tiles, t.split_k) <= 65535));
  const int64_t bytes = t.stages * (int64_t{t.grad_bytes()} + t.boxes.bytes());
  REQUIRE((!t.on_hopper || (kBarrierBytes + bytes <= kHopperSharedBytes && t.stages >= 2)));
}

TEST_CASE("every tiling of a convolution computes each term once, within the card's limits", "[layers][tiling]") {
  std::mt19937 random(17);
  const auto pick = [&](std::vector<int> values) { return values[random() % values.size()]; };
  for (int trial = 0; trial < 2000; ++trial) {
    const bool is_small = trial < 150;  // The others are too large to walk.
    const auto axis = [&] {
      ConvAxis a{1 + static_cast<int>(random() % 24),
                 0,
                 pick({1, 2, 3, 3, 3, 5}),
                 pick({1, 1, 1, 1, 2, 3, 8}),
                 pick({0, 0, 1, 1, 2, 13}),
                 pick({1, 1, 1, 2, 12})};
      if (!is_small) a.input += pick({0, 0, 200, 5000, 1 << 24}), a.kernel *= pick({1, 1, 1, 100});
      a.input = greater(a.input, (a.kernel - 1) * a.dilation + 1 - 2 * a.padding);
      a.output = (a.input + 2 * a.padding - (a.kernel - 1) * a.dilation - 1) / a.stride + 1;
      return a;
    };
    ConvProblem p{pick({1, 2, 3}), pick({8, 24, 64, 72, 200}), pick({8, 64, 136}), 1, axis(), axis(), DType::Float16};
    if (random() % 4 == 0) p.out_channels = p.in_channels, p.groups = p.in_channels / pick({1, 4, 8});
    const OwnCard card{pick({1, 5, 132}), true};
    const bool has_prologue = random() % 2 == 0;
    const std::vector<int64_t> expected = is_small ? terms_by_definition(p) : std::vector<int64_t>();
    const auto check = [&](ConvPass pass, const auto& tilings) {
      REQUIRE((!is_small || !tilings.empty()));
      for (const auto& [name, tiling, cycles] : tilings) {
        INFO(key_of(p, pass) << ", " << name << ", " << card.multiprocessors << " multiprocessors");
        REQUIRE((tiling.boxes.rows <= 256 && tiling.boxes.rows * tiling.boxes.row_bytes % 1024 == 0));
        check_limits(tiling);
        if (is_small) check_terms(p, tiling, expected);
      }
    };
    check(ConvPass::Forward, conv_tilings(p, ConvPass::Forward, has_prologue, card));
    check(ConvPass::DataGradient, conv_tilings(p, ConvPass::DataGradient, false, card));
    check(ConvPass::WeightGradient, weight_tilings(p, has_prologue, card));
  }
}

}  // namespace halftone::test::conv_tiling
